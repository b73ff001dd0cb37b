"""A tree as one zstd stream: a header, its manifest, then its files in the order of their paths.

The manifest comes first and has every file's digest, so a reader can verify each file as it reads,
and write only the files that the caller needs.

The header and manifest are one frame, and each batch of files is another, so that all cores can
work on one tree. A skippable frame before each gives its length, as in pzstd. A tree that is a
single frame with no length, as older stores have, is read too.
"""

import errno
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, cast

import zstandard

from tasks.fs import batches, manifests
from tasks.fs.batches import Batch, Hashed
from tasks.fs.digests import digest_bytes
from tasks.fs.manifests import Manifest

_HEADER = b"rock-tree 1\n"
_LENGTH_FRAME = struct.Struct("<8sI")
_LENGTH_FRAME_START = struct.pack("<II", 0x184D2A50, 4)
LEVEL = 3
MAX_MANIFEST_BYTES = 1 << 30


class Damaged(Exception):
    """A stored tree is missing or truncated, or does not match its digest."""


def write(stream: IO[bytes], manifest: Manifest, root: Path) -> None:
    """Raises `OSError` if a file no longer has its digest."""
    stream.write(head(manifests.encode(manifest)))
    sizes = manifests.content_sizes(manifest)
    for path, digest in manifests.read_files(root, sizes, frame, stream.write):
        if digest != manifest[path].value:
            raise OSError(errno.EIO, "it changed while it was stored", f"{root}/{path}")


def head(encoded_manifest: bytes) -> bytes:
    return frame(_HEADER + len(encoded_manifest).to_bytes(8, "little") + encoded_manifest)


def frame(content: bytes | bytearray) -> bytes:
    packed = zstandard.ZstdCompressor(level=LEVEL, write_checksum=True).compress(content)
    return _LENGTH_FRAME.pack(_LENGTH_FRAME_START, len(packed)) + packed


class Reader:
    """Reads a stream once. Raises `Damaged`."""

    def __init__(self, stream: IO[bytes], digest: str) -> None:
        start = stream.read(len(_LENGTH_FRAME_START))
        self._is_framed = start == _LENGTH_FRAME_START
        self._stream = stream = cast(IO[bytes], _Unread(start, stream))
        self._unpacked = zstandard.ZstdDecompressor().stream_reader(
            self._next_frame(MAX_MANIFEST_BYTES) if self._is_framed else stream, closefd=False
        )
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
        sizes = manifests.content_sizes(self.manifest)
        self._unread = batches.split(sizes)
        self._digests = batches.Digests(sizes)

    def extract(self, targets: Mapping[str, str]) -> None:
        """Write files of the tree to the given paths. All files up to the last are verified."""
        if targets:
            self._process(targets, last=max(targets))

    def verify(self) -> None:
        """Verify the files that have not been read yet."""
        self._process({}, last=None)

    def _process(self, targets: Mapping[str, str], last: str | None) -> None:
        def unpack(item: tuple[Batch, Callable[[], bytes]]) -> Hashed:
            batch, content = item[0], item[1]()
            _write_files(batch, content, targets)
            return batches.hash_batch(batch, content)

        with closing(batches.parallel_map(unpack, self._read_batches(last))) as results:
            for hashed in results:
                for path, digest in self._digests.add(hashed):
                    if digest != self.manifest[path].value:
                        raise Damaged(f"{path} has another digest")

    def _read_batches(self, last: str | None) -> Iterator[tuple[Batch, Callable[[], bytes]]]:
        """Each batch up to the end of the file `last`, with a function that gives its bytes."""
        for batch in self._unread:
            size = batches.size_of_batch(batch)
            if self._is_framed:
                yield batch, partial(_decompress, self._next_frame(4 * batches.BATCH_BYTES), size)
            else:
                yield batch, partial(bytes, self._read(size))
            path, offset, size, _ = batch[-1]
            if last is not None and (path, offset + size) >= (last, self.manifest[last].size):
                return

    def _next_frame(self, max_length: int) -> bytes:
        start, length = _LENGTH_FRAME.unpack(_exactly(self._stream, _LENGTH_FRAME.size))
        if start != _LENGTH_FRAME_START or length > max_length:
            raise Damaged("the length of a frame is damaged")
        return _exactly(self._stream, length)

    def _read(self, count: int) -> bytes:
        with _decompressing():
            return _exactly(self._unpacked, count)


class _Unread:
    """A stream with the bytes that were read from it put back. A download cannot seek."""

    def __init__(self, start: bytes, stream: IO[bytes]) -> None:
        self._start = start
        self._stream = stream

    def read(self, count: int) -> bytes:
        start, self._start = self._start[:count], self._start[count:]
        return start + self._stream.read(count - len(start))


def _exactly(stream: IO[bytes], count: int) -> bytes:
    if len(content := stream.read(count)) != count:
        raise Damaged("it is truncated")
    return content


@contextmanager
def _decompressing() -> Iterator[None]:
    try:
        yield
    except zstandard.ZstdError as error:
        raise Damaged(str(error)) from None


def _decompress(packed: bytes, size: int) -> bytes:
    with _decompressing():
        if zstandard.frame_content_size(packed) != size:
            raise Damaged("a frame has the wrong size")
        return zstandard.ZstdDecompressor().decompress(packed)


def _write_files(batch: Batch, content: bytes, targets: Mapping[str, str]) -> None:
    for piece, view in batches.views(batch, content):
        if target := targets.get(piece.path):
            # Any thread may be the first to reach a file that has several pieces.
            flags = os.O_EXCL if piece.is_whole_file else os.O_NOFOLLOW
            file = os.open(target, os.O_WRONLY | os.O_CREAT | flags, 0o666)
            try:
                done = 0
                while done < piece.size:
                    done += os.pwrite(file, view[done:], piece.offset + done)
            finally:
                os.close(file)
