"""A manifest says exactly what a tree of files is. Its digest names the tree."""

import json
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tasks.fs import batches
from tasks.fs.digests import canonical, digest_bytes
from tasks.fs.files import entries
from topology.errors import RockError

FILE, LINK, FOLDER = "file", "link", "folder"


class Entry(NamedTuple):
    kind: str
    mode: int = 0
    value: str = ""
    """A file's digest, or a link's text."""
    size: int = 0
    twin: str = ""
    """The first path of the tree that this file is a hard link of."""


Manifest = dict[str, Entry]
_TYPES = (str, int, str, int, str)


def source_mode(mode: int) -> int:
    """As in git, a source file is executable or not, so that a umask changes no key."""
    return 0o755 if mode & 0o100 else 0o644


def scan(root: Path, known: Mapping[str, str] = {}) -> Manifest:
    """The files whose digests are `known` are not read."""
    manifest = list_files(root)
    sizes = {path: size for path, size in content_sizes(manifest).items() if path not in known}
    return with_digests(manifest, {**known, **dict(read_files(root, sizes))})


def list_files(root: Path) -> Manifest:
    """A folder's manifest, without the digests."""
    manifest: Manifest = {}
    first_name: dict[int, str] = {}
    for path, status in sorted(entries(root)):
        mode = status.st_mode & 0o777
        if stat.S_ISDIR(status.st_mode):
            manifest[path] = Entry(FOLDER, mode)
        elif stat.S_ISLNK(status.st_mode):
            manifest[path] = Entry(LINK, value=os.readlink(f"{root}/{path}"))
        elif not stat.S_ISREG(status.st_mode):
            raise RockError(f"{path} is a device, socket or pipe", "a tree cannot hold one")
        else:
            first = first_name.setdefault(status.st_ino, path) if status.st_nlink > 1 else path
            manifest[path] = Entry(FILE, mode, "", status.st_size, "" if first == path else first)
    return manifest


def with_digests(manifest: Manifest, digests: Mapping[str, str]) -> Manifest:
    return {
        path: Entry(kind, mode, digests[twin or path] if kind == FILE else value, size, twin)
        for path, (kind, mode, value, size, twin) in manifest.items()
    }


def content_sizes(manifest: Manifest) -> dict[str, int]:
    """The size of each file that is not a hard link of another, sorted by path."""
    files = (
        (p, entry.size) for p, entry in manifest.items() if entry.kind == FILE and not entry.twin
    )
    return dict(sorted(files))


def read_files(
    root: Path,
    sizes: Mapping[str, int],
    convert: Callable[[bytearray], bytes] = lambda _: b"",
    write: Callable[[bytes], object] = len,
) -> Iterator[tuple[str, str]]:
    """Yield each file's digest. Each batch of bytes is also converted, then written in order."""

    def read(batch: batches.Batch) -> tuple[batches.Hashed, bytes]:
        content = batches.read_batch(batch, f"{root}/".__add__)
        return batches.hash_batch(batch, content), convert(content)

    digests = batches.Digests(sizes)
    for hashed, converted in batches.parallel_map(read, batches.split(sizes)):
        write(converted)
        yield from digests.add(hashed)


def encode(manifest: Manifest) -> bytes:
    return canonical(manifest)


def tree_digest(manifest: Manifest) -> str:
    return digest_bytes(encode(manifest))


def decode(encoded: bytes) -> Manifest:
    """Raises `ValueError` unless writing the tree out would stay inside its folder."""
    manifest: Manifest = {}
    for path, fields in json.loads(encoded).items():
        manifest[path] = Entry(*fields)
    for path, entry in manifest.items():
        if tuple(map(type, entry)) != _TYPES or entry.size < 0 or "\0" in entry.value:
            raise ValueError(f"{path!r} has fields that make no sense")
        parent, _, name = path.rpartition("/")
        if name in ("", ".", "..") or path.startswith("/") or "\0" in path:
            raise ValueError(f"{path!r} is not a relative path")
        if parent and (parent not in manifest or manifest[parent].kind != FOLDER):
            raise ValueError(f"{path!r} is not in a folder of the tree")
        if entry.kind not in (FILE, LINK, FOLDER) or entry.mode & ~0o777:
            raise ValueError(f"{path!r} is of no known kind")
        if entry.kind == LINK and not entry.value:
            raise ValueError(f"{path!r} is a link to nothing")
        if entry.twin and manifest.get(entry.twin) != entry._replace(kind=FILE, twin=""):
            raise ValueError(f"{path!r} is a hard link of nothing in the tree")
    return manifest


def parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def total_size(manifest: Manifest) -> int:
    return sum(entry.size for entry in manifest.values() if not entry.twin)


def as_tuples(manifest: Manifest) -> dict[str, tuple[object, ...]]:
    return {path: tuple(entry) for path, entry in manifest.items()}


def from_tuples(stored: dict[str, tuple[object, ...]]) -> Manifest:
    return {path: Entry._make(fields) for path, fields in stored.items()}
