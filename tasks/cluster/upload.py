"""Uploads a step's source files through the cache.

All files are uploaded once, as a base. Later uploads hold only the files that differ from it.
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

_MAX_REMOVED = 1000
_MAX_CHANGED = 0.25
"""A share of the base's compressed size. Past either limit, a new base is uploaded."""


class InputUploader:
    def __init__(self, store: Store, bases: Path) -> None:
        self._store = store
        self._bases = bases
        self._locks: dict[str, threading.Lock] = {}
        self._packed: dict[str, SourceFiles] = {}

    def pack(self, name: str, files: Manifest, supply: Supply, prepared: str) -> SourceFiles:
        """`name` identifies this set of files across edits. Raises `Damaged`."""
        below = self._store.manifest(prepared) if prepared else {}
        files = {path: entry for path, entry in files.items() if below.get(path) != entry}
        if not files:
            return SourceFiles(prepared)
        digest = tree_digest(files)
        with self._locks.setdefault(name, threading.Lock()):
            packed = self._packed.get(digest)
            if not packed or not all(self._store.has(TREES, each) for each in packed.uploads):
                packed = self._packed[digest] = self._layers(name, files, supply)
        return SourceFiles(prepared, packed.uploads, packed.removed)

    def _layers(self, name: str, files: Manifest, supply: Supply) -> SourceFiles:
        base_file, store = self._bases / file_name(name), self._store
        if (base := state_file.load(base_file)) and store.has(TREES, base):
            with suppress(Damaged):
                known = as_scanned(self._store.manifest(base))
                changed = {path: entry for path, entry in files.items() if known.get(path) != entry}
                removed = frozenset(known.keys() - files.keys())
                if not changed and len(removed) <= _MAX_REMOVED:
                    return SourceFiles("", (base,), removed)
                if len(changed) < len(files) and len(removed) <= _MAX_REMOVED:
                    edits = store.put_supplied(changed, supply)
                    if self._size(edits) > _MAX_CHANGED * self._size(base):
                        remove(base_file)
                    return SourceFiles("", (base, edits), removed)
        base = store.put_supplied(files, supply)
        state_file.save(base_file, base)
        return SourceFiles("", (base,))

    def _size(self, digest: str) -> int:
        return self._store.path(TREES, digest).stat().st_size
