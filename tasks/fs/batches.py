"""Reads and hashes many files on all cores, in batches of a few megabytes.

Threads are enough, since reading, hashing and compressing all release the GIL. Only a few batches
are in memory at a time.
"""

import errno
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple, TypeVar

from blake3 import blake3

T = TypeVar("T")
R = TypeVar("R")

# These two decide where a stored tree's frames end, so they are part of its format.
BATCH_BYTES = 4 << 20
_BATCH_FILES = 1000
_MAX_THREADS = 16


class Piece(NamedTuple):
    """A file, or a part of a large one."""

    path: str
    offset: int
    size: int
    is_whole_file: bool


Batch = list[Piece]
Hashed = list[tuple[Piece, str | memoryview]]
"""The digest of each whole file, and the bytes of each part, which must be hashed in order."""


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(_MAX_THREADS, cores or 1)


def split(sizes: Mapping[str, int]) -> Iterator[Batch]:
    """The files in the order given. A batch has less than twice `BATCH_BYTES`."""
    batch: Batch = []
    filled = 0
    for path, size in sizes.items():
        for offset in range(0, size or 1, BATCH_BYTES):
            piece = Piece(path, offset, min(BATCH_BYTES, size - offset), size <= BATCH_BYTES)
            batch.append(piece)
            filled += piece.size
            if filled >= BATCH_BYTES or len(batch) == _BATCH_FILES:
                yield batch
                batch, filled = [], 0
    if batch:
        yield batch


def size_of_batch(batch: Batch) -> int:
    return sum(piece.size for piece in batch)


def read_batch(batch: Batch, locate: Callable[[str], str]) -> bytearray:
    content = bytearray(size_of_batch(batch))
    for piece, view in views(batch, content):
        if not piece.size:
            continue
        file = os.open(path := locate(piece.path), os.O_RDONLY)
        try:
            done = 0
            while done < piece.size:
                if not (count := os.preadv(file, [view[done:]], piece.offset + done)):
                    raise OSError(errno.EIO, "it shrank while it was read", path)
                done += count
        finally:
            os.close(file)
    return content


def views(batch: Batch, content: bytes | bytearray) -> Iterator[tuple[Piece, memoryview]]:
    view, start = memoryview(content), 0
    for piece in batch:
        yield piece, view[start : (start := start + piece.size)]


def hash_batch(batch: Batch, content: bytes | bytearray) -> Hashed:
    return [
        (piece, blake3(view).hexdigest() if piece.is_whole_file else view)
        for piece, view in views(batch, content)
    ]


class Digests:
    """Turns hashed batches, given in order, into the digests of the files that end in them."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self._hasher = blake3()

    def add(self, hashed: Hashed) -> Iterator[tuple[str, str]]:
        for piece, value in hashed:
            if isinstance(value, str):
                yield piece.path, value
                continue
            self._hasher.update(value)
            if piece.offset + piece.size == self._sizes[piece.path]:
                yield piece.path, self._hasher.hexdigest()
                self._hasher.reset()


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """Like `map`, in order, and only a few items ahead of the caller."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2:
        yield from map(function, first)
        return
    from concurrent.futures import Future, ThreadPoolExecutor  # Slow to import.

    running: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads := thread_count()) as pool:
        for item in chain(first, items):
            running.append(pool.submit(function, item))
            if len(running) > threads + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
