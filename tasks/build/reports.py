"""Reads what the compiler wrappers report: each command, and the files that it used.

`tasks/recipes/wrappers.py` writes a few files for a command, named alike but for the suffix.
The archiver's wrappers add a line to one file for each call.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tasks.recipes.build_env import BuildEnv

_DEPFILE_WORD = re.compile(r"(?:\\[ #]|[^\s])+")
_DEPFILE_ESCAPE = re.compile(r"\\([ #])|\$(\$)")
_LINKER_INPUT = re.compile(r"^(\S.*):$", re.MULTILINE)
_OUTPUT = re.compile(r"(\d+) (\d+) (\d+)\.(\d{9}) (?P<output>.+)\n")
_NOT_FILES = ("/dev/", "/proc/", "/sys/")


def reported_files(env: BuildEnv) -> set[str]:
    """Every path that a compiler or linker has named."""
    files: set[str] = set()
    for report in env.reports.iterdir():
        if report.suffix == ".depfile":
            files.update(_DEPFILE_WORD.findall(_text(report)))
        elif report.suffix == ".headers":
            files.update(_text(report).splitlines())
        elif report.suffix == ".link":
            files.update(_LINKER_INPUT.findall(_text(report)))
    if env.ninja_depfiles.exists():
        # Ninja removes a depfile that it has taken in. It is not told of a custom command's.
        for name in _text(env.ninja_depfiles).split("\0")[:-1]:
            with suppress(FileNotFoundError):
                files.update(_DEPFILE_WORD.findall(_text(env.build / name)))
    return set(map(_unescaped, files))


def reported_links(env: BuildEnv) -> dict[str, tuple[int, list[str]]]:
    """The mtime and inputs of each linked file that is still as its linker left it."""
    links = {}
    for report in env.reports.glob("*.output"):
        listing, written = report.with_suffix(".link"), _OUTPUT.fullmatch(_text(report))
        if written and listing.exists() and (mtime := _mtime_if_intact(env, written)):
            inputs = map(_unescaped, _LINKER_INPUT.findall(_text(listing)))
            links[written["output"]] = (mtime, list(dict.fromkeys(inputs)))
    return links


def reported_archives(env: BuildEnv) -> dict[str, tuple[int, int]]:
    """For each archive that is still as an archiver left it: how many calls wrote it, and when."""
    calls = list(_OUTPUT.finditer(_text(env.archives) if env.archives.exists() else ""))
    counts = Counter(each["output"] for each in calls)
    return {
        output: (counts[output], mtime)
        for output, last in {each["output"]: each for each in calls}.items()
        if (mtime := _mtime_if_intact(env, last))
    }


def _mtime_if_intact(env: BuildEnv, written: re.Match[str]) -> int | None:
    inode, size, seconds, nanoseconds, output = written.groups()
    status = (env.build / output).stat() if (env.build / output).exists() else None
    is_same = status and (status.st_ino, status.st_size) == (int(inode), int(size))
    return int(seconds + nanoseconds) if is_same else None


def reported_commands(env: BuildEnv) -> Iterator[tuple[str, str, list[str]]]:
    """The folder, source and words of each compile, but for Ninja's own. The last comes last."""
    for report in sorted(env.reports.glob("*.command"), key=lambda each: each.stat().st_mtime_ns):
        if len(fields := _text(report).split("\0")[:-1]) > 2:
            yield fields[0], fields[1], fields[2:]


def on_host(paths: Iterable[str], env: BuildEnv) -> Iterator[str]:
    """Those of the paths that are files of the host.

    CMake's own modules are left out: the key has that CMake, wherever it is installed.
    """
    cmake = Path(env.tools.commands["cmake"][0]).resolve().parents[1] / "share/cmake"
    homes = tuple(f"{each}/" for each in (env.root, env.real_root, env.alias) if each)
    for path in (each for each in paths if each.startswith("/")):
        if "/../" in path:
            folder, name = os.path.split(path)
            path = os.path.join(os.path.realpath(folder), name)
        if not path.startswith((*homes, *_NOT_FILES, f"{cmake}-")) and os.path.isfile(path):
            yield os.path.normpath(path)


def _text(file: Path) -> str:
    return os.fsdecode(file.read_bytes())


def _unescaped(word: str) -> str:
    return _DEPFILE_ESCAPE.sub(lambda match: match[1] or match[2], word)
