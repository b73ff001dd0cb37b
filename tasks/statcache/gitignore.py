"""What git ignores in a source folder.

Which entries of a folder it ignores depends only on their names, the `.gitignore` files from there
up, and the repository's index and `info/exclude`. While those are the same, git is not asked again.
"""

import os
import threading
from collections import Counter
from pathlib import Path

from tasks.statcache.git import git, paths_in

# git reads its whole index for any question, so many small ones cost more than one large one.
_SMALL_QUESTIONS = 3


class Ignored:
    """The ignored paths of each repository, asked of git once per run."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._asked: Counter[Path] = Counter()
        self._whole: dict[Path, set[str]] = {}

    def below(self, real: str, top: Path) -> set[str]:
        """The ignored paths below a folder. If git ignores the folder itself, none is listed."""
        with self._lock:
            self._asked[top] += 1
            if self._asked[top] > _SMALL_QUESTIONS:
                if top not in self._whole:
                    self._whole[top] = _ask(top, ".")
                return self._whole[top]
        return _ask(top, real)


def rule_files(real: str, top: Path | None) -> list[Path]:
    """The files outside a folder that decide what is ignored in it. They need not exist."""
    files = []
    for folder in Path(real).parents if top != Path(real) else ():
        files.append(folder / ".gitignore")
        if folder == top:
            break
        files.append(folder / ".git")
    return files + (_private_files(top) if top else [])


def _ask(top: Path, folder: str) -> set[str]:
    report = git(
        top,
        "--literal-pathspecs",
        *("status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=all"),
        *("--ignored=matching", "--untracked-files=normal", "--", folder),
    )
    return {f"{top}/{line[3:].rstrip('/')}" for line in paths_in(report) if line.startswith("!!")}


def _private_files(top: Path) -> list[Path]:
    """The files of a repository itself that decide what it ignores."""
    if (top / ".git").is_dir():
        return [top / ".git/index", top / ".git/info/exclude"]
    paths = git(top, "rev-parse", "--git-path", "index", "--git-path", "info/exclude")
    return [top / ".git", *(top / os.fsdecode(line) for line in paths.splitlines())]
