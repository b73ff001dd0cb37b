"""Checks of an installed tree: each library loads and each program can start, from the prefix."""

import configparser
import os
import posixpath
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property

from tasks.build.leaks import SYSTEM_LIBRARIES, library_name
from tasks.fs.elf import Dynamic, read_dynamic
from tasks.fs.manifests import FILE
from tasks.test.cases import Case, CaseResult
from tasks.test.runners.gtest import programs
from tasks.test.test_env import Ending, Runner
from topology.graph.inputs import is_outside

_OF_EVERY_HOST = ("ld-linux*", "ld64.so*", "libmvec.so*", "lib[alt]san.so*", "libubsan.so*")
_LOAD = """\
import ctypes, sys
try:
    ctypes.CDLL(sys.argv[1])
except OSError as error:
    sys.exit(error)"""
_RESOLVED = re.compile(r"(?m)^\t(\S+) => (?:not found|(.*) \(0x\w+\))$")
_UNDEFINED = re.compile(r"(?m)^undefined symbol: ([^\s,]+)")
_PYTHONS = ("Py", "_Py")


class Install(Runner):
    def cases(self) -> list[Case]:
        files = (path for path, entry in self.venue.place.own.items() if entry.kind == FILE)
        checked = {path for path in files if self._dynamic(path) or self._interpreter(path)}
        return list(map(Case, sorted(checked | self._started)))

    def batches(self, names: list[str]) -> list[list[str]]:
        return [[name] for name in names]

    def run(self, names: list[str]) -> list[CaseResult]:
        (path,), began = names, time.monotonic()
        missing: list[str] = []
        self._output = ""
        if dynamic := self._dynamic(path):
            faults = [*_run_path_faults(path, dynamic), *self._link_faults(path, dynamic, missing)]
        else:
            faults = list(self._interpreter_faults(path))
        if not faults and path in self._started:
            faults += self._start_faults(path)
        took = round(time.monotonic() - began, 3)
        if not faults:
            return [CaseResult(path, "passed", took)]
        return [CaseResult(path, "failed", took, "; ".join(faults), self._output, tuple(missing))]

    def _dynamic(self, path: str) -> Dynamic | None:
        return read_dynamic(self.venue.tree / path)

    def _interpreter(self, path: str) -> list[str]:
        if posixpath.dirname(path) != "bin" or not os.access(self.venue.tree / path, os.X_OK):
            return []
        with (self.venue.tree / path).open("rb") as file:
            line = os.fsdecode(file.readline(256))
        return re.findall(r"[^ \t\n]+", line[2:]) if line.startswith("#!") else []

    @cached_property
    def _started(self) -> set[str]:
        """Python's console scripts, and `programs`. Another script might not know `--help`."""
        own, found = self.venue.place.own, set(programs(self.venue))
        for path in (each for each in own if each.endswith("-info/entry_points.txt")):
            points = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
            points.optionxform = str  # type: ignore[assignment,method-assign]
            with suppress(configparser.Error, UnicodeError):
                points.read(self.venue.tree / path, "utf-8")
                found |= {f"bin/{name}" for name in points.options("console_scripts")} & own.keys()
        return found

    def _run(self, path: str, *arguments: str, **variables: str) -> Ending:
        return self.venue.run(arguments, self.venue.directory(), variables, lambda: path)

    def _link_faults(self, path: str, dynamic: Dynamic, missing: list[str]) -> Iterator[str]:
        venue, place = self.venue, str(self.venue.tree / path)
        ending = self._run(path, "ldd", "-r", place) if dynamic.needed else Ending(0, "")
        with venue.commands.log.open("rb") as log:
            log.seek(venue.commands.offset)
            said = os.fsdecode(log.read()) if dynamic.needed else ""
        resolved = dict(_RESOLVED.findall(said))
        faults = list(self._library_faults(dynamic, resolved, missing))
        # The Python that imports an extension brings these.
        undefined = sorted(set(_UNDEFINED.findall(said)))
        unresolved = [each for each in undefined if not each.startswith(_PYTHONS)]
        if faults:
            yield from faults
        elif unresolved:
            more = f" and {len(unresolved) - 3} more" if unresolved[3:] else ""
            yield f"nothing defines its symbols {', '.join(unresolved[:3])}{more}"
        elif ending.status != 0 or "not found (required by" in said:
            self._output = venue.output()
            yield "the loader refuses it"
        elif not undefined and re.search(r"\.so(\.\d+)*$", path):
            command = (sys.executable, "-IS", "-c", _LOAD, place)
            ending = self._run(path, *command, ASAN_OPTIONS="verify_asan_link_order=0")
            if ending.status != 0:
                self._output = venue.output()
                yield f"loading it {ending.words}"

    def _library_faults(
        self, dynamic: Dynamic, resolved: dict[str, str], missing: list[str]
    ) -> Iterator[str]:
        suite, prefix = self.venue.suite, os.path.realpath(self.venue.tree)
        for library, where in resolved.items():
            from_host = not os.path.realpath(where or "/").startswith(f"{prefix}/")
            if _among(suite.forbidden_libraries, library):
                yield f"it loads {library}, which is forbidden"
            elif not where:
                missing.append(library)
                yield f"it needs {library}, which is not found"
            elif from_host and library in dynamic.needed and not self._may_take(library):
                missing.append(library)
                yield f"it needs {library}, which only the host has ({where})"

    def _may_take(self, library: str) -> bool:
        allowed = (*_OF_EVERY_HOST, *self.venue.suite.allowed_libraries)
        return library_name(library) in SYSTEM_LIBRARIES or _among(allowed, library)

    def _interpreter_faults(self, path: str) -> Iterator[str]:
        words = self._interpreter(path)
        if words and words[0].endswith("/env"):
            words = [each for each in words[1:] if each[0] != "-" and "=" not in each]
        if words and not shutil.which(words[0], path=self.venue.environment["PATH"]):
            yield f"its interpreter {words[0]!r} is not found"

    def _start_faults(self, path: str) -> Iterator[str]:
        """A program that answers with its usage and an error has started."""
        ending = self._run(path, str(self.venue.tree / path), "--help")
        output = self.venue.output()
        if ending.status not in range(126) or (ending.status and "Traceback (" in output):
            self._output = output
            yield f"asked for --help, it {ending.words}"


def _among(patterns: tuple[str, ...], library: str) -> bool:
    """`libz` stands for `libz.so.1`."""
    spellings = (library, library.partition(".so")[0], library_name(library))
    return any(fnmatchcase(each, pattern) for pattern in patterns for each in spellings)


def _run_path_faults(path: str, dynamic: Dynamic) -> Iterator[str]:
    for entry in dynamic.run_path:
        origin, _, rest = entry.replace("${ORIGIN}", "$ORIGIN").partition("/")
        inside = posixpath.normpath(posixpath.join(posixpath.dirname(path), rest.lstrip("/")))
        if origin != "$ORIGIN" or is_outside(inside):
            yield f"its RPATH holds {entry}, which is outside the tree"
