"""Unpacks a source archive, and never writes outside the folder given.

tarfile's filters do not fit: they leave zip out, and `data` refuses the absolute links that
automake puts in real releases.
"""

import os
import posixpath
import shutil
import stat
import struct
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

from tasks.fs.files import NO_ROOM, entries, remove
from tasks.fs.manifests import FILE, FOLDER, LINK, source_mode
from tasks.steps.step import StepFailed
from topology.graph.inputs import is_outside

MAX_BYTES = 64 << 30
MAX_MEMBERS = 2_000_000
_HARD_LINK = "hard link"
_ZIP = b"PK\x03\x04"
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # pzstd starts with a skippable frame.
_APPLE_DOUBLE = b"\x00\x05\x16\x07"
_DESKTOP_FILES = ("__MACOSX", ".DS_Store")
# These may be a project's own files, except beside its top folder.
_BESIDE_TOP = ("thumbs.db", "desktop.ini", "pax_global_header")
_ZIP_UTF8_FLAG, _ZIP_UNICODE_PATH, _ZIP_FROM_UNIX, _ZIP_DOS_FOLDER = 0x800, 0x7075, 3, 0x10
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
    _remove_mac_metadata(folder)
    match [each for each in folder.iterdir() if each.name.lower() not in _BESIDE_TOP]:
        case [only] if only.is_dir() and not only.is_symlink():
            return only
    return folder


def _remove_mac_metadata(folder: Path) -> None:
    """macOS adds `._NAME` for a file's attributes, which a `*.c` glob would then compile."""
    for name, status in list(entries(folder)):
        parent, _, base = f"{folder}/{name}".rpartition("/")
        if base.startswith("._") and stat.S_ISREG(status.st_mode) and os.path.isdir(parent):
            with open(folder / name, "rb") as file:
                if file.read(4) == _APPLE_DOUBLE or os.path.lexists(f"{parent}/{base[2:]}"):
                    remove(folder / name)
        elif base in _DESKTOP_FILES:
            remove(folder / name)


def _write(members: Iterator[_Member], folder: Path) -> None:
    """Links are made last, so nothing is ever written through one."""
    links: dict[str, str] = {}
    total = 0
    for count, member in enumerate(members):
        total += member.size
        if total > MAX_BYTES or count > MAX_MEMBERS:
            raise ValueError(f"it holds over {MAX_BYTES >> 30} GiB or {MAX_MEMBERS:,} files")
        path = _inside(folder, member.name)
        os.makedirs(path if member.kind == FOLDER else os.path.dirname(path), exist_ok=True)
        links.pop(path, None)  # Of two members with one name, the later wins.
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
    if is_outside(relative := posixpath.normpath(name.lstrip("/"))):
        raise ValueError(f"its member {name!r} lies outside it")
    return os.path.normpath(folder / relative)


def _members(archive: Path, stack: ExitStack) -> Iterator[_Member]:
    file = stack.enter_context(archive.open("rb"))
    magic = file.peek(4)[:4]
    if magic == _ZIP:
        zipped = stack.enter_context(zipfile.ZipFile(file))
        yield from _zip_members(zipped)
        return
    stream: IO[bytes] = file
    if magic in _ZSTD:
        decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)  # For `zstd --long`.
        stream = decompressor.stream_reader(file, read_across_frames=True)
    with tarfile.open(fileobj=stream, mode="r|" if magic in _ZSTD else "r") as tar:
        yield from _tar_members(tar)


def _zip_members(zipped: zipfile.ZipFile) -> Iterator[_Member]:
    for info in zipped.infolist():
        name, mode = _zip_name(info), info.external_attr >> 16
        if name.endswith("/") or stat.S_ISDIR(mode) or info.external_attr & _ZIP_DOS_FOLDER:
            yield _Member(name, FOLDER)
        elif stat.S_ISLNK(mode):
            yield _Member(name, LINK, target=os.fsdecode(zipped.open(info).read(4096)))
        else:
            yield _Member(name, FILE, info.file_size, mode, "", partial(zipped.open, info))


def _zip_name(info: zipfile.ZipInfo) -> str:
    """zipfile reads a name without the UTF-8 flag as code page 437, but many tools mean UTF-8."""
    name, from_unix = info.orig_filename, info.create_system == _ZIP_FROM_UNIX
    if not info.flag_bits & _ZIP_UTF8_FLAG:
        raw = _unicode_path(info.extra, name.encode("cp437"))
        try:
            name = raw.decode()
        except UnicodeDecodeError:
            name = os.fsdecode(raw) if from_unix else name
    # PowerShell and .NET write backslashes between folders.
    return name if from_unix else name.replace("\\", "/")


def _unicode_path(extra: bytes, name: bytes) -> bytes:
    """WinZip and WinRAR put the UTF-8 name in an extra field, after the other name's CRC."""
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if kind == _ZIP_UNICODE_PATH and field[:5] == struct.pack("<BI", 1, zlib.crc32(name)):
            return field[5:] or name
    return name


def _tar_members(tar: tarfile.TarFile) -> Iterator[_Member]:
    for each in tar:
        if each.isdir():
            yield _Member(each.name, FOLDER)
        elif each.issym() or each.islnk():
            yield _Member(each.name, LINK if each.issym() else _HARD_LINK, target=each.linkname)
        elif each.isfile():
            yield _Member(each.name, FILE, each.size, each.mode, "", partial(tar.extractfile, each))
