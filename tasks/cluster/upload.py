"""Gets a step's files to the cache.

A folder goes whole once. After that an edit sends the files that differ from that copy.
"""

import threading
from contextlib import suppress
from pathlib import Path

from tasks.build.request import SourceFiles, as_scanned
from tasks.cache.archive import Damaged
from tasks.cache.store import TREES, Store
from tasks.fs import state_file
from tasks.fs.files import remove
from tasks.fs.manifests import Manifest, tree_digest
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
        self._packed: dict[str, SourceFiles] = {}

    def pack(self, name: str, files: Manifest, supply: Supply, prepared: str) -> SourceFiles:
        """`name` is what the files go by from one edit to the next. Raises `Damaged`."""
        below = self._manifest(prepared) if prepared else {}
        own = {path: entry for path, entry in files.items() if below.get(path) != entry}
        if not own:
            return SourceFiles(prepared)
        digest = tree_digest(own)
        with self._locks.setdefault(name, threading.Lock()):
            packed = self._packed.get(digest)
            if not packed or not all(self._store.has(TREES, each) for each in packed.uploads):
                packed = self._packed[digest] = self._layers(name, own, supply)
        return SourceFiles(prepared, packed.uploads, packed.removed)

    def _layers(self, name: str, own: Manifest, supply: Supply) -> SourceFiles:
        note, store = self._notes / file_name(name), self._store
        if (base := state_file.load(note)) and store.has(TREES, base):
            with suppress(Damaged):
                known = as_scanned(self._manifest(base))
                changed = {path: entry for path, entry in own.items() if known.get(path) != entry}
                absent = frozenset(known.keys() - own.keys())
                if not changed and len(absent) <= _MOST_ABSENT:
                    return SourceFiles("", (base,), absent)
                if len(changed) < len(own) and len(absent) <= _MOST_ABSENT:
                    edits = store.put_supplied(changed, supply)
                    if self._size(edits) > _MOST_CHANGED * self._size(base):
                        remove(note)
                    return SourceFiles("", (base, edits), absent)
        base = store.put_supplied(own, supply)
        state_file.save(note, base)
        return SourceFiles("", (base,))

    def _size(self, digest: str) -> int:
        return self._store.path(TREES, digest).stat().st_size

    def _manifest(self, digest: str) -> Manifest:
        with self._store.open_tree(digest) as reader:
            return reader.manifest
