"""A unit's copy of its sources, and the edits that a person has made there by mistake.

A build may write to its copy, so only a write after the last build ended counts as an edit.
"""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from tasks.fs.edits import save_if_edited
from tasks.fs.files import entries
from tasks.fs.manifests import FILE, Manifest
from tasks.fs.synced_dir import SOURCE_DATE_EPOCH, SourceCopy, Supply, SyncedDir
from tasks.sources.scan import SOURCE, WORKSPACE
from tasks.workspace.paths import LOG

CODE_SUFFIXES = (
    *(".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".def"),
    *(".c", ".cc", ".cpp", ".cxx", ".cu", ".hip"),
)
_IDLE = "idle"


def mark_idle(root: Path) -> None:
    """The commands that may write to the unit's source copy have ended."""
    (root / _IDLE).touch()


class SourceCopies:
    """Create this before the unit's log is replaced, which tells when a killed build ended."""

    def __init__(self, root: Path, files: Manifest, supply: Supply) -> None:
        self._root = root
        self._files = files
        self._supply = supply
        self._copies = {top: SourceCopy(root / top) for top in (WORKSPACE, SOURCE)}
        self._idle_since = _idle_since(root)

    def sync(self, keep: Callable[[str, os.stat_result], bool] = lambda *_: False) -> None:
        """Make the copies equal to the sources, but for what `keep` wants of other files."""
        for top, copy in self._copies.items():
            start = f"{top}/"

            def spare(
                path: str, status: os.stat_result, start: str = start, copy: SourceCopy = copy
            ) -> bool:
                if not (is_kept := keep(start + path, status)):
                    _save_if_edited(copy, path, status, self._idle_since)
                return is_kept

            def supply(destinations: Mapping[str, str], start: str = start) -> None:
                self._supply({start + path: to for path, to in destinations.items()})

            inside = {p[len(start) :]: e for p, e in self._files.items() if p.startswith(start)}
            copy.sync(inside, supply, spare=spare)
        self._idle_since = None

    def restore(self, paths: Collection[str]) -> None:
        """Copy some sources again, which are not there."""
        destinations = {path: f"{self._root}/{path}" for path in paths}
        for folder in set(map(os.path.dirname, destinations.values())):
            os.makedirs(folder, exist_ok=True)
        self._supply({p: to for p, to in destinations.items() if self._files[p].kind == FILE})
        for path, destination in destinations.items():
            if (entry := self._files[path]).kind == FILE:
                os.chmod(destination, entry.mode)
                os.utime(destination, (SOURCE_DATE_EPOCH, SOURCE_DATE_EPOCH))
            else:
                os.symlink(entry.value, destination)


def save_source_edits(root: Path) -> bool:
    """True if the copy has an edit."""
    since, copies = _idle_since(root), [SourceCopy(root / top) for top in (WORKSPACE, SOURCE)]
    found = [_save_if_edited(c, p, status, since) for c in copies for p, status in entries(c.path)]
    return any(found)


def _idle_since(root: Path) -> int | None:
    """A build that was killed has left only its log."""
    files = (root / name for name in (_IDLE, LOG))
    return max((each.stat().st_mtime_ns for each in files if each.exists()), default=None)


def _save_if_edited(copy: SourceCopy, path: str, status: os.stat_result, since: int | None) -> bool:
    """Of new files only code is saved, since `make` adds others."""
    if (
        since is None
        or status.st_mtime_ns <= since
        or not os.path.isfile(file := f"{copy.path}/{path}")
    ):
        return False
    if (digest := copy.digest_of(path)) or path.endswith(CODE_SUFFIXES):
        save_if_edited(file, digest)
    return True


def save_all_edits(root: Path) -> None:
    """Call this before removing a unit's folder."""
    save_source_edits(root)
    for index in root.glob("*.index"):
        if index.stem not in (WORKSPACE, SOURCE):
            folder = SyncedDir(root / index.stem)
            for path in folder.altered()[0]:
                save_if_edited(f"{folder.path}/{path}", folder.digest_of(path))
