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
from tasks.pack.components import PackageContents, name_field
from tasks.steps.step import StepFailed, Stopped

MANIFEST_NAME = "artifact_manifest.txt"
XZ_LEVEL = 6
_TYPES = {FILE: tarfile.REGTYPE, FOLDER: tarfile.DIRTYPE, LINK: tarfile.SYMTYPE}


@dataclass(frozen=True)
class Tarball:
    package: PackageContents
    component: str
    base: str
    paths: Sequence[str]
    compression: str

    @property
    def name(self) -> str:
        target = name_field(self.package.unit.target or "generic")
        return f"{self.package.name}_{self.component}_{target}.tar.{self.compression}"

    def publish(self, folder: Path, records: Path, replace: bool, stop: threading.Event) -> str:
        """Write the archive, unless `records` shows it is up to date. Returns its SHA-256."""
        file, paths = folder / self.name, self.package.with_folders(self.paths)
        inputs = digest_value([self.base, paths, [self.package.manifest[each] for each in paths]])
        record = records / digest_value(str(file))
        present = sha256_of(file) if file.exists() else None
        checksum = present or ""
        if state_file.load(record) != (inputs, present):
            partial = folder / f".{self.name}.{os.urandom(6).hex()}.part"
            try:
                with partial.open("wb") as stream:
                    self._write(stream, paths, stop)
                checksum = sha256_of(partial)
                _publish(partial, file, checksum, replace)
            finally:
                remove(partial)
            state_file.save(record, (inputs, checksum))
        state_file.write_atomically(f"{file}.sha256sum", f"{checksum}\n".encode())
        return checksum

    def _write(self, stream: IO[bytes], paths: list[str], stop: threading.Event) -> None:
        """`tarfile` makes the headers. Its own writer keeps each in memory, and copies slowly."""
        manifest, listing = self.package.manifest, f"{self.base}\n".encode()
        first_name: dict[str, str] = {}
        with self._compressor(stream) as packed:
            packed.write(_header(MANIFEST_NAME, Entry(FILE, 0o644, size=len(listing))))
            packed.write(listing + _padding(len(listing)))
            for path in paths:
                if stop.is_set():
                    raise Stopped
                entry, name = manifest[path], f"{self.base}/{path}"
                first = first_name.setdefault(entry.twin or path, name)
                packed.write(_header(name, entry, first if first != name else ""))
                if entry.kind == FILE and first == name:
                    copy_into(packed, self.package.file(path), entry.size)
                    packed.write(_padding(entry.size))
            packed.write(bytes(2 * tarfile.BLOCKSIZE))

    def _compressor(self, stream: IO[bytes]) -> IO[bytes] | io.BufferedIOBase:
        if self.compression == "xz":
            return lzma.LZMAFile(stream, "wb", preset=XZ_LEVEL)
        return compressing(stream, sum(self.package.manifest[each].size for each in self.paths))


def _header(name: str, entry: Entry, twin: str = "") -> bytes:
    member = tarfile.TarInfo(name)
    member.type = tarfile.LNKTYPE if twin else _TYPES[entry.kind]
    member.mode = 0o777 if entry.kind == LINK else entry.mode
    member.size = 0 if twin else entry.size
    member.linkname = entry.value if entry.kind == LINK else twin
    return member.tobuf(tarfile.GNU_FORMAT, "utf-8")


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def _publish(partial: Path, file: Path, checksum: str, replace: bool) -> None:
    """A hard link cannot overwrite, so if two jobs share a folder only one creates the file."""
    if not replace:
        with suppress(OSError):
            os.link(partial, file)
        if file.exists() and sha256_of(file) != checksum:
            raise StepFailed(
                f"{file} exists, with different contents",
                "pack into another folder, or replace it with --force",
            )
    partial.replace(file)
