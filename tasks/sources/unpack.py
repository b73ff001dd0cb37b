"""Unpacks a source archive, and never writes outside the folder given.

tarfile's filters do not fit: they leave zip out, and `data` refuses the absolute links that
automake puts in real releases.
"""

import os
import posixpath
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from lzma import LZMAError
from pathlib import Path
from typing import IO, NamedTuple

import zstandard

from tasks.fs.files import NO_ROOM, remove
from tasks.fs.manifests import FILE, FOLDER, LINK, source_mode
from tasks.steps.step import StepFailed
from topology.graph.inputs import is_outside

MAX_BYTES = 64 << 30
MAX_MEMBERS = 2_000_000
_HARD_LINK = "hard link"
_ZSTD, _ZIP = b"\x28\xb5\x2f\xfd", b"PK\x03\x04"
_UNREADABLE = (tarfile.TarError, zipfile.BadZipFile, zstandard.ZstdError, zlib.error, LZMAError)


class _Member(NamedTuple):
    name: str
    kind: str
    size: int = 0
    mode: int = 0
    target: str = ""
    open: Callable[[], IO[bytes] | None] = lambda: None


def unpack(archive: Path, name: str, folder: Path) -> Path:
    """Returns the top of the source: the archive's single top folder, if it has one."""
    folder.mkdir()
    try:
        with ExitStack() as stack:
            _write(_members(archive, stack), folder)
    except (*_UNREADABLE, EOFError, ValueError, RuntimeError, OSError) as error:
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            raise
        raise StepFailed(
            f"cannot unpack {name}: {(str(error) or 'it is truncated').splitlines()[0]}",
            "rock reads tar (plain, gz, bz2, xz, zst) and zip; for other files set unpack = false",
        ) from None
    match list(folder.iterdir()):
        case [only] if only.is_dir() and not only.is_symlink():
            return only
    return folder


def _write(members: Iterator[_Member], folder: Path) -> None:
    """Links are made last, so nothing is ever written through one."""
    links, total = {}, 0
    for count, member in enumerate(members):
        total += member.size
        if total > MAX_BYTES or count > MAX_MEMBERS:
            raise ValueError(f"it holds over {MAX_BYTES >> 30} GiB or {MAX_MEMBERS:,} files")
        path = _inside(folder, member.name)
        os.makedirs(path if member.kind == FOLDER else os.path.dirname(path), exist_ok=True)
        if member.kind == LINK:
            links[path] = member.target
        elif member.kind == _HARD_LINK:
            if (first := _inside(folder, member.target)) in links:
                links[path] = links[first]
            elif first != path:
                shutil.copy(first, path)
        elif content := member.open():
            with content, open(path, "wb") as file:
                shutil.copyfileobj(content, file)
            os.chmod(path, source_mode(member.mode))
    for path, target in links.items():
        if os.path.isdir(path):
            raise ValueError(f"it holds files below the link {os.path.relpath(path, folder)}")
        remove(path)
        os.symlink(target, path)


def _inside(folder: Path, name: str) -> str:
    if is_outside(relative := posixpath.normpath(name)):
        raise ValueError(f"its member {name!r} lies outside it")
    return os.path.normpath(folder / relative)


def _members(archive: Path, stack: ExitStack) -> Iterator[_Member]:
    file = stack.enter_context(archive.open("rb"))
    magic = file.peek(4)[:4]
    if magic == _ZIP:
        zipped = stack.enter_context(zipfile.ZipFile(file))
        for info in zipped.infolist():
            mode = info.external_attr >> 16
            if info.is_dir():
                yield _Member(info.filename, FOLDER)
            elif stat.S_ISLNK(mode):
                yield _Member(info.filename, LINK, target=os.fsdecode(zipped.open(info).read(4096)))
            else:
                yield _Member(
                    info.filename, FILE, info.file_size, mode, "", partial(zipped.open, info)
                )
        return
    stream: IO[bytes] = file
    if magic == _ZSTD:
        stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    with tarfile.open(fileobj=stream, mode="r|" if magic == _ZSTD else "r") as tar:
        yield from _tar_members(tar)


def _tar_members(tar: tarfile.TarFile) -> Iterator[_Member]:
    for each in tar:
        if each.isdir():
            yield _Member(each.name, FOLDER)
        elif each.issym() or each.islnk():
            yield _Member(each.name, LINK if each.issym() else _HARD_LINK, target=each.linkname)
        elif each.isfile():
            yield _Member(each.name, FILE, each.size, each.mode, "", partial(tar.extractfile, each))
