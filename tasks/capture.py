"""Runs a short helper program and captures its output. A step's commands use `tasks.process`."""

import os
import subprocess
from collections.abc import Mapping, Sequence

from topology.errors import RockError

_TIMEOUT_SECONDS = 600.0


class ProgramTimedOut(RockError):
    exit_code = 1


def capture(
    arguments: Sequence[str | os.PathLike[str]],
    *,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    timeout: float | None = _TIMEOUT_SECONDS,
) -> subprocess.CompletedProcess[bytes]:
    """The caller checks the exit status. Raises `OSError` if the program cannot be started."""
    try:
        return subprocess.run(
            arguments, cwd=cwd, env=env, input=stdin, capture_output=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise ProgramTimedOut(f"{arguments[0]} did not finish in {timeout:g} seconds") from None
