"""The commands that ExternalProject would run for a project, in order, and their shell lines."""

import os
import re
import shlex
from collections.abc import Iterator
from itertools import dropwhile, pairwise, takewhile
from typing import NamedTuple

import networkx as nx

from tasks.init.superbuild.evaluate import Call, ExternalProject, Keywords

STEPS = ("mkdir", "download", "update", "patch", "configure", "build", "install", "test")
_OPERATORS = ("&&", "||", "|", "<", "<<", ">", ">>", "1>", "2>", "2>&1", "1>&2", "&>")
_NO_OP = re.compile(r"(cmake -E )?(echo(_append)?( [^>|&]*)?|true)|:|cd \.|cmake")
_LINE_WIDTH = 88
_MAKE = re.compile(r"\$[({]MAKE[)}]|^gmake$")
_VARIABLE = re.compile(r"\w+=")


class StepCommand(NamedTuple):
    step: str
    """One of `STEPS`, or the name of a step of the project's own."""
    words: list[str]
    folder: str
    call: Call
    variables: tuple[str, ...] = ()
    """Each is `NAME=value`."""
    modifications: tuple[str, ...] = ()
    """Other changes to its environment, in the form of `cmake -E env --modify`."""

    @property
    def uses_shell(self) -> bool:
        return any(word in _OPERATORS for word in self.words)

    @property
    def text(self) -> str:
        return " ".join(self.words)


def commands_of(project: ExternalProject) -> Iterator[StepCommand]:
    """CMake's default configure command is one with no words."""
    custom = {step.value("NAME_OF_STEP"): step for step in project.steps}
    for command in _commands_of(project, custom):
        if command.step in custom:
            changes = custom[command.step].values("ENVIRONMENT_MODIFICATION")
        else:
            changes = project.values(f"{command.step.upper()}_ENVIRONMENT_MODIFICATION")
        changes = [with_lists(project, each) for each in changes]
        if all(re.match(r"\w+=set:", each) for each in changes):
            variables = (each.replace("=set:", "=", 1) for each in changes)
            yield command._replace(variables=(*variables, *command.variables))
        else:
            yield command._replace(modifications=tuple(changes))


def _commands_of(project: ExternalProject, custom: dict[str, Keywords]) -> Iterator[StepCommand]:
    source, binary = project.folders["SOURCE"], project.folders["BINARY"]
    for name in _ordered(custom):
        if step := custom.get(name):
            folder = step.value("WORKING_DIRECTORY") or binary
            if not step.is_on("EXCLUDE_FROM_MAIN"):
                yield from _written(project, step, "COMMAND", name, folder)
        elif (keyword := f"{name.upper()}_COMMAND") in project.groups:
            folder = source if name in ("update", "patch") else binary
            yield from (
                _written(project, project, keyword, name, folder) if name != "download" else ()
            )
        elif (words := _default(project, name)) is not None:
            yield StepCommand(name, words, binary, project.call, cmake_command(project)[1])


def cmake_command(project: ExternalProject) -> tuple[list[str], tuple[str, ...]]:
    """The project's CMAKE_COMMAND, and the variables that `env` sets for it."""
    return _without_environment(project.values("CMAKE_COMMAND") or ["cmake"])


def _ordered(custom: dict[str, Keywords]) -> list[str]:
    """A step of the project's own runs as early as its dependees allow."""
    graph: nx.DiGraph[str] = nx.DiGraph(pairwise(STEPS))
    for name, step in custom.items():
        graph.add_node(name)
        graph.add_edges_from((each, name) for each in step.values("DEPENDEES"))
        graph.add_edges_from((name, each) for each in step.values("DEPENDERS"))
    rank = {name: f"{index:06}" for index, name in enumerate(custom)}
    if not nx.is_directed_acyclic_graph(graph):  # A test may come before the install.
        graph.remove_edge("install", "test")
    return list(nx.lexicographical_topological_sort(graph, lambda name: rank.get(name, "last")))


