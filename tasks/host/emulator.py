"""Runs the programs of a cross build's host on the build machine."""

import os
import re
import shlex
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tasks.host.cross import CrossTools

HEADER_BYTES = 20
"""An ELF header's last two of these name the processor."""
WINDOWS_HEADER, ELF_HEADER = "^4d5a", "^7f454c46"
"""Regexes over a file's first bytes in hex, which CMake can evaluate too."""


@cache
def native_header() -> str:
    return f"{_header('/bin/sh')[-4:]}$"


def _header(path: str | Path) -> str:
    with open(path, "rb") as file:
        return file.read(HEADER_BYTES).hex()


def needs_emulator(path: str | Path) -> bool:
    """True for a binary of another processor, or of Windows."""
    header = _header(path) if os.path.isfile(path) and os.access(path, os.R_OK) else ""
    if re.search(ELF_HEADER, header):
        return not re.search(native_header(), header)
    return bool(re.search(WINDOWS_HEADER, header))


def emulator_variables(cross: CrossTools, prefix: Path) -> dict[str, str]:
    """Tell QEMU and Wine where the host's libraries are. Windows has no RUNPATH."""
    if not cross.is_windows:
        return {"QEMU_LD_PREFIX": cross.system_root}
    system = (f"{cross.system_root}/{each}" for each in ("bin", "lib"))
    folders = (f"{prefix}/bin", f"{prefix}/lib", cross.compiler_libraries, *system)
    return {"WINEPATH": ";".join(f"Z:{each}" for each in folders), "WINEDEBUG": "-all,err+module"}


def write_emulator(
    file: Path, cross: CrossTools, prefix: Path, libraries: Sequence[str] = ()
) -> None:
    """A script that runs its arguments under the emulator. `libraries` are searched last."""
    settings = [f"{k}={shlex.quote(v)}" for k, v in emulator_variables(cross, prefix).items()]
    if libraries:
        searched = shlex.quote(os.pathsep.join(libraries))
        settings.append(f"LD_LIBRARY_PATH=${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}{searched}")
    write_script(file, f'{" ".join(settings)} exec {shlex.join(cross.emulator)} "$@"')


def write_script(file: Path, line: str) -> None:
    file.write_bytes(os.fsencode(f"#!/bin/sh\n{line}\n"))
    file.chmod(0o755)
