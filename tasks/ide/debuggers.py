"""Tells a debugger where the workspace is, since debug information has paths from its root."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

_GDB = re.compile(r"(.+-|roc)?gdb(-.+)?")
_LLDB = re.compile(r"lldb(-\d+)?")


def debugger_command(command: Sequence[str], workspace: Path) -> list[str] | None:
    """The command with the options that it needs. None if it starts no debugger."""
    program, *arguments = command
    quoted = '"' + re.sub(r'(["\\])', r"\\\1", str(workspace)) + '"'
    if _GDB.fullmatch(os.path.basename(program)):
        return [program, "-iex", f"directory {quoted}", *arguments]
    if _LLDB.fullmatch(os.path.basename(program)):
        return [program, "-O", f"settings append target.source-map . {quoted}", *arguments]
    return None
