"""Carries object files from an old Ninja build directory into one configured from nothing.

An object is a function of its command and the files that it read. Ninja checks the command. Here,
an object is dropped if a file that it read has changed, or if a file has come or gone that it could
have found instead, or asked about. Everything else is generated and linked anew.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tasks.build.incremental.ninja import DEPS, LOG, NinjaDirectory
from tasks.build.incremental.tracking import name_of, names_in
from tasks.fs.digests import digest_file

_SEARCH_PATH = re.compile(r""" (?:-I ?|-isystem ?|-iquote ?)(?:"[^"]*"|\S+)""")
_OPTION_FILE = re.compile(r"""[@=]["']?([^\s"']+)""")


@dataclass(frozen=True)
class Suspects:
    """Absolute paths."""

    edited: frozenset[str]
    moved: frozenset[str]
    """Files that came or went."""
    relinked: bool


def salvage(
    before: NinjaDirectory,
    after: NinjaDirectory,
    suspects: Suspects,
    generate: Callable[[list[str]], None],
) -> int:
    """Gives the number of objects kept. `before` is left whole. Raises `ninja.Unreadable`."""
    old, new = before.path, after.path
    compiled = {edge.output: edge.command for edge in before.edges if edge.compiles}
    absolute = cache(lambda path: os.path.normpath(new / path))
    objects = {
        output: list(map(absolute, read))
        for output, read in before.dependencies.items()
        if output in compiled and output in after.outputs and not output.startswith(("/", "../"))
        if (old / output).is_file() and not (new / output).exists()
    }
    generated = (before.outputs ^ after.outputs) - compiled.keys()
    is_stale = _Judge(old, new, suspects, generated, objects.values())
    kept = {o: read for o, read in objects.items() if not is_stale(compiled[o], read)}

    for output in kept:
        (new / output).parent.mkdir(parents=True, exist_ok=True)
        stem = os.path.splitext(output)[0]
        for name in (output, f"{stem}.dwo", f"{stem}.gcno"):
            if (old / name).is_file():
                os.link(old / name, new / name)
    if kept:
        header, *rows = before.log_lines() or [[""]]
        rows = [row for row in rows if len(row) == 5 and row[3] in kept]
        (new / LOG).write_bytes(os.fsencode("".join("\t".join(r) + "\n" for r in [header, *rows])))
        shutil.copyfile(old / DEPS, new / DEPS)

    # Generated headers that come out the same must not look new, and the others must.
    read = set[str]().union(*kept.values())
    inside = {
        os.path.relpath(path, new) for path in read if path.startswith(f"{new}/")
    } - kept.keys()
    later = {name for name in inside if not (new / name).exists()}
    _restore_times(old, new, inside - later)
    if goals := sorted(later & after.outputs):
        generate(goals)
    _restore_times(old, new, later)
    return len(kept)


def _restore_times(old: Path, new: Path, names: Iterable[str]) -> None:
    for name in names:
        if (new / name).is_symlink() or not (new / name).is_file():
            continue
        if _same(old / name, new / name):
            status = (old / name).stat()
            os.utime(new / name, ns=(status.st_atime_ns, status.st_mtime_ns))
        else:
            os.utime(new / name)


class _Judge:
    def __init__(
        self,
        old: Path,
        new: Path,
        suspects: Suspects,
        generated: set[str],
        reads: Iterable[list[str]],
    ) -> None:
        self._old, self._new, self._suspects = old, new, suspects
        self._unit = str(new.parent)
        self._real = cache(os.path.realpath)
        self._taints, self._remade = cache(self._file_taints), cache(self._file_remade)
        # An edited file that no compiler reported may still have been read, as by `.incbin`.
        unreported = suspects.edited - set(map(self._real, set().union(*reads)))
        self._names = set(map(name_of, suspects.moved | unreported | generated))

    def __call__(self, command: str, read: list[str]) -> bool:
        # Of a compiler in the prefix or the source, the depfile lists nothing.
        program = command.partition(" -")[0]
        if self._unit in program.replace(f"{self._unit}/programs/", ""):
            return True
        arguments = _SEARCH_PATH.sub("", command.replace(self._unit, "/unit"))
        if not self._names.isdisjoint(map(name_of, arguments.split())):
            return True
        options = (os.path.normpath(self._new / each) for each in _OPTION_FILE.findall(arguments))
        return any(map(self._remade, options)) or any(map(self._taints, read))

    def _file_remade(self, path: str) -> bool:
        """Whether a file that the build makes, such as a list of flags, may be another now."""
        path = re.sub("^/unit", lambda _: self._unit, path)
        earlier = self._as_it_was(path)
        return earlier != path and os.path.isfile(earlier) and not _same(earlier, path)

    def _file_taints(self, path: str) -> bool:
        real, earlier = self._real(path), self._as_it_was(path)
        if real in self._suspects.edited or name_of(path) in self._names:
            return True
        # A link that the build made may lead elsewhere now, and one in the source does.
        if earlier != path and self._real(earlier) not in (earlier, real):
            return True
        if self._suspects.relinked and path.startswith(self._unit) and real != path:
            return True
        if not (self._names or path.startswith(self._unit)):
            return False
        names = names_in(earlier)
        # No depfile lists what the assembler reads.
        return b".incbin" in names or not self._names.isdisjoint(names)

    def _as_it_was(self, path: str) -> str:
        inside = path.startswith(f"{self._new}/")
        return f"{self._old}{path.removeprefix(str(self._new))}" if inside else path


def _same(one: str | Path, other: str | Path) -> bool:
    return all(map(os.path.isfile, (one, other))) and digest_file(one) == digest_file(other)
