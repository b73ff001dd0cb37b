"""Checks of an installed tree: each library loads and each program can start, from the prefix."""

import configparser
import os
import posixpath
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path

from tasks.build.host_copies import SYSTEM_LIBRARIES, library_name
from tasks.fs.elf import Dynamic, open_elf, read_dynamic
from tasks.fs.manifests import FILE
from tasks.test.cases import Case, CaseResult
from tasks.test.runners.base import Runner
from tasks.test.test_env import CommandResult
from topology.graph.inputs import is_outside
from topology.wording import few

_HOST_RUNTIME = ("ld-linux*", "ld64.so*", "libmvec.so*", "lib[alt]san.so*", "libubsan.so*")
_LOAD = """\
import ctypes, sys
try:
    ctypes.CDLL(sys.argv[1])
except OSError as error:
    sys.exit(error)"""
_RESOLVED = re.compile(r"(?m)^\t(\S+) => (?:not found|(.*) \(0x\w+\))$")
_ABSENT = re.compile(r"loading shared libraries: (\S+): cannot open shared object")
_UNDEFINED = re.compile(r"(?m)^undefined symbol: ([^\s,]+)")
# The program that loads a library defines these: Python, or one with Clang's sanitizer runtime.
_FROM_PROGRAM = ("Py", "_Py", "__asan_", "__lsan_", "__sanitizer_", "__tsan_", "__ubsan_")


