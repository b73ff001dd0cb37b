"""Starts a shard's commands through the observer process."""

import marshal
import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tasks.process.commands import Commands
from tasks.steps.step import StepFailed
from tasks.test.observe.seccomp import LOOKUP

Scope = Literal["libraries", "files", "files by child"]
"""What to observe. The last also tells apart the children of each command."""

_START = (
    "import sys; sys.path.append(sys.argv[1]); import tasks.test.observe.observer as o; o.main()"
)


class Accesses(NamedTuple):
    """What a command did, or one of its children with all of that child's descendants."""

    arguments: list[str] | None
    """Those of the child. None for the command, and empty if the child is unknown."""
    paths: set[tuple[int, bytes]]
    """Each action of `seccomp`, with an absolute path."""
    opaque: str = ""
    """Why `paths` may be incomplete."""
    interrupted: bool = False
    """Whether a signal interrupted a call that was waiting for the observer."""


class ObservedCommands(Commands):
    _observer: "subprocess.Popen[bytes] | None" = None
    _scope: Scope | None = None
    _unobserved = "the suite sets observe = false"
    _accesses: tuple[Accesses, ...] = ()

    def observe(self, scope: Scope) -> None:
        self._scope = scope

    def stop_observing(self, reason: str) -> None:
        self._scope, self._unobserved = None, reason

    def note_use(self, path: Path) -> None:
        """For a file or folder that rock itself looks at on behalf of the tests."""
        self._accesses += (Accesses([], {(LOOKUP, bytes(path))}),)

    def take_accesses(self) -> tuple[Accesses, ...]:
        """Those since the last call."""
        accesses, self._accesses = self._accesses, ()
        return accesses

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        if self._observer:
            self._observer.communicate()

    def _start(
        self, arguments: Sequence[str], folder: Path, environment: Mapping[str, str]
    ) -> tuple[int, Callable[[], int]]:
        if self._scope and not self._observer:
            self._start_observer(self._scope)
        if not self._scope:
            self._accesses += (Accesses([], set(), self._unobserved),)
            return super()._start(arguments, folder, environment)
        variables = {os.fsencode(name): os.fsencode(text) for name, text in environment.items()}
        pid = self._ask((list(map(os.fsencode, arguments)), bytes(folder), variables))
        if pid < 0:
            raise OSError(-pid, os.strerror(-pid))
        return pid, self._wait

    def _start_observer(self, scope: Scope) -> None:
        packages = str(Path(__file__).parents[3])
        self._observer = subprocess.Popen(
            [sys.executable, "-IS", "-c", _START, packages, scope],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._file,
            pass_fds=self._slot.pool.fds if self._slot else (),
            start_new_session=True,
            umask=0o022,
        )
        if problem := self._ask():
            self.stop_observing(f"rock cannot observe programs on this machine ({problem})")

    def _wait(self) -> int:
        status, owners, interrupted = self._ask()
        self._accesses += tuple(
            Accesses(arguments and list(map(os.fsdecode, arguments)), paths, opaque, interrupted)
            for arguments, paths, opaque in owners
        )
        return int(status)

    def _ask(self, request: Any = None) -> Any:
        observer = self._observer
        assert observer and observer.stdin and observer.stdout
        with suppress(EOFError, BrokenPipeError):
            if request:
                observer.stdin.write(marshal.dumps(request))
                observer.stdin.flush()
            return marshal.load(observer.stdout)
        hint = "if the tests kill other processes, set observe = false for the suite"
        raise StepFailed("the process that observes the tests has ended", hint, log=str(self.log))
