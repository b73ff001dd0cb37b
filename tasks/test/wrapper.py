"""`rock test --wrapper`: runs test programs under a tool such as gdb, on the user's terminal."""

import os
import shlex
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TextIO

from tasks.steps.step import Context, Stopped
from topology.errors import RockError

_TERMINAL_VARIABLES = ("TERM", "TERMINFO", "COLORTERM", "DISPLAY", "WAYLAND_DISPLAY")


def parse_command(command: str) -> list[str]:
    try:
        tool, *arguments = shlex.split(command)
    except ValueError:
        raise RockError(f'--wrapper cannot be "{command}"', 'try "gdb --args"') from None
    if not (found := shutil.which(tool)):
        raise RockError(f"the wrapper {tool} is not found", "install it, or give its path")
    return [os.path.abspath(found), *arguments]


class Wrapper:
    def __init__(self, words: list[str], output: TextIO, prepare: Callable[[], None]) -> None:
        """`prepare` is called once, before the tool first gets the terminal."""
        self.words = words
        self.one_at_a_time = threading.Lock()
        self._output = output
        self._prepare = cache(prepare)
        self._is_running = False

    @contextmanager
    def passing_on_interrupts(self) -> Iterator[None]:
        """For the main thread. While the tool runs, Ctrl-C is meant for it alone."""

        def on_interrupt(*_: object) -> None:
            if not self._is_running:
                raise KeyboardInterrupt

        previous = signal.signal(signal.SIGINT, on_interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)

    def run(
        self,
        arguments: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        context: Context,
        tick: Callable[[], object],
    ) -> int:
        """Run a command that already contains `words`, without any timeout."""
        terminal = {name: os.environ[name] for name in _TERMINAL_VARIABLES if name in os.environ}
        self._prepare()
        self._is_running = True
        try:
            variables = {**environment, **terminal}
            process = subprocess.Popen(arguments, cwd=folder, env=variables, stdout=self._output)
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
                tick()
                if context.control.interrupted.is_set():
                    process.kill()
                    process.wait()
                    raise Stopped
        finally:
            self._is_running = False
        if process.returncode == -signal.SIGINT:  # The tool did not handle it, so the run ends.
            os.kill(os.getpid(), signal.SIGINT)
            raise Stopped
        return process.returncode
