"""A build with nothing to do is answered from stat data, before any library is imported.

A run that ends with everything up to date leaves what it would print if run again, with all that
this rests on: the command line, the variables that it read, and a watch on every file.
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
    asked, variables, watches, output = kept
    if asked != question or any(os.environ.get(k) != value for k, value in variables.items()):
        return None
    checker.workspace = folder
    return output if checker.all_unchanged(watches) else None


def remember(
    arguments: list[str],
    folder: str,
    workspace: str,
    variables: dict[str, str | None],
    watches: list[Frozen],
    output: tuple[str, str],
) -> None:
    """`folder` is where the command was started."""
    question = _question(arguments, folder)
    state_file.save(_file(workspace, question), (question, variables, watches, output))
