"""File locks, which hold between threads and between processes.

The kernel releases a lock however its holder ends. `filelock` has no shared `flock` and cannot
lock a folder, and the store needs both.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def locked(
    path: str | os.PathLike[str],
    *,
    shared: bool = False,
    wait: bool = True,
    on_wait: Callable[[], None] = lambda: None,
) -> Iterator[int]:
    """Lock a folder, or a file that is created if need be, and give the lock's descriptor.

    If the lock is taken, this calls `on_wait` and waits. Without `wait` it raises
    `BlockingIOError`.
    """
    import fcntl  # Windows lacks it, and the planning commands import this module.

    descriptor = os.open(
        path, os.O_RDONLY if os.path.isdir(path) else os.O_RDWR | os.O_CREAT, 0o666
    )
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if not wait:
                raise
            on_wait()
            fcntl.flock(descriptor, mode)
        yield descriptor
    finally:
        os.close(descriptor)


def is_locked(file: str | os.PathLike[str]) -> bool:
    """True if someone holds the exclusive lock on a file. This needs no right to write."""
    import fcntl

    with open(file, "rb") as opened:
        try:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def is_in_use(folder: str | os.PathLike[str]) -> bool:
    """True if anyone holds a lock on a folder, or if that cannot be told."""
    try:
        with locked(folder, wait=False):
            return False
    except OSError:
        return True
