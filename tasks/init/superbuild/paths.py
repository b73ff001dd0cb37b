"""Rewrites the absolute paths in a project's arguments with rock's variables."""

import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from tasks.init.superbuild.credentials import REFERENCE, without_written_passwords
from tasks.init.superbuild.destinations import Use, use_of
from tasks.init.superbuild.evaluate import ExternalProject, SuperBuild
from tasks.secret import hide
from topology.graph.inputs import is_outside

SOURCE, BUILD, INSTALL = "${ROCK_SOURCE}", "${ROCK_BUILD}", "${ROCK_INSTALL}"
PREFIX, WORKSPACE = "${ROCK_PREFIX}", "${ROCK_WORKSPACE}"
UNEVALUATED = "CMake did not evaluate its generator expression"

_START = r"(?:^|(?<=[=:;,\s'\"])|(?<=-[IL])|(?<=-isystem))"
_REST = r"(?:/[^\s:;,'\"]*)?(?![^\s:;,'\"])"
_SETS_PREFIX = re.compile(
    r"(?:^| )(?:-D ?CMAKE_INSTALL_PREFIX(?::\w+)?=|--(?:install-)?prefix[= ]|(?:PREFIX|prefix)=)$"
)
_COMPILER = re.compile(r"(.+-)?(g?cc|[gc]\+\+|clang(\+\+)?|gfortran)(-[\d.]+)?")
_BINUTIL = re.compile(r"(.+-)?(ar|ranlib|nm|strip|ld|as|objcopy|objdump)(-[\d.]+)?")


class Unportable(Exception):
    """An argument that has no equal under rock. The text says why."""


class Folders:
    """What each folder of a super-build is for."""

    def __init__(self, build: SuperBuild, root: Path, downloaded: set[str]) -> None:
        self.build = build
        self.root = root
        self.downloaded = downloaded
        """The projects whose source folder is filled at build time."""
        self.installers: dict[str, set[str]] = {build.install_prefix: set()}
        """The projects that install into each folder."""
        for project in build.projects.values():
            self.installers.setdefault(project.folders["INSTALL"], set())
            words = project.words()
            for before, word in zip(["", *words], words, strict=False):
                head, slash, tail = word.partition("/")
                if slash and _SETS_PREFIX.search(head or f"{before} "):
                    self.add_prefix(project.name, slash + tail)
        for project in build.projects.values():
            self._add_copy_destinations(project)
        known = {str(root), str(build.source), str(build.scratch), *self.installers}
        known |= {folder for each in build.projects.values() for folder in each.folders.values()}
        folders = "|".join(map(re.escape, sorted(known - {"/"}, key=len, reverse=True)))
        self.absolute_path = re.compile(rf"{_START}(?:(?:{folders}){_REST}|/[^/\s:;,'\"]+{_REST})")
        files = {call.file for call in build.calls if not call.file.startswith(str(build.scratch))}
        self.written = "\n".join(Path(file).read_text(errors="replace") for file in files)
        """The super-build's own code. A path that is not spelt in it came from this machine."""

    def add_prefix(self, project: str, folder: str) -> None:
        if (folder := os.path.normpath(folder)) not in ("/", "/usr"):
            self.installers.setdefault(folder, set()).add(project)

    def _add_copy_destinations(self, project: ExternalProject) -> None:
        """An install command may fill a folder that no project names as its prefix."""
        projects, scratch = self.build.projects.values(), re.escape(str(self.build.scratch))
        known = [*self.installers, *(f for each in projects for f in each.folders.values())]
        for word in project.values("INSTALL_COMMAND"):
            found = re.search(rf"({scratch}/.+?)(/(bin|lib|lib64|include|share)(/.*)?)?$", word)
            is_new = found and not any(_within(found[0], each) for each in known)
            if found and is_new and (found[2] or word.startswith("DESTDIR=")):
                self.add_prefix(project.name, found[1])

    def owner(self, path: str) -> str | None:
        """The one project that builds or installs into the folder around a path, if any."""
        owners = [
            each.name
            for each in self.build.projects.values()
            if any(_within(path, each.folders[kind]) for kind in ("BINARY", "STAMP"))
        ]
        for folder, names in self.installers.items() if not owners else ():
            owners += names if _within(path, folder) else ()
        return owners[0] if len(owners) == 1 else None

    def made_in_prefixes(self) -> set[str]:
        """The folders that configuring the super-build has made where its projects install."""
        scratch, projects = str(self.build.scratch), self.build.projects.values()
        own = [folder for each in projects for folder in each.folders.values()]
        return {
            str(folder.relative_to(top))
            for top in self.installers
            if _within(top, scratch) and not any(_within(e, top) and e != top for e in own)
            for folder in Path(top).rglob("*")
            if folder.is_dir()
        }

    def relative(self, path: str) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def shown(self, text: str) -> str:
        """A text for a comment, with no password and no path of this machine."""

        def short(found: re.Match[str]) -> str:
            path = os.path.normpath(found[0])
            if _within(path, str(self.root)):
                return self.relative(path)
            return path if path in self.written else f".../{os.path.basename(path)}"

        return REFERENCE.sub(r"\1\2", self.absolute_path.sub(short, hide(text)))


