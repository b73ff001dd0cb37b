"""Gets a step's files to the cache, and reads them back on a worker.

A folder goes whole once. After that an edit sends the files that differ from that copy.
"""

import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from tasks.cache.archive import Damaged, Reader
from tasks.cache.store import TREES, Store
from tasks.cluster.protocol import Files
from tasks.fs import state_file
from tasks.fs.files import remove
from tasks.fs.manifests import FOLDER, Manifest, tree_digest
from tasks.fs.synced_dir import Supply
from tasks.workspace.paths import file_name

_MOST_ABSENT = 1000
_MOST_CHANGED = 0.25
"""Of the packed bytes. Beyond either of these, the folder goes whole again."""


class Courier:
    def __init__(self, store: Store, notes: Path) -> None:
        self._store = store
        self._notes = notes
        self._locks: dict[str, threading.Lock] = {}
        self._packed: dict[str, Files] = {}

    def pack(self, name: str, files: Manifest, supply: Supply, prepared: str) -> Files:
        """`name` is what the files go by from one edit to the next. Raises `Damaged`."""
        below = self._manifest(prepared) if prepared else {}
        own = {path: entry for path, entry in files.items() if below.get(path) != entry}
        if not own:
            return Files(prepared)
        digest = tree_digest(own)
        with self._locks.setdefault(name, threading.Lock()):
            packed = self._packed.get(digest)
            if not packed or not all(self._store.has(TREES, each) for each in packed.layers):
                packed = self._packed[digest] = self._layers(name, own, supply)
        return Files(prepared, packed.layers, packed.absent)

    def _layers(self, name: str, own: Manifest, supply: Supply) -> Files:
        note, store = self._notes / file_name(name), self._store
        if (base := state_file.load(note)) and store.has(TREES, base):
            with suppress(Damaged):
                known = _as_listed(self._manifest(base))
                changed = {path: entry for path, entry in own.items() if known.get(path) != entry}
                absent = frozenset(known.keys() - own.keys())
                if not changed and len(absent) <= _MOST_ABSENT:
                    return Files("", (base,), absent)
                if len(changed) < len(own) and len(absent) <= _MOST_ABSENT:
                    edits = store.put_supplied(changed, supply)
                    if self._size(edits) > _MOST_CHANGED * self._size(base):
                        remove(note)
                    return Files("", (base, edits), absent)
        base = store.put_supplied(own, supply)
        state_file.save(note, base)
        return Files("", (base,))

    def _size(self, digest: str) -> int:
        return self._store.path(TREES, digest).stat().st_size

    def _manifest(self, digest: str) -> Manifest:
        with self._store.open_tree(digest) as reader:
            return reader.manifest


def unpack(
    files: Files, open_tree: Callable[[str], AbstractContextManager[Reader]]
) -> tuple[Manifest, Supply]:
    """The very manifest that was packed, and what supplies its files."""
    manifest: Manifest = {}
    holders: dict[str, str] = {}
    for digest in files.trees:
        with open_tree(digest) as reader:
            found = reader.manifest
        if digest != files.prepared:
            found = {p: e for p, e in _as_listed(found).items() if p not in files.absent}
        manifest |= found
        holders |= dict.fromkeys(found, digest)

    def supply(places: Mapping[str, str]) -> None:
        for digest in files.trees:
            if held := {path: at for path, at in places.items() if holders[path] == digest}:
                with open_tree(digest) as reader:
                    reader.extract(held)

    return manifest, supply


def _as_listed(stored: Manifest) -> Manifest:
    """A list of a workspace's files has no folders and no sizes. Storing them adds both."""
    return {path: entry._replace(size=0) for path, entry in stored.items() if entry.kind != FOLDER}
