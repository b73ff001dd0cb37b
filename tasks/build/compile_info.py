"""What editors, debuggers and coverage tools need of a build directory, such as generated code.

It is stored as a tree of its own, which a result names by digest. So it reaches every cache that
the result reaches, and is downloaded only by those who use it.
"""

import json
import os
import shlex
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tasks.build.source_copies import CODE_SUFFIXES
from tasks.cache.store import Store
from tasks.fs.digests import canonical
from tasks.fs.files import entries, names
from tasks.fs.manifests import tree_digest
from tasks.recipes.build_env import BuildEnv
from tasks.sources.scan import SOURCE, WORKSPACE

COMMANDS = "commands.json"
COVERAGE_NOTES = ".gcno"
SPLIT_DWARF = ".dwo"
_BINARY = (COVERAGE_NOTES, SPLIT_DWARF)
UNIT = "/@ROCK_UNIT@"
"""Stands for the unit's folder, in the commands and in generated code."""
_VERSION = 1


class CompileCommand(NamedTuple):
    directory: str
    file: str
    arguments: list[str]


def store_compile_info(env: BuildEnv, sources: Collection[str], store: Store) -> str:
    """Gives its digest, or "" if nothing was compiled. `sources` are the files of the copy."""
    commands = {each.file: each for each in _commands(env) if _is_real(each.file)}
    if not commands:
        return ""
    portable = partial(env.paths.with_root_as, UNIT)
    listed = [
        (portable(folder), portable(file), list(map(portable, arguments)))
        for folder, file, arguments in sorted(commands.values())
    ]
    with store.scratch() as scratch:
        (folder := scratch / "files").mkdir()
        (folder / COMMANDS).write_bytes(canonical({"version": _VERSION, "commands": listed}))
        for path in _generated(env.root, sources):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            if path.endswith(_BINARY):
                shutil.copyfile(env.root / path, folder / path)
            else:
                text = os.fsdecode((env.root / path).read_bytes())
                (folder / path).write_bytes(os.fsencode(portable(text)))
        for path, status in entries(folder):  # Whatever the caller's umask is.
            (folder / path).chmod(0o755 if stat.S_ISDIR(status.st_mode) else 0o644)
        return tree_digest(store.put_folder(folder))


def has_compile_info(outputs: Collection[str]) -> bool:
    """True if a command that wrote these files may have changed what is stored."""
    return any(path.endswith((*CODE_SUFFIXES, *_BINARY)) for path in outputs)


def read_commands(file: Path) -> list[CompileCommand]:
    """Empty if another version of rock wrote them."""
    document = json.loads(file.read_bytes())
    is_known = document["version"] == _VERSION
    return list(map(CompileCommand._make, document["commands"])) if is_known else []


def _commands(env: BuildEnv) -> Iterator[CompileCommand]:
    """The build system's own list also has what is not compiled yet, or not through a wrapper."""
    found = list(_reported_commands(env))
    with suppress(OSError, ValueError, LookupError, TypeError):  # A script may write anything.
        text = os.fsdecode((env.build / "compile_commands.json").read_bytes())
        for each in json.loads(text, strict=False):
            words = each.get("arguments") or _split(each["command"])
            found.append((each["directory"], each["file"], words))
    for folder, file, words in found:
        yield CompileCommand(folder, os.path.normpath(os.path.join(folder, file)), words)


def _reported_commands(env: BuildEnv) -> Iterator[tuple[str, str, list[str]]]:
    """The folder, source and words of each compile that a wrapper has noted, oldest first."""
    for report in sorted(env.reports.glob("*.command"), key=lambda each: each.stat().st_mtime_ns):
        for command in os.fsdecode(report.read_bytes()).split("\0[end]\0")[:-1]:
            folder, source, *words = command.split("\0")
            yield folder, source, words


def _split(command: str) -> list[str]:
    """shlex takes a millisecond for a long command, and few have quotes."""
    return shlex.split(command) if any(each in command for each in "\\'\"") else command.split()


def _is_real(file: str) -> bool:
    """Configure scripts remove most of their trial programs, and build systems keep a few."""
    trials = ("/CompilerId", "/CMakeCCompilerABI.", "/CMakeCXXCompilerABI.", "/meson-private/")
    return os.path.isfile(file) and not any(each in file for each in trials)


def _generated(root: Path, sources: Collection[str]) -> Iterator[str]:
    for top in ("build", WORKSPACE, SOURCE):
        for path in (f"{top}/{each}" for each, _ in names(root / top)):
            is_wanted = path.endswith((*CODE_SUFFIXES, *_BINARY)) and path not in sources
            if is_wanted and _is_real(f"{root}/{path}"):
                yield path
