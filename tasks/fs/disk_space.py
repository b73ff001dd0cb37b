"""Words an `OSError`. A failed `write` carries no file name, so a full disk is looked for."""

import errno
import shutil
from collections.abc import Iterable
from pathlib import Path

from tasks.fs.sizes import size_text


def describe_os_error(error: OSError, written_folders: Iterable[Path] = ()) -> str:
    """For a full disk, it lists `written_folders` with their free space, the fullest first."""
    where = f"{error.filename}: " if error.filename else ""
    text = f"{where}{error.strerror or error}"
    if error.errno not in (errno.ENOSPC, errno.EDQUOT):
        return text
    free = sorted(
        {(shutil.disk_usage(each).free, each) for each in written_folders if each.exists()}
    )
    return "; ".join([text, *(f"{folder} has {size_text(size)} free" for size, folder in free)])
