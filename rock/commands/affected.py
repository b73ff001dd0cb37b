"""List the artifacts that a change affects: those to rebuild, and those only to test."""

from collections.abc import Iterator
from typing import Any

import click

from rock.options.changes import Range, affected, with_range
from rock.options.request import Request, with_request
from rock.ui.output import print_json
from topology.affected.change import Bump, Impact, Reason, describe_range


@click.command()
@click.option("--why", is_flag=True, help="Show the chain from a changed file to each artifact.")
@with_range
@with_request(planning=True)
def command(request: Request, change: Range, why: bool) -> None:
    impact = affected(request, change)
    if request.json:
        print_json(_as_json(impact, why))
    else:
        print("\n".join(_printable(line) for line in _lines(impact, why)))


def _as_json(impact: Impact, why: bool) -> dict[str, Any]:
    keys = ("build", "test", "stages", "everything", "base", "head", "owners", "projects", "notes")
    return {key: getattr(impact, key) for key in keys} | {
        "bumps": [bump._asdict() for bump in impact.bumps],
        "reasons": {name: _reason(name, each, why) for name, each in impact.reasons.items()},
    }


def _reason(name: str, reason: Reason, why: bool) -> dict[str, Any]:
    return {
        "text": f"{name} {reason.text}",
        "file": reason.file,
        "after": reason.after[0] if reason.after else None,
        "inferred": reason.inferred,
        **({"chain": reason.chain(name)} if why else {}),
    }


def _lines(impact: Impact, why: bool) -> Iterator[str]:
    if compared := describe_range(impact.base, impact.head, impact.working_tree):
        yield compared
    yield from map(_bump, impact.bumps)
    if impact.projects:
        yield f"Projects: {', '.join(impact.projects)}"
    if not impact.test:
        yield "Nothing is affected."
    only_tested = sorted(set(impact.test).difference(impact.build))
    for title, names in (("Rebuild and test", impact.build), ("Only test", only_tested)):
        if names:
            yield f"{title} ({len(names):,}):"
        for name in names:
            yield f"  {name}"
            if why:
                first, *rest = impact.reasons[name].chain(name)
                yield f"    {first}"
                yield from (f"    -> {sentence}" for sentence in rest)
    if impact.stages:
        yield f"Stages: {', '.join(impact.stages)}"


def _bump(bump: Bump) -> str:
    if not (bump.old and bump.new):
        return f"Submodule {bump.path}: {'added' if bump.new else 'removed'}"
    remark = (
        "" if bump.opened else " (commits not available, so everything built from it is selected)"
    )
    remark += " (backwards)" if bump.backwards else ""
    return f"Submodule {bump.path}: {bump.old[:12]} -> {bump.new[:12]}{remark}"


def _printable(line: str) -> str:
    """A file's name may hold a line break, or what a terminal takes for a command."""
    if line.isprintable():
        return line
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
