"""Asks Ninja about a build directory's graph, and tells it to run commands again."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path

from tasks.capture import capture
from tasks.fs import state_file
from tasks.fs.files import remove

MANIFEST, LOG, DEPS = "build.ninja", ".ninja_log", ".ninja_deps"
_RESTAT = ("CUSTOM_COMMAND", "SHSYM", "phony")
"""How CMake and Meson name the rules that may leave an output as it is."""
_OBJECTS = (".o", ".obj", ".gch", ".pch")
_LOG_HEADER = b"# ninja log v7\n"
_NODE = re.compile(r'(?m)^"(\w+)" \[label="(.*)"\]$')
_ARROW = re.compile(r'(?m)^"(\w+)" -> "(\w+)"')
_ARGUMENTS_AT_ONCE = 2000


class Unreadable(Exception):
    """Ninja cannot load the directory's graph."""


class NinjaDirectory:
    def __init__(self, path: Path, ninja: str) -> None:
        self.path = path
        self._ninja = ninja

    @cached_property
    def rules(self) -> dict[str, str]:
        """The rule of every target, phony ones included."""
        rows = (row.rpartition(": ") for row in self._tool("targets", "all").splitlines())
        return {target: rule for target, _, rule in rows}

    @property
    def outputs(self) -> frozenset[str]:
        return frozenset(target for target, rule in self.rules.items() if rule != "phony")

    @cached_property
    def database(self) -> list[dict[str, str]]:
        """The command, the first input and the first output of each edge that has an input."""
        return list(json.loads(self._tool("compdb"), strict=False))

    def commands(self, goals: Sequence[str]) -> list[str]:
        """The command lines that a clean build of some goals runs."""
        return self._tool("commands", *goals).splitlines()

    def objects_of(self, sources: Collection[str]) -> list[str]:
        """The objects that are compiled from some files, which are given by absolute path."""
        return [
            each["output"]
            for each in self.database
            if each["output"].endswith(_OBJECTS)
            and os.path.normpath(self.path / each["file"]) in sources
        ]

    def inputs_of(self, outputs: Sequence[str]) -> set[str]:
        """What the build file declares for some outputs, of every kind."""
        inputs, in_inputs = set(), False
        for start in range(0, len(outputs), _ARGUMENTS_AT_ONCE):
            batch = outputs[start : start + _ARGUMENTS_AT_ONCE]
            for line in self._tool("query", *batch).splitlines():
                if not line.startswith("    "):
                    in_inputs = line.startswith("  input: ")
                elif in_inputs:
                    inputs.add(line[4:].removeprefix("|| ").removeprefix("| "))
        return inputs

    def graph(self, goals: Sequence[str]) -> tuple[dict[str, str], dict[str, list[str]]]:
        """The path of each node that is a file, and the nodes that come right after each node."""
        text, following = self._tool("graph", *goals), dict[str, list[str]]()
        for first, second in _ARROW.findall(text):
            following.setdefault(first, []).append(second)
        return dict(_NODE.findall(text)), following

    def mark_dirty(self, outputs: Iterable[str]) -> None:
        """Log another command for each. Removing them instead would defeat `restat`."""
        lines = os.fsencode("".join(f"0\t0\t0\t{each}\t0\n" for each in outputs))
        if lines:
            with (self.path / LOG).open("ab") as file:
                file.write(b"\n" + lines if file.tell() else _LOG_HEADER + lines)

    def forget_logs(self) -> None:
        for name in (LOG, DEPS):
            remove(self.path / name)

    def restats(self, version: str) -> Callable[[str], bool]:
        """Tells whether Ninja lets a path of the unit's folder be older than its inputs.

        `version` names the build file, so that Ninja is asked once for each.
        """

        @cache
        def others() -> frozenset[str]:
            known, outputs = state_file.load(file := self.path.with_name("rules")) or ("", ())
            if known != version:
                outputs = [
                    each for each, rule in self.rules.items() if not rule.startswith(_RESTAT)
                ]
                state_file.save(file, (version, outputs))
            return frozenset(outputs)

        def restats(path: str) -> bool:
            file = f"{self.path.parent}/{path}"
            return others().isdisjoint((file, os.path.relpath(file, self.path)))

        return restats

    @contextmanager
    def dated_now(self) -> Iterator[None]:
        """rock decides when to configure, so Ninja must find its build file current."""
        date = (file := self.path / MANIFEST).stat().st_mtime_ns
        os.utime(file)
        try:
            yield
        finally:
            with suppress(OSError):
                os.utime(file, ns=(date, date))

    def _tool(self, *arguments: str) -> str:
        done = capture([self._ninja, "-t", *arguments], cwd=self.path, env={}, timeout=None)
        if done.returncode:
            raise Unreadable(done.stderr.decode(errors="replace").strip())
        return os.fsdecode(done.stdout)
