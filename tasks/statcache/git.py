"""The one way that rock calls git.

git's output depends on the repository alone, and not on the user's configuration or environment.
Only network transfers use those, for credentials and proxies.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from subprocess import CompletedProcess

from tasks.capture import capture
from tasks.secret import Secret, revealed
from topology.errors import RockError

# A repository's own settings must not hide an edit that a build would see. Windows has no modes.
_EXACT_STATUS = {
    "core.checkStat": "default",
    "core.fileMode": "true",
    "core.ignoreCase": "false",
    "core.symlinks": "true",
    "core.trustctime": "true",
}
_SETTINGS = {
    "advice.detachedHead": "false",
    "core.attributesFile": os.devnull,
    "core.excludesFile": os.devnull,
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "core.quotePath": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    # Older protocols cannot fetch a commit that no ref names.
    "protocol.version": "2",
    "safe.directory": "*",
    **(_EXACT_STATUS if os.name == "posix" else {}),
}
_FOR_TRANSFERS = (
    *("GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_PROXY", "GIT_HTTP", "GIT_CONFIG"),
    "GIT_ALLOW_PROTOCOL",
)
_ISOLATED = {
    "GIT_CONFIG_GLOBAL": os.path.join(os.path.dirname(__file__), "gitconfig"),
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_ALLOW_PROTOCOL": "none",
}
_WANTED_NETWORK = re.compile(rb"transport '[^']*' not allowed")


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
    variables: Mapping[str, Secret] = {},
) -> bytes:
    """git's output. Set `transfer` for a command that uses the network."""
    done = _run(folder, arguments, stdin, transfer, variables)
    if not transfer and _WANTED_NETWORK.search(done.stderr):
        # A partial clone lacks some objects. Let the command fetch them with the user's settings,
        # and then take the output from a run without those.
        fetched = _run(folder, arguments, stdin, transfer=True)
        done = _run(folder, arguments, stdin, transfer=False)
        if _WANTED_NETWORK.search(done.stderr):
            stderr = fetched.stderr.decode(errors="replace").strip()
            raise GitError(f"cannot fetch what the partial clone {folder} lacks", stderr)
    if done.returncode not in accept:
        name = next(each for each in arguments if each[0] != "-" and "=" not in each)
        stderr = done.stderr.decode(errors="replace").strip()
        raise GitError(f"git {name} failed in {folder}", stderr)
    return done.stdout


def _run(
    folder: Path,
    arguments: tuple[str, ...],
    stdin: bytes,
    transfer: bool,
    variables: Mapping[str, Secret] = {},
) -> CompletedProcess[bytes]:
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or (transfer and name.startswith(_FOR_TRANSFERS))
    }
    environment |= {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
    if not transfer:
        environment |= _ISOLATED
    elif not arguments[0].startswith("--git-dir"):
        environment |= _locate(folder)
    settings = [part for pair in _SETTINGS.items() for part in ("-c", "=".join(pair))]
    command = ["git", "-C", str(folder), *settings, *arguments]
    try:
        return capture(command, stdin=stdin, env=environment | revealed(variables), timeout=None)
    except FileNotFoundError:
        raise RockError("git is not installed", "install git, and put it on PATH") from None


def _locate(folder: Path) -> dict[str, str]:
    """Variables that name a folder's repository, so that git does not check who owns it.

    A transfer reads the user's global configuration, and so not rock's `safe.directory`.
    """
    found = git(folder, "rev-parse", "--absolute-git-dir", "--show-toplevel", accept=(0, 128))
    return dict(
        zip(("GIT_DIR", "GIT_WORK_TREE"), map(os.fsdecode, found.splitlines()), strict=False)
    )


def paths_in(output: bytes) -> list[str]:
    """The names in the output of a command that was given `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def repository_of(folder: Path) -> Path | None:
    """The top of the innermost working tree around a folder."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
