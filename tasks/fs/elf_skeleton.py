"""Lets a program that loads a whole ELF file into memory, such as patchelf, edit a huge one.

The program gets a skeleton: a valid copy of the file with the middle of each large code or data
section cut out. Addresses stay as they are, and only file offsets and sizes shrink. Afterwards the
cut bytes are put back. The result is the file that the program would have written, except inside
the unused copy of the section table that it may leave behind.
"""

import os
import shutil
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from tasks.fs.digests import CHUNK, digest_bytes
from tasks.fs.elf import NOBITS, PROGBITS, NotElf, open_elf
from tasks.fs.files import remove

_TABLES_AT, _SEGMENT_FIELDS, _SECTION_FIELDS = 32, (8, 32), (24, 32)
"""In a 64-bit file: where e_phoff is, and where each kind of header has its offset and size."""
_WORD = struct.Struct("<Q")
_CUT_UNIT = 2 << 20
"""Cuts are multiples of the largest page size, so that every offset keeps its alignment."""
_MARKER_BYTES = 64


class _Cut(NamedTuple):
    """`size` bytes are left out, and the bytes before them are replaced by a marker."""

    start: int
    size: int

    @property
    def marker(self) -> bytes:
        return digest_bytes(b"rock cut %d" % self.start).encode()


@contextmanager
def edited_through_skeleton(path: str) -> Iterator[str]:
    """Yield the file to edit in place. The editor must not read code or data sections."""
    with open(path, "rb") as original:
        if not (cuts := _choose_cuts(path)):
            yield path
            return
        skeleton, rebuilt = f"{path}.skeleton", f"{path}.rebuilt"
        try:
            Path(skeleton).write_bytes(_cut(path, original, cuts))
            yield skeleton
            with open(rebuilt, "xb+") as file:
                _restore(skeleton, cuts, original, file)
                file.seek(0)
                with open(path, "wb") as target:  # In place, for the file may have hard links.
                    shutil.copyfileobj(file, target, CHUNK)
        finally:
            remove(skeleton)
            remove(rebuilt)


def _choose_cuts(path: str) -> list[_Cut]:
    spans, file_size = [], os.path.getsize(path)
    with suppress(NotElf), open_elf(path) as elf:
        if elf.is_64_bit and elf.order == "<":
            spans = [(e.offset, e.offset + e.size) for e in elf.sections if e.kind == PROGBITS]
    cuts = []
    for start, end in sorted(spans):
        size = (min(end, file_size) - start - 2 * _MARKER_BYTES) // _CUT_UNIT * _CUT_UNIT
        if size > 0:
            cuts.append(_Cut(start + _MARKER_BYTES, size))
    return cuts


def _cut(path: str, original: IO[bytes], cuts: list[_Cut]) -> bytearray:
    skeleton = bytearray()
    original.seek(0)
    for cut in cuts:
        skeleton += original.read(cut.start - _MARKER_BYTES - original.tell()) + cut.marker
        original.seek(cut.start + cut.size)
    skeleton += original.read()

    def shrunk(offset: int) -> int:
        return offset - sum(cut.size for cut in cuts if cut.start < offset)

    _move_offsets(skeleton, path, shrunk, find_table=shrunk)
    return skeleton


def _restore(path: str, cuts: list[_Cut], original: IO[bytes], file: IO[bytes]) -> None:
    skeleton = bytearray(Path(path).read_bytes())
    found = sorted((skeleton.index(cut.marker) + _MARKER_BYTES, cut) for cut in cuts)

    def grown(offset: int) -> int:
        return offset + sum(cut.size for start, cut in found if start < offset)

    _move_offsets(skeleton, path, grown, find_table=lambda offset: offset)
    done = 0
    for start, cut in found:
        file.write(skeleton[done : start - _MARKER_BYTES])
        original.seek(cut.start - _MARKER_BYTES)
        file.write(original.read(_MARKER_BYTES))
        for _ in range(cut.size // _CUT_UNIT):
            file.write(original.read(_CUT_UNIT))
        done = start
    file.write(skeleton[done:])


def _move_offsets(
    skeleton: bytearray, path: str, moved: Callable[[int], int], find_table: Callable[[int], int]
) -> None:
    """Write each offset and size of the file at `path` to `skeleton`, moved.

    `find_table` locates a header table in `skeleton`.
    """
    with open_elf(path) as elf:
        tables = (elf.segment_table, elf.section_table)
        sections = [(e.offset, None if e.kind == NOBITS else e.size) for e in elf.sections]
        spans: list[Sequence[tuple[int, int | None]]] = [elf.segments(), sections]
    struct.pack_into("<QQ", skeleton, _TABLES_AT, *(moved(each.offset) for each in tables))
    for table, entries, fields in zip(
        tables, spans, (_SEGMENT_FIELDS, _SECTION_FIELDS), strict=True
    ):
        for number, (offset, size) in enumerate(entries):
            at = find_table(table.offset) + number * table.entry_size
            _WORD.pack_into(skeleton, at + fields[0], moved(offset))
            if size is not None:
                _WORD.pack_into(skeleton, at + fields[1], moved(offset + size) - moved(offset))
