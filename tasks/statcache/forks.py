"""Checks large stat sets on several cores. Threads would spend the time passing the GIL."""

import os

from tasks.statcache.stat_set import MARK_BYTES, Frozen, is_unchanged

PATHS_PER_PROCESS = 4000
_MOST_PROCESSES = 8


def which_unchanged(sets: list[Frozen]) -> list[bool]:
    """This forks, so call it only while the process has one thread."""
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
