"""Answers a build with nothing to do from stat data, before any library is imported.

After a successful build, rock saves the "nothing to do" output with the arguments, variables and
stat sets that it depends on. If none has changed, the next run prints it and exits.
"""

import os
import sys
import zlib

from tasks.fs import state_file
from tasks.statcache.checker import StatChecker
from tasks.statcache.stat_set import Frozen

# These decide where things are, or which Python and options apply, before any run looks at them.
_VARIABLES = ("HOME", "XDG_CACHE_HOME")
_FORMAT = 2

UnitEntry = tuple[Frozen, Frozen, str, str, bool]
"""A unit's source files and its outputs, then its key, its tree, and whether it was built clean."""
SavedRun = tuple[dict[str, str | None], list[Frozen], dict[object, UnitEntry], tuple[str, str]]
"""The variables, the stat sets that belong to no single unit, the units, and the output."""


def answer(arguments: list[str], checker: StatChecker) -> tuple[str, str] | None:
    """What to print on stdout and stderr, if there is nothing to do."""
    workspace = folder = os.getcwd()
    for option, value in zip(arguments, arguments[1:], strict=False):  # noqa: RUF007
        if option in ("-C", "--topology"):
            workspace = os.path.realpath(os.path.join(workspace, value))
    while not (saved := load(arguments, folder, workspace)):
        if workspace == (workspace := os.path.dirname(workspace)):
            return None
    checker.workspace = workspace
    return saved[3] if checker.all_unchanged(stat_sets(saved), may_fork=True) else None


def stat_sets(saved: SavedRun) -> list[Frozen]:
    return [*saved[1], *(each for entry in saved[2].values() for each in entry[:2])]


def load(arguments: list[str], folder: str, workspace: str) -> SavedRun | None:
    """The last run of this command line, started in `folder`, if its variables are unchanged."""
    command = _command(arguments, folder)
    stored = state_file.load(_file(workspace, command))
    if not stored or stored[0] != command:
        return None
    saved: SavedRun = stored[1]
    return saved if all(os.environ.get(name) == was for name, was in saved[0].items()) else None


def save(arguments: list[str], folder: str, workspace: str, run: SavedRun) -> None:
    command = _command(arguments, folder)
    state_file.save(_file(workspace, command), (command, run))


def _command(arguments: list[str], folder: str) -> tuple[object, ...]:
    settings = sorted(each for each in os.environ.items() if each[0].startswith("ROCK_"))
    places = (sys.executable, __file__, *map(os.environ.get, _VARIABLES))
    return (_FORMAT, arguments, folder, settings, *places)


def _file(workspace: str, command: object) -> str:
    return os.path.join(workspace, ".rock/v1/null", f"{zlib.crc32(ascii(command).encode()):08x}")
