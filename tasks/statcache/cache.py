"""A cache of computed values, each invalidated when the stat data of one of its inputs changes.

A run reads every file and variable outside `.rock` through one `StatCache`. Its stat sets together
therefore tell whether the next run has anything to do.
"""

import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from tasks.fs import state_file
from tasks.fs.digests import digest_value
from tasks.secret import Secret
from tasks.statcache.checker import StatChecker
from tasks.statcache.gitignore import Ignored
from tasks.statcache.noop import fingerprint
from tasks.statcache.stat_set import Frozen, StatSet

T = TypeVar("T")


class StatCache:
    def __init__(self, folder: Path, checker: StatChecker | None = None) -> None:
        self._folder = folder
        self.checker = checker or StatChecker()
        folder.mkdir(parents=True, exist_ok=True)
        # The file system's clock, not this machine's: they differ on a network mount.
        (folder / "clock").touch()
        self._since = (folder / "clock").stat().st_ctime_ns
        self._locks: dict[str, threading.Lock] = {}
        self._answers: dict[str, Any] = {}
        self._sets_by_file: dict[Path, Frozen] = {}
        self.ignored = Ignored()
        self.stat_sets: list[Frozen] = []
        self.variables: dict[str, str] = {}
        """The fingerprint of each variable that the run has read."""
        self.complete = True
        """Whether the stat sets and variables cover everything that the run has read."""

    def getenv(self, name: str) -> str | None:
        self.variables.setdefault(name, fingerprint(value := os.environ.get(name)))
        return value

    def secrets(self, names: Iterable[str]) -> dict[str, Secret]:
        """Those of the variables that are set."""
        values = {name: self.getenv(name) for name in names}
        return {k: Secret.of_variable(k, v) for k, v in values.items() if v is not None}

    def new_stat_set(self) -> StatSet:
        return StatSet(self._since)

    def keep(self, stats: StatSet) -> None:
        self._use(stats.freeze(), stats.settled)
        self.complete = self.complete and stats.settled and stats.complete

    def _use(self, frozen: Frozen, settled: bool = True) -> None:
        self.stat_sets.append(frozen)
        self.checker.report_use(frozen, settled)

    def file_for(self, *question: object) -> Path:
        return self._folder / digest_value(question)[:32]

    def stat_set_of(self, question: object) -> Frozen:
        """The inputs of a value that this run has asked for."""
        return self._sets_by_file[self.file_for(question)]

    def remembered(
        self, question: object, compute: Callable[[StatSet], T], rescan: bool = False
    ) -> T:
        """`compute`'s answer, which must be of marshal's types. It is computed once at most."""
        asked = repr(question)
        with self._locks.setdefault(asked, threading.Lock()):
            if rescan or asked not in self._answers:
                self._answers[asked] = self._recall(self.file_for(question), compute, rescan)
            answer: T = self._answers[asked]
            return answer

    def _recall(self, file: Path, compute: Callable[[StatSet], T], rescan: bool) -> T:
        answer: T
        if not rescan and (kept := state_file.load(file)) and self.checker.all_unchanged([kept[0]]):
            self._use(kept[0])
            self._sets_by_file[file] = kept[0]
            answer = kept[1]
            return answer
        stats = self.new_stat_set()
        try:
            answer = compute(stats)
        finally:
            # After an error too, `rock watch` must learn which files to wait for.
            self.keep(stats)
        self._sets_by_file[file] = frozen = stats.freeze()
        if stats.settled and stats.complete:
            state_file.save(file, (frozen, answer))
        return answer
