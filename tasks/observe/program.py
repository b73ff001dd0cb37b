"""Compiles the observer. The wheel's build hook runs this file, so it imports nothing of rock."""

import os
import shlex
import subprocess
import zlib
from pathlib import Path

_FOLDER = Path(__file__).parent


def compiled_observer() -> Path:
    """Its name has a checksum of its source, so a checkout never runs an outdated one.

    Raises `OSError` if it is not there and cannot be compiled.
    """
    source = _FOLDER / "observer.c"
    checksum = zlib.crc32(source.read_bytes() + (_FOLDER / "calls.h").read_bytes())
    program = _FOLDER / f"observer-{checksum:08x}"
    if not program.exists():
        partial = program.with_name(f"{program.name}.{os.urandom(6).hex()}")
        compiler = shlex.split(os.environ.get("CC_FOR_BUILD", "cc"))
        done = subprocess.run([*compiler, "-O2", "-o", partial, source], capture_output=True)
        if done.returncode:
            said = done.stderr.decode(errors="replace").splitlines()
            raise OSError(next((line for line in said if "error" in line), "cc failed"))
        partial.chmod(0o755)
        partial.replace(program)
    return program
