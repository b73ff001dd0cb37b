"""What a Ninja build directory knows: its commands, what its compilers read, how long they took."""

import json
import os
import re
import struct
import subprocess
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

LOG, DEPS = ".ninja_log", ".ninja_deps"
_OBJECTS = (".o", ".obj", ".gch", ".pch")
_NUMBER = re.compile("[0-9]{1,20}")
_DEPS_HEADER = b"# ninjadeps\n" + struct.pack("<i", 4)


class Unreadable(Exception):
    """The directory's records are missing, or of a version that rock does not know."""


@dataclass(frozen=True)
class Edge:
    output: str
    source: str
    command: str

    @property
    def compiles(self) -> bool:
        return self.output.endswith(_OBJECTS) and " -MF " in self.command


class NinjaDirectory:
    def __init__(self, path: Path, ninja: str) -> None:
        self.path = path
        self._ninja = ninja

    @cached_property
    def edges(self) -> list[Edge]:
        try:
            listed = json.loads(os.fsdecode(self._tool("compdb", "-x")), strict=False)
        except ValueError as error:
            raise Unreadable(str(error)) from None
        return [Edge(e["output"], e["file"], e["command"]) for e in listed if e["command"]]

    @cached_property
    def outputs(self) -> set[str]:
        rows = os.fsdecode(self._tool("targets", "all")).splitlines()
        return {path for path, _, rule in (row.rpartition(": ") for row in rows) if rule != "phony"}

    @cached_property
    def dependencies(self) -> dict[str, list[str]]:
        """The files that each object was compiled from, as the compiler named them.

        `ninja -t deps` prints the same, but as hundreds of megabytes for a project like LLVM.
        """
        if not (self.path / DEPS).exists():
            return {}
        log = (self.path / DEPS).read_bytes()
        if not log.startswith(_DEPS_HEADER):
            raise Unreadable(f"{DEPS} is of an unknown version")
        paths: list[str] = []
        latest: dict[int, bytes] = {}
        position = len(_DEPS_HEADER)
        while position + 4 <= len(log):
            (head,) = struct.unpack_from("<I", log, position)
            size = head & 0x7FFFFFFF
            record = log[position + 4 : position + 4 + size]
            position += 4 + size
            if len(record) < max(size, 4) or size % 4:
                break  # Ninja was killed while writing, and will drop the rest as well.
            if head == size:
                paths.append(os.fsdecode(record[:-4].rstrip(b"\0")))
            else:
                latest[int.from_bytes(record[:4], "little")] = record[12:]
        try:
            return {
                paths[output]: [paths[each] for each in memoryview(inputs).cast("I")]
                for output, inputs in latest.items()
            }
        except IndexError:
            raise Unreadable(f"{DEPS} is damaged") from None

    def log_lines(self) -> list[list[str]]:
        """The header, then start, end, mtime, output and command hash of each finished edge."""
        if not (self.path / LOG).exists():
            return []
        return [
            line.split("\t") for line in os.fsdecode((self.path / LOG).read_bytes()).split("\n")
        ]

    def milliseconds(self, since_ns: int) -> dict[str, int]:
        """What each object took, of those compiled since a time."""
        rows = (
            row
            for row in self.log_lines()
            if len(row) == 5 and all(map(_NUMBER.fullmatch, row[:3]))
        )
        return {
            output: int(end) - int(start)
            for start, end, mtime, output, _ in rows
            if int(mtime) >= since_ns and output.endswith(_OBJECTS)
        }

    def slowest(self, since_ns: int, count: int = 20) -> list[tuple[Path, float]]:
        """By source, since CMake puts the checkout's path into the names of some objects."""
        by_object, by_source = self.milliseconds(since_ns), Counter[str]()
        with suppress(Unreadable):
            for edge in self.edges if by_object else ():
                if edge.output in by_object:
                    by_source[edge.source] += by_object[edge.output]
        return [
            ((self.path / file).resolve(), ms / 1000) for file, ms in by_source.most_common(count)
        ]

    def _tool(self, *arguments: str) -> bytes:
        command = [self._ninja, "-t", *arguments]
        done = subprocess.run(command, cwd=self.path, env={}, capture_output=True, check=False)
        if done.returncode:
            raise Unreadable(done.stderr.decode(errors="replace").strip())
        return done.stdout
