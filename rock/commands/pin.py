"""Move a pinned source to another version, or list newer ones.

TO is a version, a tag, a branch, a commit or a URL. Without it, rock pins what the source's address
or ref has now. Without NAME, it does so for every source that is marked as unpinned.

rock downloads the source, checks that its patches apply, and rewrites the pin in the topology.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import click
from msgspec.structs import replace

from rock.options.request import Request, complete_artifact, with_request
from rock.ui.output import print_json, remark
from tasks.pins.edit import TopologyEditor, pin_of_artifact
from tasks.pins.resolve import PinResolver, store_for
from tasks.sources.summary import as_json, as_text
from tasks.steps.step import StepFailed
from topology.errors import RockError
from topology.model.artifacts import Source
from topology.wording import few

_LOOKUPS_AT_ONCE = 8


@click.command()
@click.argument("name", required=False, shell_complete=complete_artifact)
@click.argument("to", required=False)
@click.option("--outdated", is_flag=True, help="List newer tags and releases, and change nothing.")
@click.option("--force", is_flag=True, help="Write the pin even if a patch no longer applies.")
@with_request(planning=False)
def command(
    request: Request, name: str | None, to: str | None, outdated: bool, force: bool
) -> None:
    topology = request.topology
    if outdated and (to or force):
        raise RockError("--outdated changes nothing, so it takes only a name")
    sources = {each: topology.shared_source(each) for each in topology.artifacts}
    pins = {each: source for each, source in sources.items() if source and source.pinned}
    if name:
        name = topology.resolve(name)
        pins = {name: pin_of_artifact(topology, name)}
    local = store_for(topology.root)
    resolver = PinResolver(topology.root, topology.document.mirrors, local)
    with local.in_use():
        if outdated:
            _list_outdated(request, resolver, pins)
            return
        chosen = {each: source for each, source in pins.items() if name or source.unpinned}
        rows = [_pin(request, resolver, each, old, to, force) for each, old in chosen.items()]
    if request.json:
        print_json({"pins": rows})
    elif not rows:
        print("every source is pinned; name one to move it")


def _pin(
    request: Request, resolver: PinResolver, name: str, old: Source, to: str | None, force: bool
) -> dict[str, Any]:
    new = resolver.resolve(old, to)
    resolver.prepare(replace(new, patches=()))
    try:
        resolver.prepare(new)
    except StepFailed as error:
        mend = f"mend the patch with `rock develop {name}`"
        if not force:
            hint = f"the pin is unchanged; write it with --force, then {mend}"
            raise StepFailed(f"at {as_text(new)}, {error.message}", hint, error.excerpt) from None
        remark(f"warning: {error.message}; {mend}")
    editor = TopologyEditor(request.file)
    editor.set_source(name, new)
    files = editor.save()
    if not request.json:
        print(f"{name}: {'now' if files else 'still'} {as_text(new)}")
    if name in request.topology.overrides:
        remark(f"note: builds still use the local source of {name}")
    return {"name": name, "source": as_json(new), "files": [each.name for each in files]}


def _list_outdated(request: Request, resolver: PinResolver, pins: dict[str, Source]) -> None:
    def look_up(name: str) -> dict[str, Any]:
        try:
            newer = resolver.newer(pins[name])
            unknown = "its address has no list of releases that names this one"
        except RockError as error:
            newer, unknown = None, error.message
        row = {"name": name, "source": as_json(pins[name]), "newer": newer or []}
        return row | {"unknown": unknown if newer is None else None}

    # Not a `with` block, which would wait for slow servers after Ctrl-C.
    rows = list(ThreadPoolExecutor(_LOOKUPS_AT_ONCE).map(look_up, pins))
    if request.json:
        print_json({"pins": rows})
        return
    for row in rows:
        if row["unknown"]:
            status = f"cannot tell: {row['unknown']}"
        else:
            status = f"newer: {few(row['newer'], 5)}" if row["newer"] else "up to date"
        print(f"{row['name']:{max(map(len, pins))}}  {status}")