class InstallRunner(Runner):
    per_program = True
    caches_listings = False

    def list_cases(self, listing: str) -> list[Case]:
        files = (path for path, entry in self.env.dirs.own_files.items() if entry.kind == FILE)
        checked = {path for path in files if self._dynamic(path) or self._interpreter(path)}
        checked |= set(filter(self._is_for_windows, self.env.dirs.own_files))
        return [
            Case(path, definition="start" if path in self._programs_to_start else "", program=path)
            for path in sorted(checked | self._programs_to_start)
        ]

    def batches(self, names: list[str]) -> list[list[str]]:
        return [[name] for name in names]

    def run(self, names: list[str]) -> list[CaseResult]:
        (path,), start = names, time.monotonic()
        missing: list[str] = []
        self._output = ""
        self.env.commands.note_use(self.env.tree / path)
        if self._is_for_windows(path) and path not in self._programs_to_start:
            return [CaseResult(path, "skipped", message="rock does not check Windows imports")]
        if dynamic := self._dynamic(path):
            problems = list(self._link_problems(path, dynamic, missing))
        else:
            problems = list(self._interpreter_problems(path))
        if not problems and path in self._programs_to_start:
            problems += self._start_problems(path)
        seconds = round(time.monotonic() - start, 3)
        if not problems:
            return [CaseResult(path, "passed", seconds)]
        return [
            CaseResult(path, "failed", seconds, "; ".join(problems), self._output, tuple(missing))
        ]

    def _dynamic(self, path: str) -> Dynamic | None:
        return read_dynamic(self.env.tree / path)

    def _is_for_windows(self, path: str) -> bool:
        cross = self.env.dirs.cross
        return bool(cross and cross.is_windows) and path.endswith((".exe", ".dll"))

    def _interpreter(self, path: str) -> list[str]:
        if posixpath.dirname(path) != "bin" or not os.access(self.env.tree / path, os.X_OK):
            return []
        with (self.env.tree / path).open("rb") as file:
            line = os.fsdecode(file.readline(256))
        return re.findall(r"[^ \t\n]+", line[2:]) if line.startswith("#!") else []

    @cached_property
    def _programs_to_start(self) -> set[str]:
        """Python's console scripts, and `programs`. Another script might not know `--help`."""
        own, found = self.env.dirs.own_files, set(self.programs.values())
        for path in (each for each in own if each.endswith("-info/entry_points.txt")):
            points = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
            points.optionxform = str  # type: ignore[assignment,method-assign]
            with suppress(configparser.Error, UnicodeError):
                points.read(self.env.tree / path, "utf-8")
                found |= {f"bin/{name}" for name in points.options("console_scripts")} & own.keys()
        return found

    def _run(self, path: str, *arguments: str, **variables: str) -> CommandResult:
        return self.env.run(arguments, self.env.directory(), variables, lambda: path)

    def _trace_loading(self, path: str) -> CommandResult:
        """Does what `ldd -r` does. ldd tries the 32-bit loader first, which cannot be observed."""
        file, loader = self.env.tree / path, _loader()
        if emulation := self.env.dirs.emulation:
            # The emulator's own loader would obey LD_TRACE_LOADED_OBJECTS.
            command = (str(emulation.script), emulation.cross.loader, "--list", str(file))
            return self._run(path, *command, LD_WARN="1", LD_BIND_NOW="1")
        with open_elf(file) as elf:
            is_64_bit = elf.is_64_bit
        if not (loader and is_64_bit):
            return self._run(path, "ldd", "-r", str(file))
        variables = dict.fromkeys(("LD_TRACE_LOADED_OBJECTS", "LD_WARN", "LD_BIND_NOW"), "1")
        return self._run(path, loader, str(file), **variables)

    def _link_problems(self, path: str, dynamic: Dynamic, missing: list[str]) -> Iterator[str]:
        env, file = self.env, str(self.env.tree / path)
        ended = self._trace_loading(path) if dynamic.needed else CommandResult(0, "")
        with env.commands.log.open("rb") as log:
            log.seek(env.commands.offset)
            printed = os.fsdecode(log.read()) if dynamic.needed else ""
        resolved = dict(_RESOLVED.findall(printed)) | dict.fromkeys(_ABSENT.findall(printed), "")
        allowed = (v for k, v in resolved.items() if v and _matches(env.suite.allowed_libraries, k))
        yield from _run_path_problems(path, dynamic, set(map(_real_folder, allowed)))
        problems = list(self._library_problems(dynamic, resolved, missing))
        undefined = sorted(set(_UNDEFINED.findall(printed)))
        unresolved = [each for each in undefined if not each.startswith(_FROM_PROGRAM)]
        if problems:
            yield from problems
        elif unresolved:
            yield f"nothing defines its symbols {few(unresolved)}"
        elif ended.status != 0 or "not found (required by" in printed:
            self._output = env.output()
            yield "the loader refuses it"
        elif not undefined and not env.dirs.cross and re.search(r"\.so(\.\d+)*$", path):
            command = (sys.executable, "-IS", "-c", _LOAD, file)
            ended = self._run(path, *command, ASAN_OPTIONS="verify_asan_link_order=0")
            if ended.status != 0:
                self._output = env.output()
                yield f"loading it {ended.text}"

    def _library_problems(
        self, dynamic: Dynamic, resolved: dict[str, str], missing: list[str]
    ) -> Iterator[str]:
        suite, prefix = self.env.suite, os.path.realpath(self.env.tree)
        for library, where in resolved.items():
            from_host = not os.path.realpath(where or "/").startswith(f"{prefix}/")
            if _matches(suite.forbidden_libraries, library):
                yield f"it loads {library}, which is forbidden"
            elif not where:
                missing.append(library)
                yield f"it needs {library}, which is not found"
            elif from_host and library in dynamic.needed and not self._allowed_from_host(library):
                missing.append(library)
                yield f"it needs {library}, which only the host has ({where})"

    def _allowed_from_host(self, library: str) -> bool:
        allowed = (*_HOST_RUNTIME, *self.env.suite.allowed_libraries)
        return library_name(library) in SYSTEM_LIBRARIES or _matches(allowed, library)

    def _interpreter_problems(self, path: str) -> Iterator[str]:
        words = self._interpreter(path)
        if words and words[0].endswith("/env"):
            words = [each for each in words[1:] if each[0] != "-" and "=" not in each]
        # A command does the search, so that it is observed.
        find = ("/bin/sh", "-c", 'test -x "$(command -v -- "$0")"')
        if words and self._run(path, *find, words[0]).status != 0:
            yield f"its interpreter {words[0]!r} is not found"

    def _start_problems(self, path: str) -> Iterator[str]:
        """A program that prints its usage and exits with an error counts as started."""
        ended = self._run(path, *self.env.command(path), "--help")
        output = self.env.output()
        if ended.status not in range(126) or (ended.status and "Traceback (" in output):
            self._output = output
            yield f"asked for --help, it {ended.text}"


@cache
def _loader() -> str:
    """That of this very process. Empty if Python is linked statically."""
    mapped = re.search(
        r"(?m) (/\S*/ld-[^/\s]*\.so[.\d]*)$", Path("/proc/self/maps").read_text(errors="replace")
    )
    return mapped[1] if mapped else ""


def _matches(patterns: tuple[str, ...], library: str) -> bool:
    """The pattern `libz` matches `libz.so.1`."""
    spellings = (library, library.partition(".so")[0], library_name(library))
    return any(fnmatchcase(each, pattern) for pattern in patterns for each in spellings)


def _real_folder(file: str) -> str:
    return os.path.realpath(os.path.dirname(file))


def _run_path_problems(path: str, dynamic: Dynamic, allowed: set[str]) -> Iterator[str]:
    """`allowed` are the folders from which it loads a library that the suite allows."""
    for entry in dynamic.run_path:
        if os.path.isabs(entry) and os.path.realpath(entry) in allowed:
            continue
        origin, _, rest = entry.replace("${ORIGIN}", "$ORIGIN").partition("/")
        inside = posixpath.normpath(posixpath.join(posixpath.dirname(path), rest.lstrip("/")))
        if origin != "$ORIGIN" or is_outside(inside):
            yield f"its RPATH holds {entry}, which is outside the tree"
