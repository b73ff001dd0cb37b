"""Answers a build with nothing to do from stat data, before any library is imported.

After a successful build, rock saves the "nothing to do" output with the arguments, variables and
stat sets that it depends on. If none has changed, the next run prints it and exits. Arguments and
variables may hold secrets, so only their fingerprints are saved.
"""

import os
import sys
from _blake2 import blake2b  # hashlib would load OpenSSL.

from tasks.fs import state_file
from tasks.statcache.checker import StatChecker
from tasks.statcache.stat_set import Frozen

# These decide where things are, or which Python and options apply, before any run looks at them.
_VARIABLES = ("HOME", "XDG_CACHE_HOME")
_FORMAT = 4

UnitEntry = tuple[Frozen, Frozen, str, str, bool]
"""A unit's source files and its outputs, then its key, its tree, and whether it was built clean."""
Output = tuple[str, str, str, str]
"""What to print on stdout and stderr, then the path and the content of the run's record."""
SavedRun = tuple[dict[str, str], list[Frozen], dict[object, UnitEntry], Output]
"""Each variable's fingerprint, the stat sets of no single unit, the units, and the output."""


def answer(arguments: list[str], checker: StatChecker) -> tuple[str, str] | None:
    """If there is nothing to do, record the run, and return its stdout and stderr."""
    workspace = folder = os.getcwd()
    for option, value in zip(arguments, arguments[1:], strict=False):  # noqa: RUF007
        if option in ("-C", "--topology"):
            workspace = os.path.realpath(os.path.join(workspace, value))
    while not (saved := load(arguments, folder, workspace)):
        if workspace == (workspace := os.path.dirname(workspace)):
            return None
    if not checker.all_unchanged(stat_sets(saved), may_fork=True):
        return None
    stdout, stderr, file, record = saved[3]
    try:  # noqa: SIM105, since importing contextlib costs time.
        state_file.write_atomically(file, record.encode())
    except OSError:
        pass  # A read-only workspace is still up to date.
    return stdout, stderr


def stat_sets(saved: SavedRun) -> list[Frozen]:
    return [*saved[1], *(each for entry in saved[2].values() for each in entry[:2])]


def load(arguments: list[str], folder: str, workspace: str) -> SavedRun | None:
    """The last run of this command line, started in `folder`, if its variables are unchanged."""
    saved: SavedRun | None = state_file.load(_file(arguments, folder, workspace))
    if saved and all(fingerprint(os.environ.get(name)) == was for name, was in saved[0].items()):
        return saved
    return None


def save(arguments: list[str], folder: str, workspace: str, run: SavedRun) -> None:
    state_file.save(_file(arguments, folder, workspace), run)


def fingerprint(value: object) -> str:
    return blake2b(ascii(value).encode(), digest_size=16).hexdigest()


def _file(arguments: list[str], folder: str, workspace: str) -> str:
    settings = sorted(each for each in os.environ.items() if each[0].startswith("ROCK_"))
    places = (sys.executable, __file__, *map(os.environ.get, _VARIABLES))
    command = (_FORMAT, arguments, folder, settings, *places)
    return os.path.join(workspace, ".rock/v1/null", fingerprint(command))
