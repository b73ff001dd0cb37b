"""What git ignores in a source folder."""

import os
import threading
from collections import Counter
from pathlib import Path

from tasks.statcache.git import git, paths_in, repository_of
from tasks.statcache.stat_set import StatSet

# git reads its whole index for any question, so many small ones cost more than one large one.
_SMALL_QUESTIONS = 3


class Ignored:
    """The ignored paths of each repository, asked of git once per run."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._asked: Counter[Path] = Counter()
        self._whole: dict[Path, set[str]] = {}

    def below(self, real: str, stats: StatSet) -> set[str]:
        """The ignored paths below a folder. If git ignores the folder itself, none is listed."""
        top = repository_of(Path(real))
        for folder in Path(real).parents if top != Path(real) else ():
            stats.stat(folder / ".gitignore")
            if folder == top:
                break
            stats.stat(folder / ".git")
        if top is None:
            return set()
        for file in _private_files(top):
            stats.stat(file)
        with self._lock:
            self._asked[top] += 1
            if self._asked[top] > _SMALL_QUESTIONS:
                if top not in self._whole:
                    self._whole[top] = _ask(top, ".")
                return self._whole[top]
        return _ask(top, real)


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
