"""Finds the part of a test's output that explains its failure."""

import mmap
import re
from pathlib import Path

from tasks.steps.logs import printable

_TAIL_BYTES = 4000
_TAIL_LINES = 30
_MAX_BYTES = 24_000

# The start and the end of each kind of report. The first kind that occurs is the one shown.
_CRASHES = (
    (rb"(?:ERROR|WARNING): \w+Sanitizer", rb"^SUMMARY: .*"),
    (rb":\d+:\d+: runtime error: ", rb"^SUMMARY: .*|\n(?! +#\d|SUMMARY: |.*: note: )"),
)
_ASSERTIONS = (
    (rb": Failure\r?\n", rb"\n(?=\[  FAILED  \]|\[ RUN      \]|.*: Failure$)"),
    (rb"= (?:FAILURES|ERRORS) =+\r?\n", rb"\n(?=_{3,} .* _{3,}$|={3,} )"),
)
# A sanitizer's own record of a line has the path of the copy that was compiled.
_SOURCE_COPY = re.compile(rb"/\.rock/v1/units/[^/]+/[^/]+/workspace/(?=\S+:\d)")


def output_tail(output: bytes) -> str:
    return printable(output[-_TAIL_BYTES:]).strip("\n")


def first_failure(output: bytes | mmap.mmap, offset: int = 0, crashed: bool = False) -> str:
    """The first report of a sanitizer, gtest or pytest after `offset`, or else the last lines.

    `crashed` leaves out failed assertions, which belong to the cases before a crash.
    """
    for start, end in _CRASHES if crashed else (_CRASHES[0], *_ASSERTIONS, _CRASHES[1]):
        if found := re.compile(start).search(output, offset):
            first = max(offset, output.rfind(b"\n", offset, found.start()) + 1)
            report = output[first : first + _MAX_BYTES]
            last = re.compile(end, re.MULTILINE).search(report, found.end() - first)
            report = _SOURCE_COPY.sub(b"/", report[: last.end() if last else None])
            return printable(report).strip("\n")
    tail = output_tail(output[max(offset, len(output) - _TAIL_BYTES) :])
    return "\n".join(tail.split("\n")[-_TAIL_LINES:])


def first_failure_in(log: Path, offset: int, crashed: bool = False) -> str:
    with log.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as output:
        return first_failure(output, max(offset, len(output) - (64 << 20)), crashed)


def clipped(report: str) -> str:
    """For the report of one case, which a runner has already cut out. Drops the middle."""
    half = _MAX_BYTES // 2
    text = report if len(report) <= _MAX_BYTES else f"{report[:half]}\n...\n{report[-half:]}"
    return printable(text.encode(errors="replace")).strip("\n")
