"""Words an `OSError`. A failed `write` carries no file name, so a full disk is looked for."""

import errno
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from tasks.fs.limits import limit_behind
from tasks.fs.sizes import size_text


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
