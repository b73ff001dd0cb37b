"""The interface of a test runner, and a reader for the output of a running command."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

from tasks.test.cases import Case, CaseResult
from tasks.test.test_env import TestEnv

_MAX_LINE_BYTES = 1 << 20


class Runner(ABC):
    """Lists and runs a suite's cases. The caller handles shards, retries, locks and caching."""

    names_results = False
    """True if results have other names than the listed cases."""

    def __init__(self, env: TestEnv) -> None:
        self.env = env

    @abstractmethod
    def list_cases(self) -> list[Case]:
        """Raises `StepFailed` if the cases cannot be listed."""

    def batches(self, names: list[str]) -> Iterable[list[str]]:
        """Split the cases into the lists that one call of `run` can take."""
        return [names]

    @abstractmethod
    def run(self, names: list[str]) -> list[CaseResult]:
        """Omit the cases that a crash kept from running. The caller passes them in again."""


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
