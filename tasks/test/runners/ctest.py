"""Runs ctest from a scratch folder, so that its `Testing` folder stays out of the tested tree."""

import dataclasses
import json
import os
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from msgspec.structs import replace

from tasks.fs.digests import digest_value
from tasks.fs.manifests import Manifest, parents
from tasks.host.toolchain import bundled
from tasks.observe.accesses import EXISTS, STAT
from tasks.steps.step import StepFailed
from tasks.test.cases import (
    Case,
    CaseResult,
    CaseStatus,
    SuitePathMissing,
    any_failed,
    unique_names,
    with_unique_names,
)
from tasks.test.commands import Accesses
from tasks.test.runners import junit
from tasks.test.runners.base import LineReader, Runner
from tasks.test.runners.ctest_direct import run_directly
from tasks.test.runners.ctest_graph import CTestGraph, properties_of
from topology.model.fields import seconds
from topology.model.suites import Suite

_TEST_FILE = "CTestTestfile.cmake"
_START = re.compile(rb"^ +Start +\d+: (.*)$")
_END = re.compile(rb"^ *\d+/\d+ Test +#\d+: (.*?) \.*(?:   |\*\*\*)(\S.*?) +(\d{1,9}\.\d+) sec$")
_STATUS: dict[str, CaseStatus] = {
    "Passed": "passed",
    "Skipped": "skipped",
    "Not Run (Disabled)": "skipped",
}
_SKIP_REASONS = ("SKIP_RETURN_CODE", "SKIP_REGULAR_EXPRESSION", "Disabled")
_OLDEST_CTEST = [3, 29]  # The first with --tests-from-file.
# ctest reads CTestCustom.cmake, and runs the commands that it names, in the folder where it starts.
_INCLUDE_CUSTOM = """\
set(folder [====[@]====])
include("${folder}/CTestCustom.cmake" OPTIONAL)
foreach(hook PRE POST)
  list(TRANSFORM CTEST_CUSTOM_${hook}_TEST PREPEND "env -C \\"${folder}\\" ")
  list(APPEND rock_${hook} ${CTEST_CUSTOM_${hook}_TEST})
  unset(CTEST_CUSTOM_${hook}_TEST)
endforeach()
"""
_SET_HOOKS = """\
set(CTEST_CUSTOM_PRE_TEST ${rock_PRE})
set(CTEST_CUSTOM_POST_TEST ${rock_POST})
file(WRITE [====[@]====] "${rock_PRE}\\n${rock_POST}")
"""


