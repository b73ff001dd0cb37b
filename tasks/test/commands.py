"""Runs a shard's commands under the observer, and keeps what each of them used."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tasks.observe.accesses import COMMAND, IS_FILE, IS_FOLDER, ORPHANS, STAT, Listener, Start
from tasks.observe.commands import ObservedCommands, why_unavailable


@dataclass
class Accesses:
    """What a command did, or one of its children with all of that child's descendants."""

    arguments: list[str] | None
    """Those of the child. None for the command, and empty if the child is unknown."""
    paths: dict[bytes, None] = field(default_factory=dict)
    """As the observer reports them, in order."""
    opaque: str = ""
    """Why `paths` may be incomplete."""
    disturbed: str = ""
    """Why the command may have acted differently under the observer."""


class _Trace(Listener):
    word = "=native"

    def __init__(self, by_child: bool) -> None:
        self.options = "r" if by_child else ""
        self._groups = {ORPHANS: Accesses([]), COMMAND: Accesses(None)}
        self._disturbed = ""

    def started(self, start: Start) -> None:
        self._groups[start.group] = Accesses(start.arguments)

    def accessed(self, group: int, accesses: list[bytes]) -> None:
        self._groups[group].paths.update(dict.fromkeys(accesses))

    def opaque(self, group: int, why: str) -> None:
        self._groups[group].opaque = why

    def saw_word(self, group: int) -> None:
        self.accessed(group, [b"rf/proc/cpuinfo"])

    def disturbed(self, why: str) -> None:
        self._disturbed = why

    def take(self) -> list[Accesses]:
        """A server that the command has left running may report more later."""
        groups, why = self._groups, self._disturbed
        self._groups, self._disturbed = {n: Accesses(e.arguments) for n, e in groups.items()}, ""
        return [replace(e, disturbed=why) for e in groups.values() if e.paths or e.opaque]


class TestCommands(ObservedCommands):
    _by_child = False
    _unobserved = "the suite sets observe = false"
    _traces: tuple[_Trace, ...] = ()
    _noted: tuple[Accesses, ...] = ()

    def observe(self, by_child: bool) -> None:
        why = why_unavailable()
        self._by_child, self._unobserved = by_child, why and f"rock cannot observe here: {why}"

    def stop_observing(self, reason: str) -> None:
        self._unobserved = reason

    def note_use(self, path: Path) -> None:
        """For a file or folder that rock itself looks at on behalf of the tests."""
        names = (path.parent.resolve() / path.name, path.resolve())
        kind = IS_FOLDER if path.is_dir() else IS_FILE
        used = (bytes([STAT, kind]) + os.fsencode(each) for each in names)
        self._noted += (Accesses([], dict.fromkeys(used)),)

    def take_accesses(self) -> tuple[Accesses, ...]:
        """Those since the last call."""
        accesses = (*self._noted, *(each for trace in self._traces for each in trace.take()))
        self._noted, self._traces = (), tuple(filter(self.is_reporting_to, self._traces))
        return accesses

    def _start(
        self,
        wrapper: Sequence[str],
        arguments: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
    ) -> tuple[int, Callable[[], int]]:
        if self._unobserved:
            self.listener = None
            self._noted += (Accesses([], opaque=self._unobserved),)
        else:
            self.listener = trace = _Trace(self._by_child)
            self._traces += (trace,)
        return super()._start(wrapper, arguments, folder, environment)
