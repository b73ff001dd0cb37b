"""Forks a process for each run, and starts the next one when an input of the last has changed.

A fork starts with everything imported, can be cancelled by a signal, and takes its memory and
descriptors with it when it ends. Other rock commands do not ask the watcher what has changed,
since inotify does not report a write through `mmap`.
"""

import gc
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from tasks.fs.locks import locked
from tasks.statcache.checker import StatChecker
from tasks.statcache.stat_set import Frozen, StatSet
from tasks.watch.stat_mirror import StatMirror
from tasks.workspace.paths import WorkspacePaths
from topology.errors import RockError
from topology.wording import few

# An editor saves in several steps, and a checkout writes many files.
_QUIET_SECONDS = 0.01
_LONGEST_DELAY_SECONDS = 1.0
# For the paths that inotify does not cover, such as a compiler behind a link.
_POLL_SECONDS = 2.0


@dataclass
class _ForkedRun:
    pid: int = 0
    reports: Connection | None = None
    """Carries each stat set that the run uses. None once the run has ended."""
    inputs: set[Frozen] = field(default_factory=set)
    changed: set[bytes] = field(default_factory=set)
    unsettled: bool = False
    """Whether it read a file so soon after a write that another write might not show."""
    cancelled: bool = False


class Watcher:
    def __init__(self, topology_file: Path, own_code: Frozen, say: Callable[[str], None]) -> None:
        self._topology_file = topology_file
        self._workspace = topology_file.parent
        self._own_code = own_code
        self._say = say
        self._lock = ExitStack()
        (paths := WorkspacePaths(self._workspace)).create()
        try:
            self._lock.enter_context(locked(paths.root / "watch.lock", wait=False))
        except BlockingIOError:
            raise RockError("another rock watch is running in this workspace") from None
        self._mirror = StatMirror(lambda text: say(f"warning: {text}"))
        self._run = _ForkedRun()
        self._handed_over: list[Frozen] = []
        """The sets that the current run was told are unchanged. It reports them by number."""
        self._listings: dict[bytes, set[bytes] | None] = {}
        """The entries of the folders whose change started the current run."""

    def fork_runs(self) -> StatChecker:
        """Returns only in a child, which must do one run with this checker and then exit."""
        gc.freeze()
        try:
            while not (stat_checker := self._fork()):
                self._serve_until_changed()
            return stat_checker
        finally:
            self._lock.close()
            self._mirror.close()
            if self._run.reports:
                self._cancel()
                self._reap()

    def _fork(self) -> StatChecker | None:
        self._mirror.synchronize()
        if self._mirror.changed(self._own_code):
            raise RockError("rock itself has changed", "start rock watch again")
        changes = {each: self._mirror.changed(each) for each in self._run.inputs}
        self._listings = {path: _listing(path) for paths in changes.values() for path in paths}
        self._handed_over = [each for each, paths in changes.items() if not paths]
        # A run that cannot find the topology reports no input.
        topology = StatSet(since=None)
        topology.stat(self._topology_file)
        reader, writer = Pipe(duplex=False)
        sys.stdout.flush()
        if pid := os.fork():
            writer.close()
            self._run = _ForkedRun(pid, reader, {topology.freeze()})
            return None
        reader.close()
        # Ctrl-C reaches the watcher alone, which then cancels the run once.
        os.setpgid(0, 0)
        lock = threading.Lock()

        numbers = {each: number for number, each in enumerate(self._handed_over)}

        def report(used: Frozen, settled: bool) -> None:
            # If the watcher has been killed, the run still finishes.
            with lock, suppress(BrokenPipeError):
                writer.send((numbers.get(used, used), settled))

        return StatChecker(set(self._handed_over), report)

    def _serve_until_changed(self) -> None:
        run, polled = self._run, time.monotonic()
        while run.reports or not run.changed:
            sources: list[Any] = [self._mirror, *([run.reports] if run.reports else [])]
            select.select(sources, [], [], _POLL_SECONDS)
            poll_is_due = time.monotonic() - polled > _POLL_SECONDS
            invalidated = self._mirror.synchronize() if poll_is_due else self._mirror.read_events()
            while run.reports and run.reports.poll():
                self._read_report(run.reports)
            if poll_is_due:
                polled = time.monotonic()
                if run.unsettled and not run.reports:
                    return
            if invalidated or poll_is_due:
                self._note_changes(run.inputs)
        self._wait_until_quiet()
        files = [each for each in run.changed if not os.path.isdir(each)] or run.changed
        names = (os.path.relpath(os.fsdecode(each), self._workspace) for each in files)
        self._say(f"\nchanged: {few(sorted(names))}")

    def _read_report(self, reports: Connection) -> None:
        try:
            used, settled = reports.recv()
        except (EOFError, OSError):
            self._reap()
            if self._run.changed:
                # A folder may have differed only by a temporary file of the run.
                self._run.changed.clear()
                self._note_changes(self._run.inputs)
            return
        used = self._handed_over[used] if isinstance(used, int) else used
        self._run.inputs.add(used)
        self._run.unsettled |= not settled
        self._note_changes([used])

    def _note_changes(self, sets: Iterable[Frozen]) -> None:
        for path in (path for each in sets for path in self._mirror.changed(each)):
            # A run that replaces its own report in a source folder must not start the next one.
            if (before := self._listings.get(path)) is not None and before == _listing(path):
                continue
            self._run.changed.add(path)
            # An editor's swap file or `git status` is no reason to stop a long compile.
            if not os.path.isdir(path) and b"/.git/" not in path:
                self._cancel()

    def _cancel(self) -> None:
        if self._run.reports and not self._run.cancelled:
            self._run.cancelled = True
            os.kill(self._run.pid, signal.SIGTERM)

    def _reap(self) -> None:
        assert self._run.reports
        self._run.reports.close()
        self._run.reports = None
        os.waitpid(self._run.pid, 0)

    def _wait_until_quiet(self) -> None:
        deadline = time.monotonic() + _LONGEST_DELAY_SECONDS
        while select.select([self._mirror], [], [], _QUIET_SECONDS)[0]:
            self._mirror.read_events()
            if time.monotonic() > deadline:
                return


def _listing(path: bytes) -> set[bytes] | None:
    try:
        return set(os.listdir(path))
    except OSError:
        return None
