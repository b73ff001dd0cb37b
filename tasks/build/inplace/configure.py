"""Configures in an empty folder at the usual path, and then puts the kept outputs back."""

import os
from collections.abc import Iterable

from tasks.build.inplace.audit import is_on_host
from tasks.build.inplace.files import CONFIGURED, SCRATCH, UnitFiles, copy, set_date
from tasks.build.inplace.log import CONFIGURE, Command, CommandLog
from tasks.build.inplace.recorder import Recorder, Run, Scene
from tasks.fs.digests import digest_value
from tasks.fs.elf import read_soname
from tasks.fs.files import names, remove
from tasks.fs.manifests import FILE
from tasks.host.files import HostFiles
from tasks.keys.footprint import ABSENT, KIND, NAMES, Tree, aspect_of, change, display, split
from tasks.observe import accesses
from tasks.observe.accesses import COMMAND, IS_FILE

SONAME = "//soname"
"""The aspect of a shared library that CMake reads, to write the link commands."""
_SET_ASIDE = "set-aside"
_NINJA_LOGS = ("build/.ninja_log", "build/.ninja_deps")
_BUILD_SYSTEM = "build system"


class ConfigureRecorder(Recorder):
    """Tells the build system's own process from the programs that the project has it run.

    That process takes the size of every source, and opens every library, to write its build files.
    The project learns neither unless its scripts ask.
    """

    def __init__(self, scene: Scene, command: Command, end_marker: str | None) -> None:
        """`end_marker` is the file that the build system writes once the scripts have ended.

        It is empty if there is none, and None if the command is itself the project's script.
        """
        super().__init__(scene, command)
        self.read: set[str] = set()
        self.measured: set[str] = set()
        """The files whose size the build system's process took while scripts ran."""
        self.read_late: set[str] = set()
        self._marker = end_marker
        self._is_late = False
        if end_marker is not None:
            self.options = "r"
            self._groups[COMMAND] = (self.root, _BUILD_SYSTEM)

    def _look(self, run: Run, driver: str, action: int, kind: int, path: str) -> list[int]:
        if driver == _BUILD_SYSTEM and kind == IS_FILE:
            if action == accesses.STAT:
                action = accesses.EXISTS
                if not self._is_late:
                    self.measured.add(path)
            elif action == accesses.READ and self._is_late and path.startswith("prefix/"):
                action = accesses.EXISTS
                self.read_late.add(path)
            elif action == accesses.READ:
                self.read.add(path)
        return super()._look(run, driver, action, kind, path)

    def _write(self, run: Run, driver: str, action: int, kind: int, path: str) -> None:
        self._is_late |= driver == _BUILD_SYSTEM and path == self._marker
        super()._write(run, driver, action, kind, path)

    def add_facts(self, asks_sizes: bool, read_whole: Iterable[str]) -> None:
        """`read_whole` are the absolute paths that the build system lists as its inputs."""
        given, root = self._files.given, self._files.root
        whole = set(map(os.path.realpath, read_whole))
        for path in self.read_late | (self.measured if asks_sizes else set()):
            if (value := given.value(path)).startswith(FILE):
                is_linked = path not in self.measured or not asks_sizes
                soname = read_soname(f"{root}/{path}") if is_linked else None
                if soname is None or f"{root}/{path}" in whole:
                    self.root.facts.add(self._log.number(path, value))
                else:
                    self.root.facts.add(self._log.number(path + SONAME, soname))


def why_reconfigure(log: CommandLog, settings: str, given: Tree, host: HostFiles, root: str) -> str:
    """Why configuring might now give another result. Empty if it cannot. The prefix is staged."""
    if log.summary.settings is None:
        return "the last configuration did not finish"
    if log.summary.settings != settings:
        return "the recipe changed"
    facts = sorted(map(log.facts.__getitem__, log.commands[CONFIGURE].facts))
    on_host = [fact for fact in facts if is_on_host(fact[0])]
    for (name, seen), now in zip(on_host, host.describe([n for n, _ in on_host]), strict=True):
        if now != seen:
            return change(name, seen, now)
    for name, seen in facts:
        path, aspect = split(name)
        if is_on_host(name) or path.partition("/")[0] in SCRATCH:
            continue
        if aspect == NAMES:
            before, present = set(filter(None, seen.split("/"))), given.names(path)
            own = log.commands[CONFIGURE]
            for each in sorted(before ^ present):
                inner = f"{path}/{each}"
                if each in present or not (inner in own.outputs or inner in own.folders):
                    return f"{display(inner)} was {'added' if each in present else 'removed'}"
        elif aspect == SONAME:
            if given.value(path) == ABSENT or read_soname(f"{root}/{path}") != seen:
                return f"the SONAME of {display(path)} changed"
        elif (now := aspect_of(given.value(path), aspect)) != seen:
            is_edit = aspect != KIND and ABSENT not in (seen, now)
            return f"configuring read {display(path)}" if is_edit else change(name, seen, now)
    return ""


def set_outputs_aside(files: UnitFiles) -> None:
    """They stay there until configuring has succeeded, in this run or a later one."""
    os.makedirs(folder := f"{files.root}/{_SET_ASIDE}", exist_ok=True)
    marks = {path: each[-1].outputs[path][1] for path, each in files.writers.items()}
    intact = [path for path, mark in marks.items() if mark and files.mark_at(path) == mark]
    for path in (*intact, *(each for each in _NINJA_LOGS if files.mark_at(each))):
        # A configure that failed may have left Ninja's logs of its own.
        if not (path in _NINJA_LOGS and os.path.exists(f"{folder}/{_aside_name(path)}")):
            os.rename(f"{files.root}/{path}", f"{folder}/{_aside_name(path)}")


def put_outputs_back(files: UnitFiles) -> None:
    folder = f"{files.root}/{_SET_ASIDE}"
    there, made = set(os.listdir(folder)) if os.path.isdir(folder) else set(), set()
    for path in (*files.writers, *_NINJA_LOGS) if there else ():
        if (name := _aside_name(path)) in there:
            try:
                if (parent := os.path.dirname(f"{files.root}/{path}")) not in made:
                    os.makedirs(parent, exist_ok=True)
                    made.add(parent)
                os.replace(f"{folder}/{name}", f"{files.root}/{path}")
            except OSError:
                continue  # Configuring has put something else there, so its command runs again.
    remove(folder)


def discard_set_aside(root: str) -> None:
    remove(f"{root}/{_SET_ASIDE}")


def _aside_name(path: str) -> str:
    return digest_value(path)[:32]


def keep_configuration(root: str, new: Command, old: Command | None, first_ns: int) -> None:
    """Copy what configuring wrote, and date it as if the first configure had written it.

    A file that differs keeps its old date too: the commands that read it are found by content.
    """
    new.folders = {f: True for f in new.folders if not f.startswith(SCRATCH)}
    for top in SCRATCH:
        new.folders |= {f"{top}/{n}": True for n, is_folder in names(f"{root}/{top}") if is_folder}
    remove(f"{root}/{CONFIGURED}")
    for path, (value, mark, when) in new.outputs.items():
        if mark:
            if old:
                earlier = old.outputs.get(path, ("", None))[1]
                mtime = earlier[1] if earlier else min(mark[1], first_ns)
                new.outputs[path] = (value, set_date(f"{root}/{path}", mark, mtime), when)
            copy(f"{root}/{path}", f"{root}/{CONFIGURED}/{path}")
