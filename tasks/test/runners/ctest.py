"""Runs ctest from a scratch folder, so that its `Testing` folder stays out of the tested tree."""

import json
import posixpath
import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import networkx as nx
from msgspec.structs import replace

from tasks.fs.manifests import parents
from tasks.host.toolchain import bundled
from tasks.steps.step import StepFailed
from tasks.test.cases import Case, CaseResult, CaseStatus, SuitePathMissing, any_failed
from tasks.test.runners import junit
from tasks.test.runners.base import LineReader, Runner
from topology.model.fields import seconds

_TEST_FILE = "CTestTestfile.cmake"
_START = re.compile(rb"^ +Start +\d+: (.*)$")
_END = re.compile(rb"^ *\d+/\d+ Test +#\d+: (.*?) \.*(?:   |\*\*\*)(\S.*?) +(\d{1,9}\.\d+) sec$")
_STATUS: dict[str, CaseStatus] = {
    "Passed": "passed",
    "Skipped": "skipped",
    "Not Run (Disabled)": "skipped",
}
_SKIP_REASONS = ("SKIP_RETURN_CODE", "SKIP_REGULAR_EXPRESSION", "Disabled")


class CTestRunner(Runner):
    def _folders(self) -> list[Path]:
        env = self.env
        if env.suite.directory is not None or env.dirs.build_env:
            folders = [env.directory()]
        else:
            paths = map(posixpath.split, env.dirs.own_files)
            own = {folder for folder, name in paths if name == _TEST_FILE}
            tops = [""] if "" in own else sorted(f for f in own if own.isdisjoint(parents(f)))
            folders = [env.tree / each for each in tops]
        if not folders or not (folders[0] / _TEST_FILE).is_file():
            raise SuitePathMissing(
                f"it finds no {_TEST_FILE}",
                'install one, name its folder in "directory", or set tree = "build"',
            )
        return folders

    def _command(self) -> tuple[list[str], Path]:
        folder = self.env.dirs.scratch / "ctest"
        folder.mkdir(exist_ok=True)
        lines = (f"subdirs([====[{each}]====])\n" for each in self._folders())
        (folder / _TEST_FILE).write_text("".join(lines), errors="surrogateescape")
        return [bundled("ctest"), *self.env.arguments], folder

    def list_cases(self) -> list[Case]:
        command, folder = self._command()
        listing = self.env.query([*command, "--show-only=json-v1"], folder, "ctest")
        try:
            tests = json.loads(listing[listing.find(b"{\n") :].decode(errors="replace"))["tests"]
        except ValueError:
            raise StepFailed("ctest did not list its cases", "see the suite's args") from None
        properties: dict[str, dict[str, Any]] = {}
        for test in tests:
            own = {each["name"]: each["value"] for each in test.get("properties", ())}
            properties.setdefault(test["name"], {}).update(own)
        return _cases(properties)

    def run(self, names: list[str]) -> list[CaseResult]:
        env = self.env
        command, folder = self._command()
        chosen, report = env.scratch_file("chosen"), env.scratch_file("ctest.xml")
        chosen.write_text("".join(f"{name}\n" for name in names))
        command += ["--tests-from-file", str(chosen), "--output-junit", str(report)]
        command += ["--output-on-failure", "--test-output-truncation", "head"]
        if env.suite.case_timeout:
            command += ["--timeout", str(seconds(env.suite.case_timeout))]
        output = _CTestOutput(env.commands.log)
        # ctest enforces `case_timeout` itself.
        ended = env.run(command, folder)
        output.poll(finished=True)
        reported = [_result(case) for case in junit.read_cases(report)]
        if not reported:
            blamed = output.started or [env.shard.name]
            reported = output.ended + [env.failure(n, f"ctest {ended.text}") for n in blamed]
        # Fixtures run in every shard that needs them, and are reported only when they fail.
        wanted = set(names)
        results = [each for each in reported if each.name in wanted or each.status == "failed"]
        if ended.status != 0 and not any_failed(results):
            results.append(env.failure(env.shard.name, f"ctest {ended.text}"))
        return results


def _cases(properties: dict[str, dict[str, Any]]) -> list[Case]:
    required = {name for own in properties.values() for name in own.get("FIXTURES_REQUIRED", ())}
    fixture_tests: dict[str, list[str]] = {}
    for name, own in properties.items():
        for fixture in {
            *own.get("FIXTURES_SETUP", ()),
            *own.get("FIXTURES_CLEANUP", ()),
        } & required:
            fixture_tests.setdefault(fixture, []).append(name)
    helpers = {name for names in fixture_tests.values() for name in names}
    order: nx.Graph[str] = nx.Graph()
    pulls_in: nx.DiGraph[str] = nx.DiGraph()
    pulls_in.add_nodes_from(properties)
    for name, own in properties.items():
        for fixture in own.get("FIXTURES_REQUIRED", ()):
            pulls_in.add_edges_from((name, helper) for helper in fixture_tests.get(fixture, ()))
        earlier = (each for each in own.get("DEPENDS", ()) if each in properties)
        order.add_edges_from((name, each) for each in earlier if not {name, each} & helpers)
    groups = {
        name: first for g in nx.connected_components(order) for first in [min(g)] for name in g
    }

    def case(name: str) -> Case:
        run = [properties[each] for each in (name, *nx.descendants(pulls_in, name))]
        # Two shards that set up one fixture at once could tear it down under each other.
        locks = {
            f"{key} {lock}"
            for own in run
            for key in ("RESOURCE_LOCK", "FIXTURES_REQUIRED")
            for lock in own.get(key, ())
        }
        serial = any(own.get("RUN_SERIAL") for own in run)
        return Case(name, groups.get(name, ""), tuple(sorted(locks)), serial)

    return [case(name) for name in properties if name not in helpers]


def _result(case: Element) -> CaseResult:
    """ctest calls a case skipped also when its program or its fixture is missing."""
    result = junit.result_of(case, case.get("name", ""))
    if case.get("status") == "disabled":
        return replace(result, status="skipped", message="it is disabled")
    if result.status == "skipped" and not result.message.startswith(_SKIP_REASONS):
        return replace(result, status="failed")
    return result


class _CTestOutput(LineReader):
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


RUNNER = CTestRunner
