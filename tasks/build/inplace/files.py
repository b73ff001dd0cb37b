"""The files of a unit's folder: what it was given, what configuring wrote, and commands' outputs.

Paths are relative to the unit's folder. The *base* is what is there before anything is compiled.
"""

import os
import shutil
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress

from tasks.build.inplace.log import CONFIGURE, OPEN, Command, CommandLog, Mark, Output
from tasks.build.source_copies import SourceCopies
from tasks.fs.digests import digest_file
from tasks.fs.files import entries, remove
from tasks.fs.manifests import FILE, FOLDER, LINK, Entry, parents
from tasks.keys.footprint import ABSENT, Tree, display, value_of
from tasks.sources.scan import SOURCE, WORKSPACE
from tasks.workspace.paths import INSTALL_PREFIX

SCRATCH = ("build", "destination", "home", "tmp")
"""The folders that are empty before configuring."""
SOURCES = (WORKSPACE, SOURCE)
CONFIGURED = "configured"
"""Holds a copy of each file that configuring wrote."""
NINJA_FILES = ("/.ninja_log", "/.ninja_deps", "/.ninja_lock", ".recompact", ".ninja_log.restat")
"""Ninja's own records, which only decide what it runs."""


def mark_of(status: os.stat_result) -> Mark:
    return status.st_mode, status.st_mtime_ns, status.st_size


def is_source(path: str) -> bool:
    return path.partition("/")[0] in SOURCES


