"""The interface of a test runner, and how runners find programs and read a command's output."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from tasks.fs.manifests import FILE, LINK, Manifest
from tasks.test.cases import Case, CaseResult, SuitePathMissing
from tasks.test.commands import Accesses
from tasks.test.test_env import TestEnv
from topology import globs
from topology.model.plugins import Settings
from topology.model.suites import Suite

_MAX_LINE_BYTES = 1 << 20


class Runner(ABC):
    """Lists and runs a suite's cases. The caller handles shards, retries, locks and caching."""

    settings_type: type[Settings] = Settings
    """In a plug-in: the keys of a suite's `settings`."""
    takes_programs = False
    """In a plug-in: whether a suite must have `programs`. Otherwise it cannot."""
    reports_unlisted_cases = False
    """True if results have other names than the listed cases."""
    per_program = False
    """True if each `Case.program` has a pass of its own, which covers only the files it used."""
    caches_listings = True
    """False if `list_cases` reads files in rock's own process, which is not observed."""
    runs_cases_as_children = False
    """True to have the accesses of each child of a command reported on their own."""

    def __init__(self, env: TestEnv) -> None:
        self.env = env

    @cached_property
    def programs(self) -> dict[Path, str]:
        """The path in the tested tree of each of the suite's `programs`, by its real path."""
        return find_programs(self.env)

    @classmethod
    def listings(cls, suite: Suite, own_files: Manifest) -> list[str]:
        """Return a name for each separately cached list of cases, such as a program's path.

        `list_cases` is called with each name.
        """
        return [""]

    @abstractmethod
    def list_cases(self, listing: str) -> list[Case]:
        """Raises `StepFailed` if the cases cannot be listed."""

    def batches(self, names: list[str]) -> Iterable[list[str]]:
        """Split the cases into the lists that one call of `run` can take."""
        return [names]

    @abstractmethod
    def run(self, names: list[str]) -> list[CaseResult]:
        """Run the named cases, and return a result for each.

        Omit the cases that a crash kept from running. The caller passes them in again.
        Put `env.wrapper` before the command of a test program.
        """

    def attribute(
        self, accesses: Sequence[Accesses], cases: Sequence[Case]
    ) -> Iterator[tuple[Iterable[str], Accesses]]:
        """Say for which programs each access counts. `cases` is empty after `list_cases`."""
        programs = {case.program for case in cases}
        return ((programs, each) for each in accesses)


class LineReader(ABC):
    """Parses the lines that a running command appends to a file."""

    def __init__(self, file: Path, offset: int | None = None) -> None:
        """The default offset is the current end of the file."""
        self._file = file
        self._offset = offset or (file.stat().st_size if file.exists() else 0)
        self.running: str | None = None
        """The case that has started and not ended."""

    @abstractmethod
    def parse(self, line: bytes) -> None: ...

    def poll(self, finished: bool = False) -> str | None:
        """Parse the new lines. An incomplete last line waits until the command has `finished`."""
        if self._file.exists():
            with self._file.open("rb") as file:
                file.seek(self._offset)
                while line := file.readline(_MAX_LINE_BYTES):
                    if not (finished or line.endswith(b"\n") or len(line) == _MAX_LINE_BYTES):
                        break
                    self._offset += len(line)
                    self.parse(line)
        return self.running


def candidates(suite: Suite, own_files: Manifest) -> list[str]:
    """The executables and links that match `programs`."""
    found = [
        path
        for path, entry in (own_files.items() if suite.programs else ())
        if entry.kind == LINK or (entry.kind == FILE and entry.mode & 0o100)
        if globs.matches(suite.programs, path) and not re.search(r"\.so(\.\d+)*$", path)
    ]
    _require_matches(suite, found)
    return sorted(found)


def _require_matches(suite: Suite, paths: list[str]) -> None:
    for pattern in (each for each in suite.programs if not each.startswith("!")):
        if not any(globs.matches((pattern,), path) for path in paths):
            where = "build tree" if suite.tree == "build" else "installed tree"
            raise SuitePathMissing(f'no program of its {where} matches "{pattern}"')


def find_programs(env: TestEnv) -> dict[Path, str]:
    """The programs that match `programs`, by their real paths. Links to one file count once."""
    files = ((path, env.tree / path) for path in candidates(env.suite, env.own_files))
    found = [path for path, file in files if file.is_file() and os.access(file, os.X_OK)]
    _require_matches(env.suite, found)
    return {(env.tree / path).resolve(): path for path in reversed(found)}
