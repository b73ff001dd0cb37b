"""The one way that rock calls git.

git's output depends on the repository alone, and not on the user's configuration or environment.
Only network transfers use those, for credentials and proxies.
"""

import os
from pathlib import Path

from tasks.capture import capture
from topology.errors import RockError

_SETTINGS = {
    "advice.detachedHead": "false",
    "core.attributesFile": os.devnull,
    "core.excludesFile": os.devnull,
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "core.quotePath": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "safe.directory": "*",
}
_FOR_TRANSFERS = ("GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_PROXY", "GIT_HTTP", "GIT_CONFIG")


class GitError(RockError):
    exit_code = 1

    def __init__(self, message: str, stderr: str) -> None:
        super().__init__(f"{message}: {stderr}")
        self.stderr = stderr


def git(
    folder: Path,
    *arguments: str,
    stdin: bytes = b"",
    accept: tuple[int, ...] = (0,),
    transfer: bool = False,
    ceiling: Path | None = None,
) -> bytes:
    """git's output. git looks for no repository at or above `ceiling`."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or (transfer and name.startswith(_FOR_TRANSFERS))
    }
    environment |= {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
    if not transfer:
        environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        environment |= {"GIT_ATTR_NOSYSTEM": "1"}
    if ceiling:
        environment["GIT_CEILING_DIRECTORIES"] = str(ceiling)
    settings = [part for pair in _SETTINGS.items() for part in ("-c", "=".join(pair))]
    command = ["git", "-C", str(folder), *settings, *arguments]
    try:
        done = capture(command, stdin=stdin, env=environment, timeout=None)
    except FileNotFoundError:
        raise RockError("git is not installed", "install git, and put it on PATH") from None
    if done.returncode not in accept:
        stderr = done.stderr.decode(errors="replace").strip()
        name = next(each for each in arguments if not each.startswith("-"))
        raise GitError(f"git {name} failed in {folder}", stderr)
    return done.stdout


def paths_in(output: bytes) -> list[str]:
    """The names in the output of a command that was given `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def repository_of(folder: Path) -> Path | None:
    """The top of the innermost working tree around a folder."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
