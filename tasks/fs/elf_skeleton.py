"""Lets a program that loads a whole ELF file into memory, such as patchelf, edit a huge one.

The program gets a skeleton: a valid copy of the file with the middle of each large code or data
section cut out. Addresses stay as they are, and only file offsets and sizes shrink. Afterwards the
cut bytes are put back. The result is the file that the program would have written, except inside
the unused copy of the section table that it may leave behind.
"""

import os
import shutil
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from tasks.fs.digests import CHUNK, digest_bytes
from tasks.fs.files import remove

_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_PROGBITS, _NOBITS = 1, 8
_HEADER = struct.Struct("<32xQQ8xHxxHxx")
"""e_phoff, e_shoff, e_phnum, e_shnum"""
_SEGMENT = struct.Struct("<8xQ16xQ16x")
"""p_offset, p_filesz"""
_SECTION = struct.Struct("<4xI16xQQ24x")
"""sh_type, sh_offset, sh_size"""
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
        if not (cuts := _choose_cuts(original)):
            yield path
            return
        skeleton, rebuilt = f"{path}.skeleton", f"{path}.rebuilt"
        try:
            Path(skeleton).write_bytes(_cut(original, cuts))
            yield skeleton
            with open(rebuilt, "xb+") as file:
                _restore(bytearray(Path(skeleton).read_bytes()), cuts, original, file)
                file.seek(0)
                with open(path, "wb") as target:  # In place, for the file may have hard links.
                    shutil.copyfileobj(file, target, CHUNK)
        finally:
            remove(skeleton)
            remove(rebuilt)


def _choose_cuts(file: IO[bytes]) -> list[_Cut]:
    header, file_size = file.read(_HEADER.size), os.fstat(file.fileno()).st_size
    if not header.startswith(_ELF64_LITTLE_ENDIAN) or file_size < _CUT_UNIT:
        return []
    segments_at, sections_at, segment_count, section_count = _HEADER.unpack(header)
    file.seek(sections_at)
    table = file.read(section_count * _SECTION.size)
    if not table or len(table) != section_count * _SECTION.size:
        return []
    sections = [each for each in _SECTION.iter_unpack(table) if each[0] != _NOBITS]
    spans = [(at, at + size) for kind, at, size in sections if kind == _PROGBITS]
    tables_end = max(sections_at + len(table), segments_at + segment_count * _SEGMENT.size)
    # Data that was appended to the file belongs to no section.
    spans.append((max([tables_end, *(at + size for _, at, size in sections)]), file_size))
    cuts = []
    for start, end in sorted(spans):
        size = (min(end, file_size) - start - 2 * _MARKER_BYTES) // _CUT_UNIT * _CUT_UNIT
        if size > 0:
            cuts.append(_Cut(start + _MARKER_BYTES, size))
    return cuts


def _cut(original: IO[bytes], cuts: list[_Cut]) -> bytearray:
    skeleton = bytearray()
    original.seek(0)
    for cut in cuts:
        skeleton += original.read(cut.start - _MARKER_BYTES - original.tell()) + cut.marker
        original.seek(cut.start + cut.size)
    skeleton += original.read()

    def shrunk(offset: int) -> int:
        return offset - sum(cut.size for cut in cuts if cut.start < offset)

    _move_offsets(skeleton, shrunk, find_table=shrunk)
    return skeleton


def _restore(skeleton: bytearray, cuts: list[_Cut], original: IO[bytes], file: IO[bytes]) -> None:
    found = sorted((skeleton.index(cut.marker) + _MARKER_BYTES, cut) for cut in cuts)

    def grown(offset: int) -> int:
        return offset + sum(cut.size for start, cut in found if start < offset)

    _move_offsets(skeleton, grown, find_table=lambda offset: offset)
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
    skeleton: bytearray, moved: Callable[[int], int], find_table: Callable[[int], int]
) -> None:
    """Rewrite each file offset and size. `find_table` locates a header table in `skeleton`."""

    def move_span(offset_field: int, size_field: int, offset: int, size: int) -> None:
        _WORD.pack_into(skeleton, offset_field, moved(offset))
        _WORD.pack_into(skeleton, size_field, moved(offset + size) - moved(offset))

    segments_at, sections_at, segment_count, section_count = _HEADER.unpack_from(skeleton)
    struct.pack_into("<QQ", skeleton, 32, moved(segments_at), moved(sections_at))
    for number in range(segment_count):
        at = find_table(segments_at) + number * _SEGMENT.size
        move_span(at + 8, at + 32, *_SEGMENT.unpack_from(skeleton, at))
    for number in range(section_count):
        at = find_table(sections_at) + number * _SECTION.size
        kind, offset, size = _SECTION.unpack_from(skeleton, at)
        if kind == _NOBITS:
            _WORD.pack_into(skeleton, at + 24, moved(offset))
        else:
            move_span(at + 24, at + 32, offset, size)
