"""The stat data of the files that a value was computed from, which tells if it is still valid.

A file's mark is its ctime, mtime, size and inode. No program can set the ctime, so an edit that
restores the mtime still shows. A file that changed within one clock tick of being read could change
again with the same mark, so a set with such a file is not `settled`, and must not be cached.
"""

import os
import struct
from itertools import starmap
from operator import attrgetter

_FIELDS = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")
_PACK = struct.Struct("<qqqQ").pack
_SECOND = 10**9
MARK_BYTES = len(_PACK(0, 0, 0, 0))

Frozen = tuple[bytes, bytes, tuple[str, ...]]
"""The paths that exist, their marks, and the paths that do not."""
PATHS_PER_PROCESS = 4000
_MOST_PROCESSES = 8


def mark(status: os.stat_result) -> bytes:
    return _PACK(*_FIELDS(status))


class StatSet:
    def __init__(self, since: int | None) -> None:
        """`since` is a file system time before the first `stat`. None trusts every mark."""
        self._since = since
        self._marks: dict[str, bytes] = {}
        self._absent: set[str] = set()
        self.settled = True
        self.complete = True
        """False if the answer also depends on something that stat data does not show."""

    def stat(self, path: str | os.PathLike[str]) -> os.stat_result | None:
        """Stat a path, following links, and add it to the set. Call this before reading it."""
        path = os.fspath(path)
        try:
            status = os.stat(path)
        except OSError:
            self._absent.add(path)
            return None
        self._marks.setdefault(path, mark(status))
        if self.is_recent(status):
            self.settled = False
        return status

    def is_recent(self, status: os.stat_result) -> bool:
        changed = status.st_ctime_ns
        tick = 0 if changed % _SECOND else 2 * _SECOND
        return self._since is not None and changed + tick >= self._since

    def freeze(self) -> Frozen:
        paths = os.fsencode("\0".join(self._marks))
        return paths, b"".join(self._marks.values()), tuple(self._absent)


def is_unchanged(frozen: Frozen, part: int = 0, parts: int = 1) -> bool:
    """This is nearly all the time of a build with nothing to do, so no Python runs per file."""
    joined, marks, absent = frozen
    paths = joined.split(b"\0") if joined else []
    start, end = len(paths) * part // parts, len(paths) * (part + 1) // parts
    try:
        now = b"".join(starmap(_PACK, map(_FIELDS, map(os.stat, paths[start:end]))))
    except (OSError, struct.error):
        return False
    is_same = now == marks[start * MARK_BYTES : end * MARK_BYTES]
    return is_same and not any(map(os.path.exists, absent[part::parts]))


def which_unchanged(sets: list[Frozen]) -> list[bool]:
    """Checks large sets on several cores. Threads would spend the time passing the GIL.

    This forks, so call it only while the process has one thread.
    """
    paths = sum(len(marks) for _, marks, _ in sets) // MARK_BYTES
    cores = len(os.sched_getaffinity(0))
    count = max(1, min(paths // PATHS_PER_PROCESS, cores, _MOST_PROCESSES))
    children = [_fork(sets, number, count) for number in range(1, count)]
    answers = [_check(sets, 0, count)]
    for pid, pipe in children:
        with open(pipe, "rb") as file:
            # A child that was killed has confirmed nothing.
            answers.append(file.read().ljust(len(sets), b"\0"))
        os.waitpid(pid, 0)
    return list(map(all, zip(*answers, strict=True)))


def _fork(sets: list[Frozen], number: int, count: int) -> tuple[int, int]:
    reader, writer = os.pipe()
    if pid := os.fork():
        os.close(writer)
        return pid, reader
    try:
        with open(writer, "wb") as file:
            file.write(_check(sets, number, count))
    finally:
        os._exit(0)


def _check(sets: list[Frozen], number: int, count: int) -> bytes:
    """For each set, whether one of its `count` parts is unchanged."""
    return bytes(is_unchanged(each, number, count) for each in sets)
