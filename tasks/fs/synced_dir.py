"""A folder that rock keeps equal to a manifest, by difference.

Source copies, installed trees and prefixes are all of this kind. A file whose content stays keeps
its mtime, and one that differs is replaced, never written through, so its hard links are safe.
"""

import os
import stat
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from tasks.fs import state_file
from tasks.fs.edits import save_if_edited
from tasks.fs.files import entries, make_writable, remove
from tasks.fs.manifests import FILE, FOLDER, LINK, Entry, Manifest, from_tuples, parents

Supply = Callable[[Mapping[str, str]], None]
"""Creates some files of a manifest. It is given the absolute path for each relative one."""

SOURCE_DATE_EPOCH = 315532800
"""1980, the earliest time that a zip file can hold."""

Mark = tuple[int, ...]
_PLAIN_FOLDER = Entry(FOLDER, 0o755)


def mark(status: os.stat_result) -> Mark:
    """The stat data that shows a change. No ctime here, since every new hard link changes it."""
    if stat.S_ISDIR(status.st_mode):
        return (status.st_mode,)
    return status.st_mode, status.st_mtime_ns, status.st_size, status.st_ino


class SyncedDir:
    _mark = staticmethod(mark)
    _fixed_mtime_ns: int | None = None

    def __init__(self, path: Path, save_edits: bool = False) -> None:
        """With `save_edits`, `sync` saves a file that someone has changed before replacing it."""
        self.path = path
        self._save_edits = save_edits
        self._index_file = path.with_name(f"{path.name}.index")
        self._index_mark: Mark | None = None

    @cached_property
    def _index(self) -> dict[str, Any]:
        self._index_mark = self._stat_index()
        return state_file.load(self._index_file) or {"label": None, "entries": {}, "marks": {}}

    def _stat_index(self) -> Mark | None:
        try:
            return mark(self._index_file.stat())
        except OSError:
            return None

    def is_index_current(self) -> bool:
        """False if another instance has synced the folder since this one read its index."""
        return self._index_mark == self._stat_index()

    @property
    def label(self) -> str | None:
        """The label that the last complete `sync` gave, such as a tree's digest."""
        label: str | None = self._index["label"]
        return label

    @property
    def manifest(self) -> Manifest:
        return from_tuples(self._index["entries"])

    @property
    def entries(self) -> Mapping[str, tuple[Any, ...]]:
        """The manifest as plain tuples, which cost nothing to get."""
        entries: dict[str, tuple[Any, ...]] = self._index["entries"]
        return entries

    @property
    def marks(self) -> Mapping[str, Mark]:
        marks: dict[str, Mark] = self._index["marks"]
        return marks

    def altered(self) -> tuple[list[str], list[str]]:
        """What has changed or gone since the last `sync`, and what has been added."""
        found = {path: self._mark(status) for path, status in entries(self.path)}
        changed = [path for path, known in self.marks.items() if found.get(path) != known]
        return changed, sorted(found.keys() - self.marks.keys())

    def digest_of(self, path: str) -> str:
        """The digest of what the last `sync` put at a path. Empty if that was not a file."""
        entry = Entry._make(self._index["entries"].get(path, _PLAIN_FOLDER))
        return entry.value if entry.kind == FILE else ""

    def is_unaltered(self, path: str, status: os.stat_result) -> bool:
        return self.marks.get(path) == self._mark(status)

    def holds(self, label: str) -> bool:
        return self.label == label and self.altered() == ([], [])

    def sync(
        self,
        manifest: Manifest,
        supply: Supply,
        label: str = "",
        *,
        shared: bool = False,
        spare: Callable[[str, os.stat_result], bool] = lambda *_: False,
    ) -> None:
        """`shared` files are hard links of other files, so their mode and mtime are left alone.

        `spare` is asked before a path that differs is removed, and may have it left as it is.
        """
        wanted = dict(manifest)
        for folder in {path.rpartition("/")[0] for path in manifest} - {""}:
            for each in (folder, *parents(folder)):
                wanted.setdefault(each, _PLAIN_FOLDER)
        self.path.mkdir(parents=True, exist_ok=True)
        marks, spared = self._remove_what_differs(wanted, spare)

        absent = sorted(wanted.keys() - marks.keys() - spared)
        missing = {path: f"{self.path}/{path}" for path in absent}
        for path, absolute in missing.items():
            if wanted[path].kind == FOLDER:
                os.mkdir(absolute)
        files = {
            p: at for p, at in missing.items() if wanted[p].kind == FILE and not wanted[p].twin
        }
        if files:
            supply(files)
        # One time for all, or make would think a generated `configure` older than its sources.
        now = self._fixed_mtime_ns or time.time_ns()
        for path, absolute in missing.items():
            entry = wanted[path]
            if entry.kind == LINK:
                os.symlink(entry.value, absolute)
            elif entry.twin:
                os.link(f"{self.path}/{entry.twin}", absolute)
            elif entry.kind == FILE and not shared:
                os.chmod(absolute, entry.mode)
                os.utime(absolute, ns=(now, now))
        folders = [p for p, entry in wanted.items() if entry.kind == FOLDER and p not in spared]
        for path in [*sorted(folders, reverse=True), ""]:
            os.chmod(f"{self.path}/{path}", wanted.get(path, _PLAIN_FOLDER).mode)
            if self._fixed_mtime_ns:
                os.utime(f"{self.path}/{path}", ns=(now, now))
        marks |= {
            path: self._mark(os.lstat(f"{self.path}/{path}")) for path in {*missing, *folders}
        }
        if missing or marks != self.marks or label != self.label:
            stored = dict(zip(wanted, map(tuple, wanted.values()), strict=True))
            self._index = {"label": label, "entries": stored, "marks": marks}
            state_file.save(self._index_file, self._index)
            self._index_mark = self._stat_index()

    def _remove_what_differs(
        self, wanted: Manifest, spare: Callable[[str, os.stat_result], bool]
    ) -> tuple[dict[str, Mark], set[str]]:
        known, marks, mark_of = self._index["entries"], self.marks, self._mark
        kept, spared = {}, set()
        for path, status in entries(self.path):
            entry, now = wanted.get(path), mark_of(status)
            if entry and entry.kind == FOLDER and stat.S_ISDIR(status.st_mode):
                make_writable(f"{self.path}/{path}", status.st_mode)
                kept[path] = now
            elif entry and known.get(path) == entry and marks.get(path) == now:
                kept[path] = now
            elif spare(path, status):
                spared.add(path)
            else:
                absolute = f"{self.path}/{path}"
                if self._save_edits and path in known and not self.is_unaltered(path, status):
                    save_if_edited(absolute, self.digest_of(path))
                remove(absolute)
        for path in [p for p in kept if wanted[p].twin and wanted[p].twin not in kept]:
            remove(f"{self.path}/{path}")
            del kept[path]
        return kept, spared

    def discard(self) -> None:
        remove(self._index_file)
        remove(self.path)
        self.__dict__.pop("_index", None)


class SourceCopy(SyncedDir):
    """Every file has the same mtime in every build, so no result depends on the order of edits."""

    _fixed_mtime_ns = SOURCE_DATE_EPOCH * 10**9

    @staticmethod
    def _mark(status: os.stat_result) -> Mark:
        """With the ctime, since `cp -p` from one source to another changes nothing else."""
        return mark(status) + (() if stat.S_ISDIR(status.st_mode) else (status.st_ctime_ns,))