def _default(project: ExternalProject, step: str) -> list[str] | None:
    tested = ("TEST_BEFORE_INSTALL", "TEST_AFTER_INSTALL", "TEST_EXCLUDE_FROM_MAIN")
    if step == "test" and not any(map(project.is_on, tested)):
        return None
    configure = project.groups.get("CONFIGURE_COMMAND", [["cmake"]])[0]
    if configure and os.path.basename(configure[0]) == "cmake":
        build = ["cmake", "--build", "."]
        defaults = {"build": build, "install": [*build, "--target", "install"], "test": ["ctest"]}
    else:
        defaults = {"build": ["make"], "install": ["make", "install"], "test": ["make", "test"]}
    return [] if step == "configure" else defaults.get(step)


def _written(
    project: ExternalProject, keywords: Keywords, keyword: str, step: str, folder: str
) -> Iterator[StepCommand]:
    for group in keywords.groups.get(keyword, ()):
        # An empty argument reaches the program, but an empty command does nothing.
        words = [with_lists(project, word) for word in dropwhile(lambda each: not each, group)]
        words = [
            _by_name(word) if "/bin/" in word or not n else word for n, word in enumerate(words)
        ]
        words, variables = _without_environment([_MAKE.sub("make", word) for word in words])
        # Removing a step's stamp makes it run every time, which rock has no need of.
        on_stamp = words[:2] == ["cmake", "-E"] and words[-1].startswith(project.folders["STAMP"])
        if words and not on_stamp and not _NO_OP.fullmatch(" ".join(words)):
            yield StepCommand(step, _without_jobs(words), folder, keywords.call, variables)


def with_lists(project: ExternalProject, word: str) -> str:
    separator = project.value("LIST_SEPARATOR")
    return word.replace(separator, ";") if separator else word


def _by_name(word: str) -> str:
    """A program that CMake has found is found again on the build's PATH."""
    folder, name = os.path.split(word)
    known = name in ("cmake", "ctest") or folder in os.get_exec_path()
    return name if known and os.path.isabs(word) and os.path.isfile(word) else word


def _without_environment(words: list[str]) -> tuple[list[str], tuple[str, ...]]:
    """Split `cmake -E env A=1 program`, `env A=1 program` or `A=1 program`."""
    rest = words[3:] if words[:3] == ["cmake", "-E", "env"] else words[words[:1] == ["env"] :]
    variables = tuple(takewhile(_VARIABLE.match, rest))
    rest = rest[len(variables) :]
    rest = rest[rest[:1] == ["--"] :]
    return (rest, variables) if rest and not rest[0].startswith("-") else (words, ())


def _without_jobs(words: list[str]) -> list[str]:
    """rock's jobserver sets the number of jobs, and its build type replaces `--config`."""
    if words[0] not in ("make", "ninja") and words[:2] not in (
        ["cmake", "--build"],
        ["cmake", "--install"],
    ):
        return words
    dropped = r"\0(?:(?:-j|--jobs=?|--parallel)\0?\d+|-j|--parallel|--config(?:\0\w*)?)(?=\0|$)"
    return re.sub(r"\0--$", "", re.sub(dropped, "", "\0".join(words))).split("\0")


def shell_line(words: list[str]) -> str:
    """CMake leaves a shell operator unquoted where it is a whole argument, and so does this."""
    lines: list[str] = []
    for word in (each if each in _OPERATORS else _quoted(each) for each in words):
        if lines and len(lines[-1]) + len(word) < _LINE_WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return " \\\n        ".join(lines)


def _quoted(word: str) -> str:
    name, value = re.findall(r"(?s)^([\w:.-]+=|)(.*)", word)[0]
    if "${ROCK_" not in value:
        return str(name + shlex.quote(value)) if value else name or "''"
    escaped = re.sub(r'["\\`]|\$(?!\{ROCK_)', r"\\\g<0>", value)
    return str(name + '"' + re.sub(r"\$\{(ROCK_\w+)\}(?!\w)", r"$\1", escaped) + '"')
