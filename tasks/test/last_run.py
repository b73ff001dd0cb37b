"""A suite's last run in this workspace: its key, its failed cases and the cases' times."""

import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

from tasks.fs import state_file
from tasks.keys.key import Key
from tasks.test.cases import NOT_RUN, CaseResult
from topology.testing.filters import SEPARATOR
from topology.testing.timings import Timings

ALL = ""
"""Stands in `LastRun.failed` for a suite whose cases could not be listed."""


class LastRun:
    """The attributes do not change during a run, so that all shards see the same values."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._lock = threading.Lock()
        stored = state_file.load(file) or {"parts": {}, "failed": {}, "seconds": {}}
        self.parts: dict[str, str] = stored["parts"]
        self.failed: dict[str, str] = stored["failed"]
        """Cases, with the key under which each failed."""
        self.seconds: Timings = stored["seconds"]
        self._failed, self._seconds = dict(self.failed), dict(self.seconds)

    def update(
        self, key: Key, names: Sequence[str], results: Sequence[CaseResult], listed: Iterable[str]
    ) -> None:
        """`names` were run. A failure outside any case marks its program's cases, or else all."""
        ran, blamed = set(names), set[str]()
        for name in (each.name for each in results if each.status == "failed"):
            within = [name] if name in ran else [n for n in ran if n.startswith(name + SEPARATOR)]
            blamed.update(within or ran or [ALL])
        with self._lock:
            knran = set(listed) or {*self._failed, *self._seconds} - {ALL}
            self._failed = {n: k for n, k in self._failed.items() if n in knran and n not in ran}
            self._failed |= dict.fromkeys(blamed, key.digest)
            self._seconds = {n: time for n, time in self._seconds.items() if n in knran}
            self._seconds |= measured(each for each in results if each.name in ran)
            stored = {"parts": dict(key.parts), "failed": self._failed, "seconds": self._seconds}
            state_file.save(self._file, stored)


def measured(results: Iterable[CaseResult]) -> Timings:
    """A failure does not show how long a case takes."""
    return {each.name: each.seconds for each in results if each.status not in ("failed", *NOT_RUN)}
