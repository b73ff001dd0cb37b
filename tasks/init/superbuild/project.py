"""Turns one external project into an artifact.

A project whose commands are the usual ones of CMake, Meson or autotools gets that recipe, and with
it incremental builds. Any other gets its commands as a script.
"""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tasks.init.render import DraftArtifact, unique_name
from tasks.init.superbuild import options
from tasks.init.superbuild.commands import STEPS, StepCommand, commands_of, shell_line, with_lists
from tasks.init.superbuild.credentials import pass_variables, public_url, without_written_passwords
from tasks.init.superbuild.evaluate import Call, ExternalProject, initial_cache
from tasks.init.superbuild.paths import BUILD, INSTALL, SOURCE, Folders, PathRewriter, Unportable
from tasks.init.superbuild.sources import patch_files, source_table
from tasks.recipes.build_env import SYSTEM_PATH
from topology.model.suites import INSTALL as INSTALL_SUITE
from topology.names import fold

_FOLDER = r"(?: -C \S+)?"
_BUILDS = re.compile(
    rf"(?:(?:make|ninja|meson compile){_FOLDER}|cmake --build \S+(?: --target| -t)?)"
    r"((?: \w[\w.+-]*)*)"
)
_INSTALLS = re.compile(
    rf"(?:make|ninja){_FOLDER} install|meson install{_FOLDER}"
    r"|cmake --install \S+|cmake --build \S+ (?:--target|-t) install"
)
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
            build = {"commands": self._script(commands) or ["true"]}
        table["tests"] = {}
        if [each.words for each in tests] == [["ctest"]]:
            table["tests"]["upstream"] = {"runner": "ctest", "tree": "build"}
        else:
            self._add_suite("upstream", tests)
        for test in top_level_tests:
            self._add_suite(test.step, [test])
        table |= {"build": build | {"tools": sorted(self._tools)}}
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
        rest = list(commands)
        if rest[1:] and rest[0].words[:1] == ["autoreconf"]:
            del rest[0]
        if not rest or rest[0].step != "configure":
            return None
        configure, goals = rest.pop(0), list[str]()
        while rest and rest[0].step == "build" and (found := _BUILDS.fullmatch(rest[0].text)):
            goals += found[1].split() or ["all"]
            del rest[0]
        installs = "install" in goals
        if rest and rest[0].step == "install" and _INSTALLS.fullmatch(rest[0].text):
            installs = bool(rest.pop(0))
        if not (goals or installs) or any(each.step in ("configure", "build") for each in rest):
            return None
        installs_by_hand = not installs and any(each.step == "install" for each in rest)
        if installs_by_hand or not (build := self._configure(configure)):
            return None
        if not installs:
            self.artifact.comments.append("The super-build skips the install step. rock runs it.")
        goals = [] if set(goals) <= {"all", "install"} else [e for e in goals if e != "install"]
        return build | {"goals": goals, "post_install": self._lines(rest, installing=True)}

    def _configure(self, command: StepCommand) -> dict[str, Any] | None:
        words, variables = _without_environment(command.words)
        if "&&" in words:
            return None
        if not words or (words[0] == "cmake" and words[1:2] not in (["-E"], ["-P"])):
            system, parsed = "cmake", self._cmake_arguments(words[1:] if words else None)
        elif words[0] == "meson":
            system, parsed = "meson", self._parse(words[1:], "meson")
        else:
            script, *arguments = words[1:] if words[0] in ("sh", "bash") and words[1:] else words
            if os.path.basename(script) != "configure":
                return None
            system, parsed = "autotools", self._parse(arguments, "autotools")
            parsed.directory = self._portable(os.path.dirname(os.path.join(command.folder, script)))
        env = dict(each.split("=", 1) for each in filter(None, map(self._portable, variables)))
        table = parsed.as_build_table(system)
        if not self._project.is_on("BUILD_IN_SOURCE"):
            return table and table | {"env": env}
        return table and table | {"env": env, "in_source": True} if system == "autotools" else None

    def _parse(self, words: list[str], system: str) -> options.ConfigureArguments:
        return options.parse(options.joined(words), system, self._portable)

    def _cmake_arguments(self, written: list[str] | None) -> options.ConfigureArguments:
        """From a CONFIGURE_COMMAND, or else from the project's three kinds of argument."""
        project = self._project
        if written is None:
            subdir = Path(project.folders["SOURCE"], project.value("SOURCE_SUBDIR"))
            written = [
                f"-S{subdir}",
                *options.cache_arguments(project.values("CMAKE_CACHE_DEFAULT_ARGS")),
                *project.values("CMAKE_ARGS"),
                *options.cache_arguments(project.values("CMAKE_CACHE_ARGS")),
            ]
        words = list(options.joined(with_lists(project, each) for each in written))
        cached = [each for word in words if word.startswith("-C") for each in self._cache(word[2:])]
        return self._parse([*cached, *(each for each in words if each[:2] != "-C")], "cmake")

    def _cache(self, file: str) -> Iterator[str]:
        variables = initial_cache(file, self._folders.build)
        if variables is None:
            self.note(f"not carried over: -C {file}, because CMake cannot read it before the build")
        elif prefix := variables.get("CMAKE_INSTALL_PREFIX"):
            self._folders.add_prefix(self._project.name, prefix)
        return (f"-D{name}={value}" for name, value in (variables or {}).items())

    def _portable(self, word: str) -> str | None:
        try:
            if word.startswith("-S/"):
                return "-S" + self.paths.rewrite(word[2:])
            return self.paths.rewrite(word)
        except Unportable as why:
            self.note(f"not carried over: {word}, because {why}")
            return None

    def _script(self, commands: list[StepCommand]) -> list[str]:
        steps = [each.step for each in commands]
        first_install = steps.index("install") if "install" in steps else None
        if first_install is None:  # Then the build, or a step after it, does the installing.
            first_install = steps.index("build") if "build" in steps else steps.count("configure")
        lines = self._lines(commands[:first_install], installing=False, later=commands)
        return lines + self._lines(commands[first_install:], installing=True, later=commands)

    def _lines(
        self, commands: list[StepCommand], installing: bool, later: list[StepCommand] | None = None
    ) -> list[str]:
        lines = []
        for command in commands:
            try:
                words = [
                    self.paths.rewrite(word, installing and bool(before), before)
                    for before, word in zip(["", *command.words], command.words, strict=False)
                ] or self._cmake_command(later or [])
                folder = self.paths.rewrite(command.folder, installing)
            except Unportable as why:
                self.note(
                    f"not carried over: the command {command.text}, because {why}", command.call
                )
                continue
            program = words[0]
            in_system = shutil.which(program, path=os.pathsep.join(SYSTEM_PATH))
            if shutil.which(program) and not in_system and "/" not in program:
                self._tools |= {program} - {"cmake", "ctest", "ninja", "meson"}
            lines.append(shell_line(words if folder == BUILD else ["cd", folder, "&&", *words]))
        return lines

    def _cmake_command(self, commands: list[StepCommand]) -> list[str]:
        """The configure command that ExternalProject would write."""
        parsed = self._cmake_arguments(None)
        uses_make = any(each.words[:1] == ["make"] for each in commands)
        return [
            *(
                "cmake",
                parsed.directory or SOURCE,
                *(["-G", "Unix Makefiles"] if uses_make else []),
            ),
            *(f"-DCMAKE_INSTALL_PREFIX={INSTALL}", "-DCMAKE_INSTALL_LIBDIR=lib"),
            *(f"-D{name}={value}" for name, value in parsed.options.items()),
            *parsed.others,
        ]

    def _note_what_is_left(self) -> None:
        project = self._project
        for keyword in (*_NO_EQUAL, *_NO_EQUAL_GIT):
            if keyword in project.groups:
                self.note(f"not carried over: {keyword}, for which rock has no key")
        if os.path.basename(project.value("CMAKE_COMMAND")) not in ("", "cmake"):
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
        for other in sorted(self.paths.used_builds):
            self.note(
                f"check the paths into the build directory of {other}: they now lead into"
                " the prefix, which has what that project installs"
            )


def _without_environment(words: list[str]) -> tuple[list[str], list[str]]:
    """Split `cmake -E env A=1 program` or `env A=1 program` into the command and its variables."""
    words = words[3:] if words[:3] == ["cmake", "-E", "env"] else words[words[:1] == ["env"] :]
    count = next((n for n, word in enumerate(words) if not re.match(r"\w+=", word)), 0)
    return words[count + (words[count : count + 1] == ["--"]) :], words[:count]
