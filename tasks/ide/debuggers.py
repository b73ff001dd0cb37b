"""Tells a debugger where the workspace is, since debug information has paths from its root."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tasks.workspace.paths import VIEWS, view_path

_GDB = re.compile(r"(.+-|roc)?gdb(-.+)?")
_LLDB = re.compile(r"lldb(-\d+)?")
# LeakSanitizer cannot work under ptrace, and would fail the program at its exit.
_NO_LEAK_CHECK = "LSAN_OPTIONS=detect_leaks=0"


def debugger_command(
    command: Sequence[str],
    workspace: Path,
    artifacts: Iterable[str] = (),
    *,
    for_test: bool = False,
) -> list[str] | None:
    """The command with the options that it needs. None if it starts no debugger.

    The views of `artifacts` are searched first.
    With `for_test`, gdb exits with the program's status.
    """
    program, *arguments = command
    quoted = _quoted(str(workspace))
    if _GDB.fullmatch(os.path.basename(program)):
        options = ["-iex", f"directory {quoted}", "-iex", f"set environment {_NO_LEAK_CHECK}"]
        options += _finding_split_dwarf(workspace, artifacts)
        options += ["-return-child-result"] if for_test else []
    elif _LLDB.fullmatch(os.path.basename(program)):
        options = ["-O", f"settings append target.source-map . {quoted}"]
        options += ["-O", f"settings set target.env-vars {_NO_LEAK_CHECK}"]
    else:
        return None
    return [program, *options, *arguments]


def _finding_split_dwarf(workspace: Path, artifacts: Iterable[str]) -> list[str]:
    """A program names its `.dwo` files from the build directory. gdb's own folders stay."""
    views = [*(workspace / view_path(e) for e in artifacts), *sorted((workspace / VIEWS).glob("*"))]
    folders = "".join(f":{each}/build" for each in dict.fromkeys(views)).replace("%", "%%")
    return [
        *("-iex", 'set $_rock_folders = $_gdb_setting_str("debug-file-directory")'),
        *("-iex", f"eval {_quoted(f'set debug-file-directory %s{folders}')}, $_rock_folders"),
    ]


def _quoted(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
