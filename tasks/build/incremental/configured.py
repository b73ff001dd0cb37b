"""Saves the files that configuring wrote, so that a later build can start from them again."""

import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

from tasks.build.incremental.state import Configuration
from tasks.fs.elf import read_soname
from tasks.fs.files import names, remove

FOLDER = "configured"
SCRATCH_FOLDERS = ("build", "home", "tmp")
"""The folders of a unit that are empty before it is configured."""


def save_files(root: Path, changed_sources: Iterable[str]) -> tuple[list[str], list[str]]:
    """Give the paths that were saved, parents first, and the sources that are gone."""
    paths = [f"{top}/{path}" for top in SCRATCH_FOLDERS for path, _ in names(root / top)]
    written, removed = [], []
    (root / FOLDER).mkdir()
    for path in sorted([*paths, *changed_sources]):
        if not os.path.lexists(root / path):
            removed.append(path)
        elif _copy(f"{root}/{path}", f"{root}/{FOLDER}/{path}"):
            written.append(path)
    return written, removed


def sonames(root: Path, opened: Iterable[str], read_whole: Iterable[str]) -> dict[str, str]:
    """Of the opened files that are shared libraries of the prefix. `read_whole` are absolute."""
    excluded = set(map(os.path.realpath, read_whole))
    return {
        path: soname
        for path in opened
        if path.startswith("prefix/")
        and os.path.realpath(root / path) not in excluded
        and (soname := read_soname(root / path)) is not None
    }


def restore_files(root: Path, saved: Configuration) -> None:
    """The sources must be pristine, and the scratch folders empty.

    What configuring made is dated as if it had just run, or a build tool would run it again for
    an input that is newer but no different.
    """
    for path in saved.removed:
        remove(root / path)
    made = {}
    for path in saved.written:
        status = _copy(f"{root}/{FOLDER}/{path}", f"{root}/{path}")
        if status and stat.S_ISREG(status.st_mode) and status.st_mtime_ns >= saved.began_ns:
            made[path] = status.st_mtime_ns
    os.utime(root / FOLDER)
    shift = (root / FOLDER).stat().st_mtime_ns - max(made.values(), default=0)
    for path, mtime in made.items() if shift > 0 else ():
        os.utime(root / path, ns=(mtime + shift, mtime + shift))


def _copy(source: str, target: str) -> os.stat_result | None:
    """Copy a file or a link, or make a folder. None for anything else, such as a socket."""
    status = os.lstat(source)
    if stat.S_ISDIR(status.st_mode):
        if os.path.islink(target) or not os.path.isdir(target):
            remove(target)
            os.makedirs(target)
        os.chmod(target, stat.S_IMODE(status.st_mode) | 0o700)
    elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
        remove(target)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.copy2(source, target, follow_symlinks=False)
    else:
        return None
    return status
