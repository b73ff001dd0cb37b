"""Walking, removing and sharing files, without following links or tripping on read-only folders."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress

StrPath = str | os.PathLike[str]

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FICLONE = 0x40049409
_no_reflinks: set[int] = set()


def entries(root: StrPath) -> Iterator[tuple[str, os.stat_result]]:
    """Every relative path below a folder, each folder before its content."""
    pending = [""] if os.path.isdir(root) else []
    while pending:
        folder = pending.pop()
        with os.scandir(os.path.join(root, folder)) as listing:
            children = list(listing)
        for child in children:
            status = child.stat(follow_symlinks=False)
            yield folder + child.name, status
            if stat.S_ISDIR(status.st_mode) and os.path.isdir(child.path):
                pending.append(f"{folder}{child.name}/")


def names(root: StrPath) -> Iterator[tuple[str, bool]]:
    """Like `entries`, with only whether each is a folder. That takes no `stat` for each file."""
    pending = [""] if os.path.isdir(root) else []
    while pending:
        folder = pending.pop()
        with os.scandir(f"{root}/{folder}") as listing:
            children = [(folder + e.name, e.is_dir(follow_symlinks=False)) for e in listing]
        yield from children
        pending += (f"{path}/" for path, is_folder in children if is_folder)


def make_writable(folder: StrPath, mode: int) -> None:
    if mode & 0o700 != 0o700:
        os.chmod(folder, stat.S_IMODE(mode) | 0o700)


def remove(path: StrPath) -> None:
    """Remove whatever is at a path, if anything is."""
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return
    if not stat.S_ISDIR(mode):
        os.unlink(path)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        make_writable(path, mode)
        for name, status in entries(path):
            if stat.S_ISDIR(status.st_mode):
                make_writable(os.path.join(path, name), status.st_mode)
        shutil.rmtree(path)


def empty_folder(path: StrPath) -> None:
    remove(path)
    os.makedirs(path)


def share(source: str, target: str) -> None:
    """Give a file a second name at no cost in space: a reflink, or else a hard link."""
    status = os.stat(source)
    if sys.platform == "linux" and status.st_dev not in _no_reflinks:
        import fcntl

        with suppress(OSError), open(source, "rb") as old, open(target, "xb") as new:
            fcntl.ioctl(new, _FICLONE, old.fileno())
            shutil.copystat(source, target)
            return
        _no_reflinks.add(status.st_dev)
        remove(target)
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
