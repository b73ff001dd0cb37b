"""A suite's last run in this workspace: its key, its failed cases and the cases' times."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tasks.fs import state_file
from tasks.keys.key import Key
from tasks.test.cases import NOT_RUN, CaseResult
from tasks.workspace.paths import file_name
from topology.testing.filters import SEPARATOR
from topology.testing.shards import Timings

_FILE = "notebook"
ALL = ""
"""Stands in `LastRun.failed` for a suite whose cases could not be listed."""


class LastRun:
    """The attributes do not change during a run, so that all shards see the same values."""

    def __init__(self, folder: Path) -> None:
        self._file = file = folder / _FILE
        self._lock = threading.Lock()
        stored = state_file.load(file) or {"parts": {}, "failed": {}, "seconds": {}}
        self.parts: dict[str, str] = stored["parts"]
        self.failed: dict[str, str] = stored["failed"]
        """Cases, with the key under which each failed."""
        self.seconds: Timings = stored["seconds"]
        self.versions: dict[str, str] = stored.get("versions", {})
        """A digest of each test program."""
        self.reasons: dict[str, str] = stored.get("reasons", {})
        """Why each program ran, of those that ran when the suite last ran any."""
        self._failed, self._seconds = dict(self.failed), dict(self.seconds)
        self._versions, self._reasons = dict(self.versions), dict[str, str]()

    def note_programs(self, versions: Mapping[str, str], reasons: Mapping[str, str]) -> None:
        """The next `update` saves these."""
        with self._lock:
            self._versions |= versions
            self._reasons |= reasons

    def update(
        self, key: Key, names: Sequence[str], results: Sequence[CaseResult], listed: Iterable[str]
    ) -> None:
        """`names` were run. A failure outside any case marks its program's cases, or else all."""
        ran, blamed = set(names), set[str]()
        for name in (each.name for each in results if each.status == "failed"):
            within = [name] if name in ran else [n for n in ran if n.startswith(name + SEPARATOR)]
            blamed.update(within or ran or [ALL])
        with self._lock:
            known = set(listed) or {*self._failed, *self._seconds} - {ALL}
            self._failed = {n: k for n, k in self._failed.items() if n in known and n not in ran}
            self._failed |= dict.fromkeys(blamed, key.digest)
            self._seconds = {n: time for n, time in self._seconds.items() if n in known}
            self._seconds |= measured(each for each in results if each.name in ran)
            stored = {"parts": dict(key.parts), "failed": self._failed, "seconds": self._seconds}
            programs = {"versions": self._versions, "reasons": self._reasons or self.reasons}
            state_file.save(self._file, {**stored, **programs})


def suite_folder(unit_folder: Path, label: str) -> Path:
    return unit_folder / "tests" / file_name(label)


def last_runs(unit_folder: Path) -> dict[str, LastRun]:
    """Those of a unit's suites, by the name of the suite's folder."""
    files = sorted(unit_folder.glob(f"tests/*/{_FILE}"))
    return {file.parent.name: LastRun(file.parent) for file in files}


def measured(results: Iterable[CaseResult]) -> Timings:
    """A failure does not show how long a case takes."""
    return {each.name: each.seconds for each in results if each.status not in ("failed", *NOT_RUN)}
