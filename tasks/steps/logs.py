"""Reading a log: how far the inner build is, and the part that explains a failure."""

import os
import re
from collections import deque
from itertools import islice
from pathlib import Path

_ERROR = re.compile(
    rb"\berror\b ?(\w+)?:|\bERROR:|^CMake Error|undefined reference to|No rule to make target"
    rb"|command not found|: not found$",
    re.IGNORECASE,
)
_NOISE = re.compile(rb"^(\[rock\] |\[\d+/\d+\] |ninja: (warning: )?Jobserver|ninja: build stopped)")
_OUT_OF_MEMORY = re.compile(
    rb"Killed signal terminated program|unable to execute command: Killed|^Killed$|Error 137$"
    rb"|terminated with signal 9|virtual memory exhausted|out of memory allocating"
    rb"|LLVM ERROR: out of memory|FAILED: \[code=137\]|\] Killed$",
    re.MULTILINE,
)
_PROGRESS = re.compile(rb"^\[(\d+)/(\d+)\] (.*)$", re.MULTILINE)
_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_LINES = 12
_LINE_BYTES = 1 << 16


def printable(output: bytes) -> str:
    """Decode output, and remove escape sequences and control characters."""
    text = _ESCAPES.sub("", output.decode(errors="replace")).replace("\r\n", "\n")
    return "".join(each if each.isprintable() or each in "\n\t" else "\ufffd" for each in text)


def first_error(log: Path, offset: int = 0) -> str:
    """The first error past `offset` with what follows it, or else the last lines."""
    with log.open("rb") as file:
        file.seek(offset)
        lines = (each for each in iter(lambda: file.readline(_LINE_BYTES), b""))
        lines = (each for each in lines if not _NOISE.match(each))
        shown: deque[bytes] = deque(maxlen=_LINES)
        for line in lines:
            if _ERROR.search(line):
                shown = deque([line, *islice(lines, _LINES - 1)])
                break
            shown.append(line)
    return "\n".join(printable(line[:400]).rstrip() for line in shown).strip("\n")


def ran_out_of_memory(log: Path, offset: int) -> bool:
    with log.open("rb") as file:
        file.seek(offset)
        return any(map(_OUT_OF_MEMORY.search, iter(lambda: file.readline(_LINE_BYTES), b"")))


def progress(log: Path, offset: int) -> tuple[str, int, int]:
    """Ninja's last status line past `offset`, or else the last line of any kind."""
    with log.open("rb") as file:
        file.seek(max(offset, file.seek(0, os.SEEK_END) - 4096))
        tail = file.read()
    if found := _PROGRESS.findall(tail):
        done, total, text = found[-1]
        return printable(text[:200]), int(done), int(total)
    return printable(tail.rstrip().rpartition(b"\n")[2][:200]), 0, 0
