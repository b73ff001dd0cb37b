"""Reads a Ninja build directory's graph and logs, and adds entries to the logs."""

import json
import os
import re
import struct
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tasks.capture import capture

LOG, DEPS = ".ninja_log", ".ninja_deps"
_OBJECTS = (".o", ".obj", ".gch", ".pch")
_LOG_HEADER = "# ninja log v7\n"
_LOG_LINE = re.compile(r"^(\d{1,20})\t(\d{1,20})\t(\d{1,20})\t([^\t\n]+)\t([0-9a-f]+)$", re.M)
_DEPS_HEADER = b"# ninjadeps\n" + struct.pack("<i", 4)
_IS_DEPS = 0x80000000
_ARGUMENTS_AT_ONCE = 2000


class Unreadable(Exception):
    """The directory's records are missing, or of a version that rock does not know."""


class LogEntry(NamedTuple):
    start_ms: int
    end_ms: int
    mtime: int
    """When the command started. For a `restat` rule, the output's mtime if that is later."""
    output: str
    command_hash: str

    @property
    def ran(self) -> bool:
        """A reused output is logged as taking no time."""
        return bool(self.end_ms)


class Deps(NamedTuple):
    mtime: int
    """The output's, when its command ended."""
    inputs: Sequence[str]


@dataclass
class Edge:
    rule: str = ""
    inputs: list[str] = field(default_factory=list)
    order_only: list[str] = field(default_factory=list)


