"""The commands that ExternalProject would run for a project, in order, and their shell lines."""

import os
import re
import shlex
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import networkx as nx

from tasks.init.superbuild.evaluate import Call, ExternalProject, Keywords

STEPS = ("mkdir", "download", "update", "patch", "configure", "build", "install", "test")
_OPERATORS = ("&&", "||", "|", "<", ">", ">>", "2>", "2>&1", "1>&2", "&>")
_NO_OP = re.compile(r"(cmake -E )?(echo(_append)?( [^>|&]*)?|true)|:|cd \.")
_LINE_WIDTH = 88
_MAKE = ("$(MAKE)", "${MAKE}", "gmake")


class StepCommand(NamedTuple):
    step: str
    """One of `STEPS`, or the name of a step of the project's own."""
    words: list[str]
    folder: str
    call: Call

    @property
    def text(self) -> str:
        return " ".join(self.words)


def commands_of(project: ExternalProject) -> Iterator[StepCommand]:
    """Without CMake's default configure command, which is one with no words."""
    custom = {step.value("NAME_OF_STEP"): step for step in project.steps}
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
            yield StepCommand(name, words, binary, project.call)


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
        defaults = {"build": build, "install": ["cmake", "--install", "."], "test": ["ctest"]}
    else:
        defaults = {"build": ["make"], "install": ["make", "install"], "test": ["make", "test"]}
    return [] if step == "configure" else defaults.get(step)


def _written(
    project: ExternalProject, keywords: Keywords, keyword: str, step: str, folder: str
) -> Iterator[StepCommand]:
    for group in keywords.groups.get(keyword, ()):
        words = [with_lists(project, word) for word in group if word]
        for index, word in enumerate(words):
            # A program that CMake has found is found again on the build's PATH.
            if os.path.isabs(word) and (index == 0 or "/bin/" in word) and _is_on_path(word):
                word = os.path.basename(word)
            words[index] = "make" if word in _MAKE else word
        # Removing a step's stamp makes it run every time, which rock has no need of.
        on_stamp = words[:2] == ["cmake", "-E"] and words[-1].startswith(project.folders["STAMP"])
        if words and not on_stamp and not _NO_OP.fullmatch(" ".join(words)):
            yield StepCommand(step, _without_jobs(words), folder, keywords.call)


def with_lists(project: ExternalProject, word: str) -> str:
    separator = project.value("LIST_SEPARATOR")
    return word.replace(separator, ";") if separator else word


def _is_on_path(program: str) -> bool:
    folder, name = os.path.split(program)
    known = name in ("cmake", "ctest") or folder in os.get_exec_path()
    return known and os.path.isfile(program)


def _without_jobs(words: list[str]) -> list[str]:
    """rock's jobserver sets the number of jobs, and its build type replaces `--config`."""
    if words[0] not in ("make", "ninja") and words[:2] not in (
        ["cmake", "--build"],
        ["cmake", "--install"],
    ):
        return words
    dropped = r"\0(?:(?:-j|--jobs=?|--parallel)\0?\d*|--config(?:\0\w+)?)(?=\0|$)"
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
