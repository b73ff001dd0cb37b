"""Links the compilation database and clangd's index into the workspace's root.

Both lie in `.rock/ide`. No key and no change counts a link to that folder.
"""

import os
from contextlib import suppress
from pathlib import Path

from tasks.statcache.git import git, repository_of
from tasks.workspace.paths import DATABASE, IDE, is_ide_link
from topology.errors import RockError

_INDEX = ".cache/clangd"


def refuse_foreign_database(root: Path) -> None:
    if os.path.lexists(file := root / DATABASE) and not is_ide_link(str(file)):
        raise RockError(f"{file} exists, and rock did not write it", "move or remove it")


def link_into_workspace(root: Path) -> Path:
    """Gives the path of the database. An index that clangd has made already is left alone."""
    (root / IDE / "clangd").mkdir(parents=True, exist_ok=True)
    for name in (DATABASE, _INDEX):
        link = root / name
        if not os.path.lexists(link):
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(os.path.relpath(root / IDE / link.name, link.parent))
        _hide_from_git(link)
    return root / DATABASE


def _hide_from_git(link: Path) -> None:
    """Through the repository's private list, so that no tracked file changes."""
    top = repository_of(link.parent)
    if top is None or git(link.parent, "check-ignore", "--", link.name, accept=(0, 1)):
        return
    excluded = top / os.fsdecode(git(top, "rev-parse", "--git-path", "info/exclude")).rstrip("\n")
    pattern = "".join(f"\\{c}" if c in "*?[\\" else c for c in str(link.relative_to(top)))
    with suppress(PermissionError):  # rock itself does not need this.
        excluded.parent.mkdir(exist_ok=True)
        with excluded.open("ab") as file:
            file.write(os.fsencode(f"\n/{pattern}\n"))
