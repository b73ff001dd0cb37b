"""The entries of a compiler cache, kept in the store and shared through the remote cache.

An entry's file is a header, the bytes that ccache or sccache wrote, and a digest of both with the
entry's name. Each entry is verified whenever it is read.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from blake3 import blake3

from tasks.cache.store import Store, remote_name
from tasks.fs import state_file
from tasks.fs.digests import CHUNK

COMPILED = "compiled"
HEADER = b"rock-compiled 1\n"
_CHECK_BYTES = 32
_USED = "compiled"


class _NotDownloaded(Exception):
    pass


def write_entry(file: Path, name: str, chunks: Iterable[bytes]) -> None:
    hasher = blake3(name.encode() + HEADER)
    with file.open("wb") as stream:
        stream.write(HEADER)
        for chunk in chunks:
            hasher.update(chunk)
            stream.write(chunk)
        stream.write(hasher.digest())


def content_size(file: Path) -> int:
    return file.stat().st_size - len(HEADER) - _CHECK_BYTES


def is_valid(file: Path, name: str) -> bool:
    with suppress(OSError), file.open("rb") as stream:
        hasher, left = blake3(name.encode()), len(HEADER) + content_size(file)
        while left > 0 and (chunk := stream.read(min(CHUNK, left))):
            hasher.update(chunk)
            left -= len(chunk)
        return stream.read() == hasher.digest()
    return False


class CompiledObjects:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.damaged: set[str] = set()
        """The entries whose copy in the remote cache failed verification."""

    def local(self, name: str) -> Path | None:
        store = self._store
        if store.has(COMPILED, name) and not is_valid(store.path(COMPILED, name), name):
            store.drop(store.path(COMPILED, name))
        return store.path(COMPILED, name) if store.has(COMPILED, name) else None

    def download(self, name: str) -> Path | None:
        store = self._store
        with suppress(_NotDownloaded), store.arriving(COMPILED, name) as file:
            if not (store.remote and store.remote.download(remote_name(COMPILED, name), file)):
                raise _NotDownloaded
            if not is_valid(file, name):
                self.damaged.add(name)
                raise _NotDownloaded
        return store.path(COMPILED, name) if store.has(COMPILED, name) else None

    def add(self, name: str, file: Path) -> None:
        """Move a file from `write_entry` into the store."""
        with self._store.arriving(COMPILED, name) as target:
            file.rename(target)
        self.push(name)

    def push(self, name: str) -> None:
        """With `--push`, queue an upload unless the remote cache has the entry."""
        store = self._store
        if store.remote and store.pushing and store.has(COMPILED, name):
            file = store.path(COMPILED, name)
            store.remote.push_once(
                remote_name(COMPILED, name), file, partial(self._needs_push, name)
            )

    def _needs_push(self, name: str) -> bool:
        remote = self._store.remote
        lacking = name in self.damaged or not (remote and remote.has(remote_name(COMPILED, name)))
        return lacking and self.local(name) is not None


def remember_used(unit_folder: Path, names: Iterable[str]) -> None:
    state_file.save(unit_folder / _USED, list(names))


def push_used(unit_folder: Path, store: Store) -> None:
    """With `--push`, upload the entries that a unit's last build used, though it is up to date."""
    objects = CompiledObjects(store)
    for name in state_file.load(unit_folder / _USED) or ():
        objects.push(name)
