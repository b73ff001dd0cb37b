"""Words an error of the system: the limit that it comes from, and how to raise that.

A failed `write` carries no file name, so a full disk is looked for.
"""

import errno
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from tasks.fs.sizes import size_text

_PROCESSES = (
    "the limit on processes and threads is reached: lower -j, or raise `ulimit -u` or the"
    " container's pids.max"
)
_LIMITS = {
    errno.EMFILE: "the limit on open files is reached: raise `ulimit -n`, or lower -j",
    errno.ENFILE: "the system's limit on open files is reached: raise fs.file-max",
    errno.EAGAIN: _PROCESSES,
    errno.ENOMEM: "memory ran out: lower -j, or raise `ulimit -v` or the container's limit",
    errno.EFBIG: "the limit on a file's size is reached: raise `ulimit -f`",
    errno.E2BIG: (
        "a command line or its environment is too long: shorten it, or raise `ulimit -s`,"
        " which bounds their sum"
    ),
    errno.EDQUOT: "the disk quota is used up: run `rock clean` or `rock cache gc`, or raise it",
    errno.EMLINK: "the file system's limit on links is reached: run `rock clean`",
    errno.ENAMETOOLONG: "a name may have 255 bytes and a path 4,095: use a shorter one",
    errno.ENOLCK: "the file system has no locks left, or none at all: use a local disk",
}


def limit_behind(error: BaseException) -> str:
    """Empty if the error comes from no limit."""
    if isinstance(error, OSError):
        return _LIMITS.get(error.errno or 0, "")
    if isinstance(error, MemoryError):
        return _LIMITS[errno.ENOMEM]
    return (
        _PROCESSES if isinstance(error, RuntimeError) and "start new thread" in str(error) else ""
    )


def describe_os_error(error: OSError, written_folders: Iterable[Path] = ()) -> str:
    """For a full disk, it lists `written_folders` with their free space, the fullest first."""
    where = f"{error.filename}: " if error.filename else ""
    text = f"{where}{error.strerror or error}"
    parts = [text, limit_behind(error)]
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        free = {(shutil.disk_usage(each).free, each) for each in written_folders if each.exists()}
        parts += (f"{folder} has {_room(folder, size)}" for size, folder in sorted(free))
    if error.errno == errno.ENOSPC:
        parts.append("`rock clean` and `rock cache gc` make room")
    return "; ".join(filter(None, parts))


def _room(folder: Path, size: int) -> str:
    status = os.statvfs(folder) if hasattr(os, "statvfs") else None
    lacks_inodes = status and status.f_files and not status.f_favail
    return f"{size_text(size)} free" + (", but no inode" if lacks_inodes else "")
