"""Writes a file that is the user's: after a kill or a full disk, it is whole or as it was."""

import errno
import glob
import os
import shutil
from pathlib import Path


def write_whole(path: Path, content: bytes, replace: bool = True) -> None:
    """A link and the file's mode stay. Without `replace`, the file must not exist."""
    file = Path(os.path.realpath(path))
    try:
        if file.exists() and not replace:
            raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))
        if _can_only_be_written_in_place(path, file):
            path.write_bytes(content)
        else:
            _write_and_rename(file, content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _can_only_be_written_in_place(path: Path, file: Path) -> bool:
    """Such as `/dev/stdout` or a pipe. A read-only file fails there, as it should."""
    is_descriptor = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    is_replaceable = file.is_file() and os.access(file, os.W_OK) and os.access(file.parent, os.W_OK)
    return is_descriptor or (file.exists() and not is_replaceable)


def _write_and_rename(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    stem = f".{file.name[:48]}.rock-"
    partial = file.with_name(stem + os.urandom(4).hex())
    try:
        with partial.open("xb") as opened:
            if file.exists():
                shutil.copymode(file, partial)
            opened.write(content)
            opened.flush()
            # Some file systems report a full disk only now.
            os.fsync(opened.fileno())
        partial.replace(file)
    finally:
        # Those of killed runs go too.
        for each in file.parent.glob(glob.escape(stem) + "[0-9a-f]" * 8):
            each.unlink(missing_ok=True)