class NinjaDirectory:
    def __init__(self, path: Path, ninja: str) -> None:
        self.path = path
        self._ninja = ninja

    @cached_property
    def _compdb(self) -> list[dict[str, str]]:
        try:
            return list(json.loads(self._tool("compdb", "-x"), strict=False))
        except ValueError as error:
            raise Unreadable(str(error)) from None

    @cached_property
    def commands(self) -> dict[str, str]:
        """By output, with response files expanded."""
        return {each["output"]: each["command"] for each in self._compdb if each["command"]}

    @cached_property
    def rules(self) -> dict[str, str]:
        """The rule of every target, phony ones included."""
        rows = (row.rpartition(": ") for row in self._tool("targets", "all").splitlines())
        return {target: rule for target, _, rule in rows}

    @property
    def outputs(self) -> frozenset[str]:
        return frozenset(target for target, rule in self.rules.items() if rule != "phony")

    def objects_of(self, sources: Collection[str]) -> list[str]:
        """The objects that are compiled from some files, which are given by absolute path."""
        return [
            each["output"]
            for each in self._compdb
            if each["output"].endswith(_OBJECTS)
            and os.path.normpath(self.path / each["file"]) in sources
        ]

    def edges(self, outputs: Sequence[str]) -> dict[str, Edge]:
        """What the build file declares for some outputs."""
        edges: dict[str, Edge] = {}
        edge, in_inputs = Edge(), False
        for batch in in_batches(outputs):
            for line in self._tool("query", *batch).splitlines():
                if not line.startswith(" "):
                    edge = edges[line.removesuffix(":")] = Edge()
                elif not line.startswith("    "):
                    if in_inputs := line.startswith("  input: "):
                        edge.rule = line.removeprefix("  input: ")
                elif in_inputs and line.startswith("    || "):
                    edge.order_only.append(line.removeprefix("    || "))
                elif in_inputs:
                    edge.inputs.append(line[4:].removeprefix("| "))
        return edges

    def log(self) -> list[LogEntry]:
        """Each command that has succeeded, oldest first."""
        with suppress(FileNotFoundError):
            text = os.fsdecode((self.path / LOG).read_bytes())
            if text and not text.startswith(_LOG_HEADER):
                raise Unreadable(f"{LOG} is of an unknown version")
            rows = _LOG_LINE.findall(text)
            return [LogEntry(int(a), int(b), int(mtime), *rest) for a, b, mtime, *rest in rows]
        return []

    def append_to_log(self, entries: Iterable[LogEntry]) -> None:
        lines = "".join("\t".join(map(str, each)) + "\n" for each in entries)
        with (self.path / LOG).open("ab") as file:
            file.write(os.fsencode(lines if file.tell() else _LOG_HEADER + lines))

    def deps_paths(self) -> list[str]:
        """Every file that the deps log names."""
        return self._read_deps()[0]

    def deps(self) -> dict[str, Deps]:
        """The files that each output was made from, as its command reported them.

        `ninja -t deps` prints the same, but as hundreds of megabytes for a project like LLVM.
        """
        paths, records, _ = self._read_deps()
        try:
            return {
                paths[output]: Deps(
                    int.from_bytes(record[:8], "little"),
                    list(map(paths.__getitem__, memoryview(record)[8:].cast("I"))),
                )
                for output, record in records.items()
            }
        except IndexError:
            raise Unreadable(f"{DEPS} is damaged") from None

    def append_to_deps(self, entries: Mapping[str, Deps]) -> None:
        paths, _, length = self._read_deps()
        ids = {path: number for number, path in enumerate(paths)}
        records = [] if length else [_DEPS_HEADER]
        for output, (mtime, inputs) in entries.items():
            for path in sorted({output, *inputs}.difference(ids)):
                name = os.fsencode(path)
                name += b"\0" * (-len(name) % 4)
                records += (struct.pack("<I", len(name) + 4), name, struct.pack("<i", ~len(ids)))
                ids[path] = len(ids)
            head = struct.pack("<IIQ", _IS_DEPS | (12 + 4 * len(inputs)), ids[output], mtime)
            records += (head, array("I", map(ids.__getitem__, inputs)).tobytes())
        with (self.path / DEPS).open("ab") as file:
            file.truncate(length)
            file.writelines(records)

    def slowest(self, count: int = 20) -> list[tuple[Path, float]]:
        """Compile times by source, since CMake puts the checkout's path in some objects' names."""
        by_source = Counter[str]()
        with suppress(Unreadable):
            taken = {e.output: e.end_ms - e.start_ms for e in self.log() if e.ran}
            if compiled := {output for output in taken if output.endswith(_OBJECTS)}:
                for each in (each for each in self._compdb if each["output"] in compiled):
                    by_source[each["file"]] += taken[each["output"]]
        return [
            ((self.path / file).resolve(), ms / 1000) for file, ms in by_source.most_common(count)
        ]

    def _read_deps(self) -> tuple[list[str], dict[int, bytes], int]:
        """The table of paths, each output's latest record, and the length of the sound part."""
        if not (self.path / DEPS).exists():
            return [], {}, 0
        log = (self.path / DEPS).read_bytes()
        if not log.startswith(_DEPS_HEADER):
            raise Unreadable(f"{DEPS} is of an unknown version")
        paths: list[str] = []
        latest: dict[int, bytes] = {}
        position = len(_DEPS_HEADER)
        while position + 4 <= len(log):
            (head,) = struct.unpack_from("<I", log, position)
            size = head & ~_IS_DEPS
            record = log[position + 4 : position + 4 + size]
            if len(record) < max(size, 4) or size % 4:
                break  # Ninja was killed while writing, and will drop the rest as well.
            position += 4 + size
            if head == size:
                paths.append(os.fsdecode(record[:-4].rstrip(b"\0")))
            else:
                latest[int.from_bytes(record[:4], "little")] = record[4:]
        return paths, latest, position

    def _tool(self, *arguments: str) -> str:
        done = capture([self._ninja, "-t", *arguments], cwd=self.path, env={})
        if done.returncode:
            raise Unreadable(done.stderr.decode(errors="replace").strip())
        return os.fsdecode(done.stdout)


def in_batches(targets: Sequence[str]) -> list[Sequence[str]]:
    """Few enough at a time for one command line."""
    starts = range(0, len(targets), _ARGUMENTS_AT_ONCE)
    return [targets[start : start + _ARGUMENTS_AT_ONCE] for start in starts]
