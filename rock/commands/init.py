"""Draft a topology from a CMake super-build or a folder of projects.

Where the top project calls ExternalProject_Add, CMake evaluates it, with any CMAKE_ARGS after `--`,
and each external project becomes an artifact. Otherwise edges are read from find_package,
pkg-config and Meson's dependency() calls, and from pyproject.toml. An existing topology is never
overwritten.
"""

import tempfile
from pathlib import Path

import click

from rock.invocation import folder_option
from rock.ui.output import counted, print_json, remark
from tasks.fs.user_file import write_whole
from tasks.init.discover import find_projects, mentions_external_project
from tasks.init.draft import draft
from tasks.init.render import Draft, as_toml
from tasks.recipes import BUILD_FILES
from topology.errors import RockError
from topology.loading.loader import FILE


@click.command()
@folder_option
@click.option(
    "--from-cmake",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="The folder of a super-build.",
)
@click.option("--offline", is_flag=True, help="Leave tags and weak checksums for `rock pin`.")
@click.option("--dry-run", is_flag=True, help="Print the draft, and write nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document on stdout.")
@click.argument("cmake_args", nargs=-1)
def command(
    from_cmake: Path | None,
    offline: bool,
    dry_run: bool,
    as_json: bool,
    cmake_args: tuple[str, ...],
) -> None:
    root = Path.cwd()
    file = root / FILE
    if file.exists() and not dry_run:
        raise RockError(f"{file} exists", "rock init --dry-run prints a draft to compare it with")
    drafted, asked = None, bool(from_cmake or cmake_args)
    if asked or mentions_external_project(root):
        drafted = _from_super_build(root, from_cmake or root, cmake_args, offline, asked)
    drafted = drafted or _from_projects(root)
    text = as_toml(drafted)
    try:
        content = text.encode()
    except UnicodeEncodeError as error:
        line = text[text.rfind("\n", 0, error.start) + 1 :].partition("\n")[0]
        raise RockError(f"a folder's name is not UTF-8: {line}", "rename it") from None
    if not dry_run:
        write_whole(file, content, replace=False)

    notes = [f"{each.name}: {note}" for each in drafted.artifacts for note in each.notes]
    notes = [*drafted.notes, *notes]
    rows = [
        {
            "name": each.name,
            "path": each.table["source"].get("path"),
            "artifact_deps": each.table["artifact_deps"],
        }
        for each in drafted.artifacts
    ]
    if as_json:
        written = None if dry_run else str(file)
        print_json({"file": written, "text": text, "artifacts": rows, "notes": notes})
    elif dry_run:
        print(text, end="")
    else:
        edges = counted(sum(len(row["artifact_deps"]) for row in rows), "edge")
        unpinned = any(each.table["source"].get("unpinned") for each in drafted.artifacts)
        then = "run rock pin, then rock build" if unpinned else "try rock build"
        print(f"wrote {FILE}: {counted(len(rows), 'artifact')}, {edges}; {then}")
    for note in notes:
        remark(f"note: {note}")


def _from_projects(root: Path) -> Draft:
    if not (projects := find_projects(root)):
        raise RockError(
            f"no project is in {root}, or up to four folders below it",
            f"a project is a folder with one of {', '.join(BUILD_FILES)}",
        )
    return draft(projects, root.name)


def _from_super_build(
    root: Path, source: Path, arguments: tuple[str, ...], offline: bool, asked: bool
) -> Draft | None:
    from tasks.init.superbuild.draft import draft_super_build
    from tasks.init.superbuild.evaluate import evaluate
    from tasks.pins.resolve import PinResolver, store_for

    with tempfile.TemporaryDirectory() as scratch:
        build = evaluate(source, arguments, Path(scratch).resolve())
        if build.projects:
            resolver = PinResolver(root, {}, store_for(root))
            return draft_super_build(build, root, None if offline else resolver.resolve)
    problem = f"CMake fails on {source}" if build.error else f"{source} adds no external project"
    hint = "give CMake the options of a super-build: rock init -- -DNAME=VALUE"
    if asked:
        raise RockError("\n    ".join([problem, *build.error.splitlines()]), hint)
    remark(f"note: {problem} with the default options, so it is not read as a super-build")
    remark(f"  hint: {hint}")
    return None
