"""Keeps a unit's incremental trees in its folder, each file once, so going back to one is quick.

They never enter the store, where each would take the room of a whole tree and evict clean results.
"""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tasks.cache.archive import Damaged
from tasks.fs import state_file
from tasks.fs.digests import digest_file
from tasks.fs.files import remove
from tasks.fs.manifests import FILE, Manifest, as_tuples, from_tuples, total_size
from tasks.fs.synced_dir import Supply, SyncedDir

_MIN_ROOM = 1 << 30
_MOST_TREES = 100


class KeptTrees:
    def __init__(self, tree: SyncedDir) -> None:
        self._tree = tree
        self._manifests = tree.path.with_name("kept-trees")
        self._files = tree.path.with_name("kept-files")

    def add(self, digest: str, manifest: Manifest) -> None:
        """Call this before the tree's folder gets that tree."""
        state_file.save(self._manifests / digest, as_tuples(manifest))
        for old in sorted(self._manifests.iterdir(), key=os.path.getmtime)[:-_MOST_TREES]:
            remove(old)

    def manifest(self, digest: str) -> Manifest | None:
        """None unless every file of the tree is still here."""
        if (stored := state_file.load(self._manifests / digest)) is None:
            return None
        manifest, current = from_tuples(stored), self._tree.entries
        others = (e for p, e in manifest.items() if e.kind == FILE and current.get(p) != e)
        here = {self._tree.digest_of(path) for path in current}
        is_whole = all(e.value in here or (self._files / e.value).exists() for e in others)
        return manifest if is_whole else None

    def sync(self, manifest: Manifest, supply: Supply | None, label: str) -> None:
        """Give the folder another tree, and keep the files that it loses. Raises `Damaged`."""
        tree, keeps = self._tree, self._manifests.is_dir()
        if keeps:
            self._files.mkdir(exist_ok=True)
            for path, fields in tree.entries.items():
                if manifest.get(path) != fields and (digest := tree.digest_of(path)):
                    with suppress(OSError):
                        os.link(tree.path / path, self._files / digest)
        digests = (
            {}
            if supply
            else {
                entry.value: path
                for path, entry in manifest.items()
                if tree.entries.get(path) == entry
            }
        )

        def copy(destinations: Mapping[str, str]) -> None:
            for path, destination in destinations.items():
                digest = manifest[path].value
                kept = self._files / digest
                with suppress(OSError):
                    shutil.copyfile(
                        kept if kept.exists() else tree.path / digests.get(digest, ""), destination
                    )
                if not os.path.isfile(destination) or digest_file(destination) != digest:
                    remove(kept)
                    remove(self._manifests / label)
                    raise Damaged(f"this workspace no longer has {path}")

        tree.sync(manifest, supply or copy, label)
        if keeps:
            self._trim(max(_MIN_ROOM, 2 * total_size(manifest)))

    def _trim(self, room: int) -> None:
        files: list[tuple[os.stat_result, Path]] = [(p.stat(), p) for p in self._files.iterdir()]
        for status, path in sorted(files, key=lambda each: -each[0].st_ctime_ns):
            if (room := room - status.st_size) < 0:
                remove(path)