class CTestRunner(Runner):
    per_program = True
    runs_cases_as_children = True

    @classmethod
    def listings(cls, suite: Suite, own_files: Manifest) -> list[str]:
        """There is one listing. Its name changes with the folders that are searched."""
        is_given = suite.directory is not None or suite.tree == "build"
        return ["ctest" if is_given else f"ctest {' '.join(_top_folders(own_files))}".strip()]

    def _folders(self) -> list[Path]:
        env = self.env
        if env.suite.directory is not None or env.dirs.build_env:
            folders = [env.directory()]
        else:
            folders = [env.tree / each for each in _top_folders(env.own_files)]
        if not folders or not (folders[0] / _TEST_FILE).is_file():
            raise SuitePathMissing(
                f"it finds no {_TEST_FILE}",
                'install one, name its folder in "directory", or set tree = "build"',
            )
        return folders

    def _executable(self) -> str:
        """The test files of a build tree may need the CMake that wrote them, if that is newer."""
        with suppress(OSError):
            text = (self.env.tree / "CMakeCache.txt").read_text(errors="surrogateescape")
            values = dict(re.findall(r"(?m)^(CMAKE_\w+):INTERNAL=(.*)$", text))
            version = [int(values.get(f"CMAKE_CACHE_{n}_VERSION", 0)) for n in ("MAJOR", "MINOR")]
            if self.env.dirs.build_env and version >= _OLDEST_CTEST:
                return str(values["CMAKE_CTEST_COMMAND"])
        return bundled("ctest")

    @cached_property
    def _command(self) -> list[str]:
        """Writes the scratch folder's files, which refer to those of the tested folders."""
        self._folder.mkdir(exist_ok=True)
        folders, emulation = self._folders(), self.env.dirs.emulation
        files = {
            _TEST_FILE: (emulation.ctest_preamble if emulation else "")
            + "".join(f"subdirs([====[{each}]====])\n" for each in folders),
            "CTestCustom.cmake": "".join(_INCLUDE_CUSTOM.replace("@", str(f)) for f in folders)
            + _SET_HOOKS.replace("@", str(self._folder / "hooks")),
        }
        for name, text in files.items():
            (self._folder / name).write_text(text, errors="surrogateescape")
        return [self._executable(), *self.env.arguments]

    @property
    def _folder(self) -> Path:
        return self.env.dirs.scratch / "ctest"

    def _list_tests(self, *flags: str) -> dict[str, dict[str, Any]]:
        command = [*self._command, *flags, "--show-only=json-v1"]
        printed = self.env.query(command, self._folder, "ctest")
        try:
            tests = json.loads(printed[printed.find(b"{\n") :].decode(errors="replace"))["tests"]
        except ValueError:
            raise StepFailed("ctest did not list its cases", "see the suite's args") from None
        return dict(zip(unique_names(test["name"] for test in tests), tests, strict=True))

    def list_cases(self, listing: str) -> list[Case]:
        graph = CTestGraph(self._list_tests())
        hooks = os.fsdecode((self._folder / "hooks").read_bytes())
        programs = {n: self._program(t.get("command") or [n]) for n, t in graph.tests.items()}
        definitions = {name: self._definition(test) for name, test in graph.tests.items()}
        cases = []
        for name in (each for each in graph.tests if each not in graph.fixture_tests):
            with_it = graph.runs_with(name)
            definition = [self._portable(hooks), *(definitions[each] for each in (name, *with_it))]
            needs = tuple(sorted({programs[each] for each in with_it} - {programs[name]}))
            case = replace(graph.case(name), program=programs[name], needs=needs)
            cases.append(replace(case, definition=digest_value(definition)[:32]))
        return cases

    def _portable(self, text: str) -> str:
        for folder, name in self.env.folder_variables:
            text = text.replace(folder, name)
        return text

    def _program(self, command: list[str]) -> str:
        """The first file of the tested tree in a test's command, or else the entire command."""
        tree = f"{self.env.tree}/"
        for argument in command:
            path = os.path.normpath(argument.partition(tree)[2])
            if tree in argument and os.path.isfile(tree + path):
                return path
        return self._portable(shlex.join(command))

    def _definition(self, test: dict[str, Any]) -> str:
        properties = properties_of(test)
        folder = properties.get("WORKING_DIRECTORY", "")
        required = [Path(folder, each).exists() for each in properties.get("REQUIRED_FILES", ())]
        properties.pop("COST", None)  # ctest measures it.
        definition = [test.get("command"), properties, required]
        return digest_value(self._portable(json.dumps(definition, ensure_ascii=False)))

    def _own_inputs(self, paths: Iterable[bytes], listing: bool) -> dict[bytes, None]:
        """ctest only checks that programs exist. What its scripts say is in `Case.definition`."""
        if listing:
            return dict.fromkeys(bytes([EXISTS]) + e[1:] if e[0] == STAT else e for e in paths)
        scratch = bytes(self.env.dirs.scratch.resolve())
        own = (each for each in paths if each[0] not in (EXISTS, STAT))
        return dict.fromkeys(
            e for e in own if not (e.endswith(b".cmake") or e.startswith(scratch, 2))
        )

    def attribute(
        self, accesses: Sequence[Accesses], cases: Sequence[Case]
    ) -> Iterator[tuple[Iterable[str], Accesses]]:
        """Each test is a child of ctest. A process that is no known test counts for all."""
        everyone = {case.program for case in cases}
        users: dict[str, set[str]] = {}
        for case in cases:
            for program in (case.program, *case.needs):
                users.setdefault(program, set()).add(case.program)
        for each in accesses:
            if each.arguments is None:
                yield (
                    everyone,
                    dataclasses.replace(each, paths=self._own_inputs(each.paths, not cases)),
                )
            elif known := users.get(self._program(each.arguments)):
                yield known, each
            elif not (cases and "--gtest_list_tests" in each.arguments):
                # Discovery at test time starts every program, and only the listing depends on it.
                yield everyone, each

    def run(self, names: list[str]) -> list[CaseResult]:
        env = self.env
        chosen, report = env.scratch_file("chosen"), env.scratch_file("ctest.xml")
        chosen.write_text("".join(f"{name}\n" for name in names))
        if env.wrapper:
            return run_directly(env, self._list_tests("--tests-from-file", str(chosen)), set(names))
        command = [*self._command, "--tests-from-file", str(chosen), "--output-junit", str(report)]
        command += ["--output-on-failure", "--test-output-truncation", "middle"]
        command += ["--verbose"] * env.shard.verbose
        if env.suite.case_timeout:
            command += ["--timeout", str(seconds(env.suite.case_timeout))]
        output = CTestOutput(env.commands.log)
        # ctest enforces `case_timeout` itself.
        ended = env.run(command, self._folder)
        output.poll(finished=True)
        reported = [_result(case) for case in junit.read_cases(report)]
        if not reported:
            blamed = output.started or [env.shard.name]
            reported = output.ended + [env.failure(n, f"ctest {ended.text}") for n in blamed]
        # Fixtures run in every shard that needs them, and are reported only when they fail.
        wanted = set(names)
        results = [
            e for e in with_unique_names(reported) if e.name in wanted or e.status == "failed"
        ]
        if ended.status != 0 and not any_failed(results):
            results.append(env.failure(env.shard.name, f"ctest {ended.text}"))
        return results


def _top_folders(own_files: Manifest) -> list[str]:
    """The folders with a test file, except those below another."""
    own = {folder for folder, name in map(posixpath.split, own_files) if name == _TEST_FILE}
    return ["."] if "" in own else sorted(f for f in own if own.isdisjoint(parents(f)))


def _result(case: Element) -> CaseResult:
    """ctest calls a case skipped also when its program or its fixture is missing."""
    result = junit.result_of(case, case.get("name", ""))
    if case.get("status") == "disabled":
        return replace(result, status="skipped", message="it is disabled")
    if result.status == "skipped" and not result.message.startswith(_SKIP_REASONS):
        return replace(result, status="failed")
    return result


class CTestOutput(LineReader):
    """Reads ctest's progress lines, in case ctest is killed before it writes its report."""

    def __init__(self, log: Path) -> None:
        super().__init__(log)
        self.started: list[str] = []
        self.ended: list[CaseResult] = []

    def parse(self, line: bytes) -> None:
        if start := _START.match(line):
            self.started.append(start[1].decode(errors="replace"))
        elif end := _END.match(line):
            name, word, duration = (each.decode(errors="replace") for each in end.groups())
            if name in self.started:
                self.started.remove(name)
                status = _STATUS.get(word, "failed")
                message = "" if status == "passed" else word
                self.ended.append(CaseResult(name, status, float(duration), message))
