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


def _question(arguments: list[str], folder: str) -> tuple[object, ...]:
    settings = sorted(each for each in os.environ.items() if each[0].startswith("ROCK_"))
    return (arguments, folder, sys.executable, __file__, settings, *map(os.environ.get, _VARIABLES))


def _file(workspace: str, question: object) -> str:
    return os.path.join(workspace, ".rock/v1/null", f"{zlib.crc32(ascii(question).encode()):08x}")


def answer(arguments: list[str], checker: StatChecker) -> tuple[str, str] | None:
    """What to print on stdout and stderr, if there is nothing to do."""
    folder = os.getcwd()
    question = _question(arguments, folder)
    for option, value in zip(arguments, arguments[1:], strict=False):  # noqa: RUF007
        if option in ("-C", "--topology"):
            folder = os.path.realpath(os.path.join(folder, value))
    while not (kept := state_file.load(_file(folder, question))):
        if folder == (folder := os.path.dirname(folder)):
            return None
    asked, variables, stat_sets, output = kept
    if asked != question or any(os.environ.get(k) != value for k, value in variables.items()):
        return None
    checker.workspace = folder
    return output if checker.all_unchanged(stat_sets) else None


def remember(
    arguments: list[str],
    folder: str,
    workspace: str,
    variables: dict[str, str | None],
    stat_sets: list[Frozen],
    output: tuple[str, str],
) -> None:
    """`folder` is where the command was started."""
    question = _question(arguments, folder)
    state_file.save(_file(workspace, question), (question, variables, stat_sets, output))
