"""Tells a debugger where the workspace is, since debug information has paths from its root."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

_GDB = re.compile(r"(.+-|roc)?gdb(-.+)?")
_LLDB = re.compile(r"lldb(-\d+)?")
# LeakSanitizer cannot work under ptrace, and would fail the program at its exit.
_NO_LEAK_CHECK = "LSAN_OPTIONS=detect_leaks=0"


def debugger_command(
    command: Sequence[str], workspace: Path, *, for_test: bool = False
) -> list[str] | None:
    """The command with the options that it needs. None if it starts no debugger.

    With `for_test`, gdb exits with the program's status.
    """
    program, *arguments = command
    quoted = '"' + re.sub(r'(["\\])', r"\\\1", str(workspace)) + '"'
    if _GDB.fullmatch(os.path.basename(program)):
        options = ["-iex", f"directory {quoted}", "-iex", f"set environment {_NO_LEAK_CHECK}"]
        options += ["-return-child-result"] if for_test else []
    elif _LLDB.fullmatch(os.path.basename(program)):
        options = ["-O", f"settings append target.source-map . {quoted}"]
        options += ["-O", f"settings set target.env-vars {_NO_LEAK_CHECK}"]
    else:
        return None
    return [program, *options, *arguments]
