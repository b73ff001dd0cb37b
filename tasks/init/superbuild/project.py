"""Turns one external project into an artifact.

A project whose commands are the usual ones of CMake, Meson or autotools gets that recipe, and with
it incremental builds. Any other gets its commands as a script.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tasks.host.toolchain import COMPILERS
from tasks.init.render import DraftArtifact, unique_name
from tasks.init.superbuild import options
from tasks.init.superbuild.commands import (
    STEPS,
    StepCommand,
    cmake_command,
    commands_of,
    shell_line,
    with_lists,
)
from tasks.init.superbuild.credentials import pass_variables, public_url, without_written_passwords
from tasks.init.superbuild.destinations import expected_folders
from tasks.init.superbuild.evaluate import Call, ExternalProject, cache_script, initial_cache
from tasks.init.superbuild.paths import (
    BUILD,
    INSTALL,
    PREFIX,
    SOURCE,
    Folders,
    PathRewriter,
    Unportable,
)
from tasks.init.superbuild.sources import patch_files, source_table
from tasks.init.superbuild.standard import configured_system, script_and_arguments, standard_steps
from tasks.recipes.build_env import SYSTEM_PATH
from topology.model.suites import INSTALL as INSTALL_SUITE
from topology.names import fold

_MAKE_VARIABLE = re.compile(r"\$\([A-Z_]+\)")
_KEYWORD = re.compile(r"[A-Z]+(_[A-Z]+)+")
_PLACES = {
    INSTALL: f"a place to install into ({INSTALL})",
    PREFIX: f"where a dependency is ({PREFIX})",
}
_NO_EQUAL = ("HTTP_USERNAME", "HTTP_PASSWORD", "HTTP_HEADER", "NETRC", "NETRC_FILE", "TLS_CAINFO")
_NO_EQUAL_GIT = ("GIT_CONFIG", "GIT_SUBMODULES", "GIT_SUBMODULES_RECURSE")


class ProjectImporter:
    def __init__(self, project: ExternalProject, name: str, folders: Folders) -> None:
        self.artifact = DraftArtifact(name, {})
        self.paths = PathRewriter(folders, project)
        self._project = project
        self._folders = folders
        self._tools: set[str] = set()

    def run(self, top_level_tests: list[StepCommand]) -> None:
        project, table = self._project, self.artifact.table
        commands = list(commands_of(project))
        table["source"] = self._source(commands)
        tests = [each for each in commands if each.step == "test"]
        commands = [each for each in commands if each.step != "test"]
        notes = list(self.artifact.notes)
        if not (build := self._recipe(commands)):
            self.artifact.notes = notes
            build = self._script(commands)
        if self._folders.build.needs_newer_cmake and "cmake" in str(build):
            build["toolchain"] = build.get("toolchain", {}) | {"cmake": "cmake"}
        table["tests"] = {}
        if [each.words for each in tests] == [["ctest"]]:
            table["tests"]["upstream"] = {"runner": "ctest", "tree": "build"}
        else:
            self._add_suite("upstream", tests)
        for test in top_level_tests:
            self._add_suite(test.step, [test])
        tools = self._tools | (self.paths.compilers - set(COMPILERS))
        table |= {"build": build | {"tools": sorted(tools)}}
        table |= {"inputs": sorted(self.paths.inputs)}
        table |= {"opt_in": True} if project.is_on("EXCLUDE_FROM_ALL") else {}
        for each in (table["build"], *table["tests"].values()):
            if names := pass_variables(each):
                self.note(f"set {', '.join(names)} for rock too: the draft holds no value of yours")
        self._note_what_is_left()

    def note(self, text: str, call: Call | None = None) -> None:
        call = call or self._project.call
        note = f"{self._folders.relative(call.file)}:{call.line}: {self._folders.shown(text)}"
        if note not in self.artifact.notes:
            self.artifact.notes.append(note)

    def _add_suite(self, name: str, commands: list[StepCommand]) -> None:
        if lines := self._lines(commands, installing=False):
            command = " && ".join(lines if len(lines) == 1 else (f"({each})" for each in lines))
            suite = {"command": command.replace("$ROCK_INSTALL", "$ROCK_PREFIX")}
            installed = suite["command"].startswith('"$ROCK_PREFIX') and "_BUILD" not in command
            suites = self.artifact.table["tests"]
            name = unique_name(name, name, {INSTALL_SUITE, *map(fold, suites)})
            suites[name] = suite if installed else suite | {"tree": "build"}

    def _source(self, commands: list[StepCommand]) -> dict[str, Any]:
        """Takes the commands that only apply patches off the front of the list."""
        try:
            source = source_table(self._project, self._folders)
        except Unportable as why:
            self.note(f"not carried over: its source, because {why}")
            return {}
        folder = self._folders.root / source.get("path", "")
        if not (folder.is_dir() and any(folder.iterdir())) and "path" in source:
            self.note(f"{source['path']} is empty or missing; is a submodule not checked out?")
        while source and commands and commands[0].step not in STEPS[4:]:
            patches = patch_files(commands[0], self._project.folders["SOURCE"], self._folders)
            if patches is None:
                break
            source |= {"patches": [*source.get("patches", ()), *patches]} if patches else {}
            del commands[0]
        return source

    def _recipe(self, commands: list[StepCommand]) -> dict[str, Any] | None:
        """The `build` table of a recipe that does what the commands do, if there is one."""
        steps = standard_steps(commands, self._project.folders["BINARY"])
        if not steps or not (build := self._configure(steps.configure)):
            return None
        # The recipe runs autoreconf where the source needs it.
        before = [each for each in steps.before if each.words[:1] != ["autoreconf"]]
        if before and steps.generates_configure and build["system"] == "autotools":
            before, build["autoreconf"] = steps.before, False
        lines = self._lines(before, installing=False, start=SOURCE)
        if any("$ROCK_INSTALL" in line for line in lines):
            return None  # A recipe installs through DESTDIR, which would be added to that path.
        if not steps.installs:
            self.artifact.comments.append("The super-build skips the install step. rock runs it.")
        after = self._installing_lines(steps.after)
        return build | {"pre_configure": lines, "goals": steps.goals, "post_install": after}

    def _configure(self, command: StepCommand) -> dict[str, Any] | None:
        words, system = command.words, configured_system(command)
        in_source = self._project.is_on("BUILD_IN_SOURCE")
        if not system or (in_source and system != "autotools"):
            return None
        if system == "autotools":
            script, *arguments = script_and_arguments(words)
            parsed = self._parse(arguments, system)
            parsed.directory = self._portable(os.path.dirname(os.path.join(command.folder, script)))
        else:
            arguments = [
                os.path.normpath(os.path.join(command.folder, word)) if word[0] == "." else word
                for word in options.joined(words[1:], system)
            ]
            if system == "meson":
                parsed = self._parse(arguments, system)
            else:
                parsed = self._cmake_arguments(arguments if words else None)
        env = dict(each.split("=", 1) for each in self._variables(command, self._portable))
        table = parsed.as_build_table(system)
        return table and table | {"env": env} | ({"in_source": True} if in_source else {})

    def _variables(self, command: StepCommand, rewrite: Callable[[str], str | None]) -> list[str]:
        """Without a search path that has only the prefix and the caller's own, as rock's has."""
        kept: list[str] = []
        for variable in command.variables:
            name, _, value = variable.partition("=")
            if options.SEARCH_PATH.fullmatch(name) and value:
                portable = rewrite(f"{name}={value.replace(os.environ.get(name, ''), '')}")
                if portable is None or not options.without_prefix(name, portable[len(name) + 1 :]):
                    continue
            kept += filter(None, [rewrite(variable)])
        return kept

    def _parse(self, words: list[str], system: str) -> options.ConfigureArguments:
        return options.parse(options.joined(words, system), system, self._portable)

    def _cmake_arguments(self, written: list[str] | None) -> options.ConfigureArguments:
        """From a CONFIGURE_COMMAND, or else from the project's three kinds of argument."""
        project, first, last = self._project, list[str](), list[str]()
        if written is None:
            subdir = Path(project.folders["SOURCE"], project.value("SOURCE_SUBDIR"))
            written = [with_lists(project, each) for each in project.values("CMAKE_ARGS")]
            first = [f"-S{subdir}", *self._cache_arguments("CMAKE_CACHE_DEFAULT_ARGS")]
            last = self._cache_arguments("CMAKE_CACHE_ARGS")
        words = list(options.joined(written, "cmake"))
        for word in filter(_KEYWORD.fullmatch, words):
            self.note(f"not carried over: {word}, which rock does not know")
        cached = [each for word in words if word.startswith("-C") for each in self._cache(word[2:])]
        given = (each for each in words if not each.startswith("-C"))
        return self._parse([*first, *cached, *given, *last], "cmake")

    def _cache_arguments(self, keyword: str) -> list[str]:
        words = [with_lists(self._project, each) for each in self._project.values(keyword)]
        return self._cache(cache_script(words, self._folders.build), keyword) if words else []

    def _cache(self, file: str, keyword: str = "") -> list[str]:
        variables = initial_cache(file, self._folders.build)
        if variables is None:
            what = keyword or f"-C {file}"
            self.note(f"not carried over: {what}, because CMake cannot read it before the build")
        for name, value in (variables or {}).items():
            if name.startswith("CMAKE_INSTALL_PREFIX:") and value:
                self._folders.add_prefix(self._project.name, value)
        return [options.definition(*each) for each in (variables or {}).items()]

    def _portable(self, word: str) -> str | None:
        try:
            if word.startswith("-S/"):
                return "-S" + self.paths.rewrite(word[2:])
            return self.paths.rewrite(word)
        except Unportable as why:
            self.note(f"not carried over: {word}, because {why}")
            return None

    def _script(self, commands: list[StepCommand]) -> dict[str, Any]:
        steps = [each.step for each in commands]
        first_install = steps.index("install") if "install" in steps else None
        if first_install is None:  # Then the build, or a step after it, does the installing.
            first_install = steps.index("build") if "build" in steps else steps.count("configure")
        lines = self._lines(commands[:first_install], installing=False)
        lines += self._installing_lines(commands[first_install:])
        # rock has CMake generate for Ninja, and the super-build's own default is make.
        runs_make = any(re.search(r"\bmake\b", each.text) for each in commands)
        needs_makefiles = runs_make and any(re.search(r"\bcmake (?!-E)", each) for each in lines)
        env = {"CMAKE_GENERATOR": "Unix Makefiles"} if needs_makefiles else {}
        return {"commands": lines or ["true"], "env": env}

    def _installing_lines(self, commands: list[StepCommand]) -> list[str]:
        """They start by making the folders that other projects would have made before them."""
        existing, folders = self._folders.made_in_prefixes(), set[str]()
        for _, folder, words in self._rewritten(commands, installing=True):
            folders.update(expected_folders(words, INSTALL, existing))
            folders.update([folder[len(INSTALL) + 1 :]] if folder.startswith(f"{INSTALL}/") else [])
        lines = self._lines(commands, installing=True)
        if folders and (existing or len(self._folders.build.projects) > 1):
            leaves = (e for e in folders if not any(f.startswith(f"{e}/") for f in folders))
            lines.insert(
                0, shell_line(["mkdir", "-p", *(f"{INSTALL}/{e}" for e in sorted(leaves))])
            )
        return lines

    def _lines(
        self, commands: list[StepCommand], installing: bool, start: str = BUILD
    ) -> list[str]:
        """`start` is the folder in which rock runs each line."""
        lines = []
        for environment, folder, words in self._rewritten(commands, installing):
            program = words[0]
            in_system = shutil.which(program, path=os.pathsep.join(SYSTEM_PATH))
            if shutil.which(program) and not in_system and "/" not in program:
                self._tools |= {program} - {"cmake", "ctest", "ninja", "meson"}
            enter = [] if folder == start else ["cd", folder, "&&"]
            lines.append(shell_line([*enter, *environment, *words]))
        return lines

    def _rewritten(
        self, commands: list[StepCommand], installing: bool
    ) -> Iterator[tuple[list[str], str, list[str]]]:
        """The environment, folder and words of each command that can be carried over."""
        rewrite = self.paths.rewrite
        for command in commands:
            try:
                words = [
                    rewrite(word, installing and index > 0, command.words[index - 1])
                    for index, word in enumerate(command.words)
                ] or self._cmake_command()
                environment = self._variables(command, partial(rewrite, installing=installing))
                if changes := [w for e in command.modifications for w in ("--modify", rewrite(e))]:
                    environment = ["cmake", "-E", "env", *changes, *environment]
                yield environment, rewrite(command.folder, installing), words
            except Unportable as why:
                text = " ".join([*command.modifications, *command.variables, *command.words])
                self.note(f"not carried over: the command {text}, because {why}", command.call)

    def _cmake_command(self) -> list[str]:
        """The configure command that ExternalProject would write."""
        parsed, generator = self._cmake_arguments(None), self._project.value("CMAKE_GENERATOR")
        return [
            *("cmake", parsed.directory or SOURCE, *(["-G", generator] if generator else [])),
            *(f"-DCMAKE_INSTALL_PREFIX={INSTALL}", "-DCMAKE_INSTALL_LIBDIR=lib"),
            *parsed.as_cmake_arguments(),
        ]

    def _note_what_is_left(self) -> None:
        project = self._project
        for keyword in (*_NO_EQUAL, *_NO_EQUAL_GIT):
            if keyword in project.groups:
                self.note(f"not carried over: {keyword}, for which rock has no key")
        if list(map(os.path.basename, cmake_command(project)[0])) != ["cmake"]:
            self.note("not carried over: CMAKE_COMMAND; see build.toolchain.cmake")
        address = [*project.values("URL"), *project.values("GIT_REPOSITORY")]
        if any(public_url(url) != url for url in address) or any(
            without_written_passwords(word) != word for word in project.words()
        ):
            self.note("not carried over: the user and password in its URL, or a token")
        for step in project.steps:
            if step.is_on("EXCLUDE_FROM_MAIN") and step.value("COMMAND"):
                name = step.value("NAME_OF_STEP")
                self.note(
                    f"not carried over: the step {name}, which runs only on request", step.call
                )
        for word, chosen in self.paths.guesses.items():
            taken, other = (INSTALL, PREFIX) if chosen == INSTALL else (PREFIX, INSTALL)
            self.note(f"check {word}: it is taken to be {_PLACES[taken]}, not {_PLACES[other]}")
        for variable in dict.fromkeys(_MAKE_VARIABLE.findall(str(self.artifact.table))):
            self.note(f"check {variable}: make expands it in the super-build, and rock does not")
        for other in sorted(self.paths.used_builds):
            self.note(
                f"check the paths into the build directory of {other}: they now lead into"
                " the prefix, which has what that project installs"
            )
