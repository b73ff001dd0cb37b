"""One component as an archive in TheRock's layout. The same files give the same bytes."""

import io
import lzma
import os
import tarfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tasks.cache.archive import compressing, copy_into
from tasks.fs import state_file
from tasks.fs.checksums import sha256_of
from tasks.fs.digests import digest_value
from tasks.fs.files import remove
from tasks.fs.manifests import FILE, FOLDER, LINK, Entry
from tasks.pack.components import Parcel, name_field
from tasks.steps.step import StepFailed, Stopped

LISTING = "artifact_manifest.txt"
XZ_LEVEL = 6
_TYPES = {FILE: tarfile.REGTYPE, FOLDER: tarfile.DIRTYPE, LINK: tarfile.SYMTYPE}


@dataclass(frozen=True)
class Tarball:
    parcel: Parcel
    component: str
    base: str
    paths: Sequence[str]
    compression: str

    @property
    def name(self) -> str:
        target = name_field(self.parcel.unit.target or "generic")
        return f"{self.parcel.name}_{self.component}_{target}.tar.{self.compression}"

    def publish(self, folder: Path, memory: Path, replace: bool, stop: threading.Event) -> str:
        """Gives the SHA-256. An archive that `memory` knows to be this one is not made again."""
        file, paths = folder / self.name, self.parcel.with_folders(self.paths)
        recipe = digest_value([self.base, paths, [self.parcel.manifest[each] for each in paths]])
        note = memory / digest_value(str(file))
        present = sha256_of(file) if file.exists() else None
        checksum = present or ""
        if state_file.load(note) != (recipe, present):
            partial = folder / f".{self.name}.{os.urandom(6).hex()}.part"
            try:
                with partial.open("wb") as stream:
                    self._write(stream, paths, stop)
                checksum = sha256_of(partial)
                _settle(partial, file, checksum, replace)
            finally:
                remove(partial)
            state_file.save(note, (recipe, checksum))
        state_file.write_atomically(f"{file}.sha256sum", f"{checksum}\n".encode())
        return checksum

    def _write(self, stream: IO[bytes], paths: list[str], stop: threading.Event) -> None:
        """`tarfile` makes the headers. Its own writer keeps each in memory, and copies slowly."""
        manifest, listing = self.parcel.manifest, f"{self.base}\n".encode()
        first_name: dict[str, str] = {}
        with self._compressor(stream) as packed:
            packed.write(_header(LISTING, Entry(FILE, 0o644, size=len(listing))))
            packed.write(listing + _padding(len(listing)))
            for path in paths:
                if stop.is_set():
                    raise Stopped
                entry, name = manifest[path], f"{self.base}/{path}"
                first = first_name.setdefault(entry.twin or path, name)
                packed.write(_header(name, entry, first if first != name else ""))
                if entry.kind == FILE and first == name:
                    copy_into(packed, self.parcel.place(path), entry.size)
                    packed.write(_padding(entry.size))
            packed.write(bytes(2 * tarfile.BLOCKSIZE))

    def _compressor(self, stream: IO[bytes]) -> IO[bytes] | io.BufferedIOBase:
        if self.compression == "xz":
            return lzma.LZMAFile(stream, "wb", preset=XZ_LEVEL)
        return compressing(stream, sum(self.parcel.manifest[each].size for each in self.paths))


def _header(name: str, entry: Entry, twin: str = "") -> bytes:
    member = tarfile.TarInfo(name)
    member.type = tarfile.LNKTYPE if twin else _TYPES[entry.kind]
    member.mode = 0o777 if entry.kind == LINK else entry.mode
    member.size = 0 if twin else entry.size
    member.linkname = entry.value if entry.kind == LINK else twin
    return member.tobuf(tarfile.GNU_FORMAT, "utf-8")


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def _settle(partial: Path, file: Path, checksum: str, replace: bool) -> None:
    """A link cannot overwrite, so of two jobs that share a folder only one gets the name."""
    if not replace:
        with suppress(OSError):
            os.link(partial, file)
        if file.exists() and sha256_of(file) != checksum:
            raise StepFailed(
                f"{file} exists, with different contents",
                "pack into another folder, or replace it with --force",
            )
    partial.replace(file)
