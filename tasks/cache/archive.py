"""A tree as one compressed stream: a header, its manifest, then its files in the manifest's order.

The manifest comes first and has every file's digest, so a reader can verify each file as it reads,
and write only the files that the caller needs.
"""

import errno
import io
import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import IO

import zstandard
from blake3 import blake3

from tasks.fs import manifests
from tasks.fs.digests import CHUNK, digest_bytes
from tasks.fs.manifests import FILE, Manifest

_HEADER = b"rock-tree 1\n"
LEVEL = 3
MAX_MANIFEST_BYTES = 1 << 30
_THREADS_FROM = 8 << 20
_MAX_WORKERS = 8


class Damaged(Exception):
    """A stored tree is missing or truncated, or does not match its digest."""


def write(stream: IO[bytes], manifest: Manifest, root: Path) -> None:
    encoded = manifests.encode(manifest)
    with compressing(stream, manifests.total_size(manifest)) as packed:
        packed.write(_HEADER + len(encoded).to_bytes(8, "little"))
        packed.write(encoded)
        del encoded
        for path in _with_content(manifest):
            copy_into(packed, f"{root}/{path}", manifest[path].size)


def compressing(stream: IO[bytes], size: int) -> IO[bytes]:
    """zstd writes the same bytes with any number of workers, so long as it has one."""
    workers = min(_MAX_WORKERS, os.cpu_count() or 1) if size > _THREADS_FROM else 0
    compressor = zstandard.ZstdCompressor(level=LEVEL, threads=workers, write_checksum=True)
    return compressor.stream_writer(stream, closefd=False)


def copy_into(stream: IO[bytes] | io.BufferedIOBase, path: str, size: int) -> None:
    file = os.open(path, os.O_RDONLY)
    try:
        while size:
            if not (chunk := os.read(file, min(CHUNK, size))):
                raise OSError(errno.EIO, "it shrank while it was read", path)
            stream.write(chunk)
            size -= len(chunk)
    finally:
        os.close(file)


def _with_content(manifest: Manifest) -> list[str]:
    return sorted(path for path, entry in manifest.items() if entry.kind == FILE and not entry.twin)


class Reader:
    """Reads a stream once. Raises `Damaged`."""

    def __init__(self, stream: IO[bytes], digest: str) -> None:
        self._packed = zstandard.ZstdDecompressor().stream_reader(stream, closefd=False)
        if self._read(len(_HEADER)) != _HEADER:
            raise Damaged("it is not a tree")
        length = int.from_bytes(self._read(8), "little")
        if length > MAX_MANIFEST_BYTES:
            raise Damaged("its manifest is too long")
        encoded = self._read(length)
        if digest_bytes(encoded) != digest:
            raise Damaged("its manifest has another digest")
        try:
            self.manifest = manifests.decode(encoded)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise Damaged(f"its manifest is not valid: {error}") from None
        self._unread = _with_content(self.manifest)[::-1]

    def extract(self, targets: Mapping[str, str]) -> None:
        """Write files of the tree to the given paths. All files up to the last are verified."""
        last = max(targets, default="")
        while self._unread and self._unread[-1] <= last:
            path = self._unread.pop()
            self._copy(path, targets.get(path))

    def verify(self) -> None:
        """Verify the files that have not been read yet."""
        while self._unread:
            self._copy(self._unread.pop(), None)

    def _copy(self, path: str, target: str | None) -> None:
        entry, hasher = self.manifest[path], blake3()
        with open(target, "xb") if target else nullcontext() as file:
            for start in range(0, entry.size, CHUNK):
                chunk = self._read(min(CHUNK, entry.size - start))
                hasher.update(chunk)
                if file:
                    file.write(chunk)
        if hasher.hexdigest() != entry.value:
            raise Damaged(f"{path} has another digest")

    def _read(self, count: int) -> bytes:
        try:
            content = self._packed.read(count)
        except zstandard.ZstdError as error:
            raise Damaged(str(error)) from None
        if len(content) != count:
            raise Damaged("it is truncated")
        return content
