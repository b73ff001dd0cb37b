"""Draft a topology from a folder of projects.

Edges are read from find_package, pkg-config and Meson's dependency() calls, and from
pyproject.toml. An existing topology is never overwritten.
"""

from pathlib import Path

import click

from rock.options.folder import folder_option
from rock.ui.output import counted, print_json, remark
from tasks.init.discover import find_projects
from tasks.init.draft import HEADER, draft
from tasks.init.render import as_toml
from tasks.recipes import BUILD_FILES
from topology.errors import RockError
from topology.loading.loader import FILE


@click.command()
@folder_option
@click.option("--dry-run", is_flag=True, help="Print the draft, and write nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document on stdout.")
def command(dry_run: bool, as_json: bool) -> None:
    root = Path.cwd()
    file = root / FILE
    if file.exists() and not dry_run:
        raise RockError(f"{file} exists", "rock init --dry-run prints a draft to compare it with")
    if not (projects := find_projects(root)):
        raise RockError(
            f"no project is in {root}, or up to four folders below it",
            f"a project is a folder with one of {', '.join(BUILD_FILES)}",
        )
    drafts = draft(projects, root.name)
    text = as_toml([HEADER], drafts)
    try:
        content = text.encode()
    except UnicodeEncodeError as error:
        line = text[text.rfind("\n", 0, error.start) + 1 :].partition("\n")[0]
        raise RockError(f"a folder's name is not UTF-8: {line}", "rename it") from None
    if not dry_run:
        with file.open("xb") as opened:
            opened.write(content)
    if as_json:
        artifacts = [
            {
                "name": each.name,
                "path": each.table["source"].get("path"),
                "artifact_deps": each.table["artifact_deps"],
            }
            for each in drafts
        ]
        print_json({"file": None if dry_run else str(file), "text": text, "artifacts": artifacts})
    elif dry_run:
        print(text, end="")
    else:
        edges = counted(sum(len(each.table["artifact_deps"]) for each in drafts), "edge")
        print(f"wrote {FILE}: {counted(len(drafts), 'artifact')}, {edges}; try rock build")
    for each in drafts:
        for note in each.notes:
            remark(f"note: {each.name}: {note}")