class UnitFiles:
    def __init__(self, root: str, given: Tree, log: CommandLog, sources: SourceCopies) -> None:
        self.root = root
        self.given = given
        self._log = log
        self._sources = sources
        configure = log.commands.get(CONFIGURE) or Command(CONFIGURE)
        self.configured = configure.outputs
        own = dict.fromkeys(configure.folders, FOLDER)
        own |= {path: output[0] for path, output in configure.outputs.items()}
        self.base = Tree({**given.values, **own}) if own else given
        self.writers: dict[str, list[Command]] = {}
        """The commands that wrote each path, in the order in which they did."""
        self.made_names: dict[str, set[str]] = {}
        """For each folder, the names in it that are, or were, outputs or lead to outputs."""
        for command in log.commands.values():
            for path in command.outputs if command is not configure else ():
                self.add_writer(path, command)

    def add_writer(self, path: str, command: Command) -> None:
        writers = self.writers.setdefault(path, [])
        if command not in writers:
            writers.append(command)
        if writers[1:]:
            writers.sort(key=lambda each: each.outputs[path][2])
        while path:
            path, _, name = path.rpartition("/")
            if name in (names := self.made_names.setdefault(path, set())):
                break
            names.add(name)

    def output_at(self, path: str) -> Output | None:
        writers = self.writers.get(path)
        return writers[-1].outputs[path] if writers else self.configured.get(path)

    def value(self, path: str) -> str:
        """What the records say is at a path now."""
        if not (output := self.output_at(path)):
            return self.base.value(path)
        return output[0] if output[1] else ABSENT

    def outputs_below(self, folder: str) -> Iterable[str]:
        for path in (f"{folder}/{name}" for name in self.made_names.get(folder, ())):
            yield from [path] if path in self.writers else self.outputs_below(path)

    def names_in(self, folder: str, without: Command | None = None) -> set[str]:
        """As the records have them, but for the outputs of one command."""
        found = self.base.names(folder)
        for name in self.made_names.get(folder, ()):
            if writers := self.writers.get(path := f"{folder}/{name}"):
                if without not in writers:
                    (found.discard if self.value(path) == ABSENT else found.add)(name)
            elif any(self.outputs_below(path)):
                found.add(name)
        return found

    def look_at(self, path: str) -> tuple[str, Mark | None]:
        """What is on disk. A folder, a pipe and a socket are no outputs, and have no mark."""
        file = f"{self.root}/{path}"
        try:
            status = os.lstat(file)
            if stat.S_ISLNK(status.st_mode):
                return value_of(Entry(LINK, value=os.readlink(file))), mark_of(status)
            if stat.S_ISREG(status.st_mode):
                entry = Entry(FILE, status.st_mode & 0o777, digest_file(file))
                return value_of(entry), mark_of(status)
        except OSError:
            return ABSENT, None
        return FOLDER if stat.S_ISDIR(status.st_mode) else ABSENT, None

    def mark_at(self, path: str) -> Mark | None:
        try:
            return mark_of(os.lstat(f"{self.root}/{path}"))
        except OSError:
            return None

    def adopt(self, command: Command, path: str) -> None:
        """Record a file that rock has written on behalf of a command."""
        command.outputs[path] = (*self.look_at(path), 0)
        self.add_writer(path, command)

    def wanted_folders(self) -> set[str]:
        commands = self._log.commands.values()
        return {f"destination{INSTALL_PREFIX}"}.union(*(each.folders for each in commands))

    def reconcile(self) -> dict[Command, str]:
        """Leave on disk only what is recorded. Gives the commands whose outputs are not intact."""
        marks = {path: output[1] for path, output in self.configured.items()}
        marks |= {path: each[-1].outputs[path][1] for path, each in self.writers.items()}
        folders, intact, emptied = self.wanted_folders(), set(), []

        def keep(path: str, status: os.stat_result) -> bool:
            if stat.S_ISDIR(status.st_mode) and not marks.get(path):
                emptied.append(path)
                return self.given.value(path) in (ABSENT, FOLDER)
            if marks.get(path) == mark_of(status):
                intact.add(path)
            return path in intact or (path.endswith(NINJA_FILES) and path not in self.given.values)

        self._sources.sync(keep)
        for top in SCRATCH:
            for name, status in entries(f"{self.root}/{top}"):
                if not keep(f"{top}/{name}", status):
                    remove(f"{self.root}/{top}/{name}")
        self._remove_if_empty(set(emptied) - folders)
        for folder in folders.difference(emptied):
            with suppress(OSError):
                os.makedirs(f"{self.root}/{folder}")
        lost = []
        for path in marks.keys() - intact:
            if marks[path]:
                lost.append(path)
            elif is_source(path):  # A command has removed it.
                remove(f"{self.root}/{path}")
        self.restore([path for path in lost if path not in self.writers])
        why = "its output {} is missing or altered".format
        return {c: why(display(path)) for path in lost for c in self.writers.get(path, ())}

    def undo(self, command: Command) -> list[Command]:
        """Put the base back in place of its outputs. Other writers of those lose theirs too."""
        undone, paths = [command], []
        for each in undone:
            for path in each.outputs:
                undone += (other for other in self.writers.pop(path, ()) if other not in undone)
                paths.append(path)
        self.restore(paths)
        for each in undone:
            each.state, each.earlier, each.outputs = OPEN, each.earlier | each.outputs, {}
            self._remove_if_empty(folder for folder, is_own in each.folders.items() if is_own)
        return undone

    def remove_commands(self, commands: list[Command]) -> list[Command]:
        """They are no longer part of the build. Gives the other commands that were undone."""
        undone = {other for each in commands for other in self.undo(each)}
        self._log.drop(commands)
        emptied = {folder for each in commands for p in each.earlier for folder in parents(p)}
        self._remove_if_empty(emptied - self.wanted_folders())
        return list(undone.difference(commands))

    def restore(self, paths: Collection[str]) -> None:
        sources = set()
        for path in paths:
            remove(file := f"{self.root}/{path}")
            if not (output := self.configured.get(path)):
                if is_source(path) and self.given.value(path) not in (ABSENT, FOLDER):
                    sources.add(path)
            elif output[1]:
                copy(f"{self.root}/{CONFIGURED}/{path}", file)
        if sources:
            self._sources.restore(sources)

    def _remove_if_empty(self, folders: Iterable[str]) -> None:
        for folder in sorted(folders, reverse=True):
            if "/" in folder and self.base.value(folder) != FOLDER:
                with suppress(OSError):
                    os.rmdir(f"{self.root}/{folder}")


def copy(source: str, target: str) -> None:
    """With its mode and times."""
    os.makedirs(os.path.dirname(target), exist_ok=True)
    shutil.copy2(source, target, follow_symlinks=False)


def set_date(file: str, mark: Mark, mtime_ns: int) -> Mark:
    os.utime(file, ns=(mtime_ns, mtime_ns), follow_symlinks=False)
    return mark[0], mtime_ns, mark[2]