@dataclass
class PathRewriter:
    """For one project. It collects what the rewritten paths need."""

    folders: Folders
    project: ExternalProject
    inputs: set[str] = field(default_factory=set)
    used_projects: set[str] = field(default_factory=set)
    used_sources: set[str] = field(default_factory=set)
    used_builds: set[str] = field(default_factory=set)
    compilers: set[str] = field(default_factory=set)
    guesses: dict[str, str] = field(default_factory=dict)
    """The arguments that may name either a destination or a dependency, with what was chosen."""

    def rewrite(self, text: str, installing: bool = False, before: str = "") -> str:
        """`before` is the argument before this one. Raises `Unportable`."""
        if "$<" in text:
            raise Unportable(UNEVALUATED)
        text = without_written_passwords(text)
        return self.folders.absolute_path.sub(
            lambda found: self._path(found[0], text[: found.start()] or f"{before} ", installing),
            text,
        )

    def _path(self, written: str, context: str, installing: bool) -> str:
        path, folders = os.path.normpath(written), self.folders
        slash = "/" if written.endswith("/") else ""
        if _within(path, str(folders.build.scratch)) and os.path.isfile(path):
            raise Unportable(f"the super-build generates {os.path.basename(path)}")
        candidates = [each for each in self._candidates() if _within(path, each[0])]
        folder, kind, owner = max(candidates, key=lambda each: len(each[0]), default=("", "", ""))
        rest = path[len(folder) :]
        if kind == "INSTALL":
            return self._installed(folder, rest, context, installing) + rest + slash
        if kind in ("SOURCE", "BINARY") and owner == self.project.name:
            return (SOURCE if kind == "SOURCE" else BUILD) + rest + slash
        if kind == "SOURCE":
            self.used_sources.add(owner)
            return f"{PREFIX}/src/{owner}{rest}{slash}"
        if kind == "BINARY":
            self.used_builds.add(owner)
            return PREFIX + rest + slash
        if kind:
            raise Unportable("it names a folder of the super-build's own build directory")
        name = os.path.basename(path)
        if (_COMPILER.fullmatch(name) or _BINUTIL.fullmatch(name)) and _is_on_path(path):
            self.compilers.update([name] if _COMPILER.fullmatch(name) else [])
            return name
        if not is_outside(relative := folders.relative(path)):
            if relative == "." or not os.path.exists(path):
                raise Unportable(f"it names {relative}, which cannot be one of its inputs")
            self.inputs.add(f"/{relative}" if "/" not in relative else relative)
            return f"{WORKSPACE}/{relative}{slash}"
        if written in folders.written:
            return written
        raise Unportable("it names a path of this machine")

    def _candidates(self) -> list[tuple[str, str, str]]:
        """Each folder, its kind and its project. Of two uses of one folder, the earlier wins."""
        folders, own = self.folders, self.project
        others = [each for each in folders.build.projects.values() if each is not own]
        return [
            *((own.folders[kind], kind, own.name) for kind in ("SOURCE", "BINARY")),
            *((folder, "INSTALL", "") for folder in folders.installers),
            *(
                (e.folders["SOURCE"], "SOURCE", e.name)
                for e in others
                if e.name in folders.downloaded
            ),
            *((each.folders["BINARY"], "BINARY", each.name) for each in others),
            *((own.folders[kind], kind, "") for kind in ("TMP", "STAMP", "DOWNLOAD", "LOG")),
            (str(folders.build.scratch), "SCRATCH", ""),
        ]

    def _installed(self, folder: str, inside: str, context: str, installing: bool) -> str:
        """One shared folder is both where a project installs and where it finds the others."""
        name, installers = self.project.name, self.folders.installers
        projects = self.folders.build.projects.values()
        owners = installers[folder] or {e.name for e in projects if e.folders["INSTALL"] == folder}
        has_other = any(name in each for other, each in installers.items() if other != folder)
        others = (each.name for each in projects if each.name != name)
        use = use_of(context, inside, installing or owners == {name}, name, others)
        if name not in owners and (has_other or (use is Use.UNKNOWN and len(owners) == 1)):
            use = Use.SEARCHING
        if use is Use.UNKNOWN:
            # Without a dependency, there is nothing to find.
            use = Use.SEARCHING if self.folders.build.depends[name] else Use.INSTALLING
            self.guesses[context + folder + inside] = INSTALL if use is Use.INSTALLING else PREFIX
        if use is Use.INSTALLING:
            return INSTALL
        if len(owners) == 1:
            self.used_projects |= owners - {name}
        return PREFIX


def _is_on_path(program: str) -> bool:
    found = shutil.which(os.path.basename(program))
    return bool(found and os.path.realpath(found) == os.path.realpath(program))


def _within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")
