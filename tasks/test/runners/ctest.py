"""CTest. It starts in a folder of the shard's own, where it leaves its notes."""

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
from tasks.test.cases import Absent, Case, CaseResult, CaseStatus, any_failed
from tasks.test.runners import junit
from tasks.test.test_env import Runner, Tail
from topology.model.fields import seconds

_LIST = "CTestTestfile.cmake"
_START = re.compile(rb"^ +Start +\d+: (.*)$")
_END = re.compile(rb"^ *\d+/\d+ Test +#\d+: (.*?) \.*(?:   |\*\*\*)(\S.*?) +(\d{1,9}\.\d+) sec$")
_ENDS: dict[str, CaseStatus] = {
    "Passed": "passed",
    "Skipped": "skipped",
    "Not Run (Disabled)": "skipped",
}
_SKIPS = ("SKIP_RETURN_CODE", "SKIP_REGULAR_EXPRESSION", "Disabled")


class CTest(Runner):
    def _folders(self) -> list[Path]:
        venue = self.venue
        if venue.suite.directory is not None or venue.place.building:
            folders = [venue.directory()]
        else:
            own = {posixpath.dirname(p) for p in venue.place.own if posixpath.basename(p) == _LIST}
            tops = [""] if "" in own else sorted(f for f in own if own.isdisjoint(parents(f)))
            folders = [venue.tree / each for each in tops]
        if not folders or not (folders[0] / _LIST).is_file():
            raise Absent(
                f"it finds no {_LIST}",
                'install one, name its folder in "directory", or set tree = "build"',
            )
        return folders

    def _command(self) -> tuple[list[str], Path]:
        folder = self.venue.place.scratch / "ctest"
        folder.mkdir(exist_ok=True)
        lines = (f"subdirs([====[{each}]====])\n" for each in self._folders())
        (folder / _LIST).write_text("".join(lines), errors="surrogateescape")
        return [bundled("ctest"), *self.venue.arguments], folder

    def cases(self) -> list[Case]:
        command, folder = self._command()
        answer = self.venue.ask([*command, "--show-only=json-v1"], folder, "ctest")
        try:
            tests = json.loads(answer[answer.find(b"{\n") :].decode(errors="replace"))["tests"]
        except ValueError:
            raise StepFailed("ctest did not list its cases", "see the suite's args") from None
        traits: dict[str, dict[str, Any]] = {}
        for test in tests:
            own = {each["name"]: each["value"] for each in test.get("properties", ())}
            traits.setdefault(test["name"], {}).update(own)
        return _cases(traits)

    def run(self, names: list[str]) -> list[CaseResult]:
        venue = self.venue
        command, folder = self._command()
        chosen, report = venue.fresh_file("chosen"), venue.fresh_file("ctest.xml")
        chosen.write_text("".join(f"{name}\n" for name in names))
        command += ["--tests-from-file", str(chosen), "--output-junit", str(report)]
        command += ["--output-on-failure", "--test-output-truncation", "head"]
        if venue.suite.case_timeout:
            command += ["--timeout", str(seconds(venue.suite.case_timeout))]
        output = _Output(venue.commands.log)
        # ctest holds each case to its timeout itself.
        ending = venue.run(command, folder)
        output.finish()
        reported = [_result(case) for case in junit.read_cases(report)]
        if not reported:
            blamed = output.started or [venue.shard.name]
            reported = output.ended + [venue.failure(n, f"ctest {ending.words}") for n in blamed]
        # Fixtures run in every shard that needs them, and are told of only when they fail.
        wanted = set(names)
        results = [each for each in reported if each.name in wanted or each.status == "failed"]
        if ending.status != 0 and not any_failed(results):
            results.append(venue.failure(venue.shard.name, f"ctest {ending.words}"))
        return results


def _cases(traits: dict[str, dict[str, Any]]) -> list[Case]:
    required = {name for own in traits.values() for name in own.get("FIXTURES_REQUIRED", ())}
    serving: dict[str, list[str]] = {}
    for name, own in traits.items():
        for fixture in {
            *own.get("FIXTURES_SETUP", ()),
            *own.get("FIXTURES_CLEANUP", ()),
        } & required:
            serving.setdefault(fixture, []).append(name)
    helpers = {name for names in serving.values() for name in names}
    order: nx.Graph[str] = nx.Graph()
    brings: nx.DiGraph[str] = nx.DiGraph()
    brings.add_nodes_from(traits)
    for name, own in traits.items():
        for fixture in own.get("FIXTURES_REQUIRED", ()):
            brings.add_edges_from((name, helper) for helper in serving.get(fixture, ()))
        earlier = (each for each in own.get("DEPENDS", ()) if each in traits)
        order.add_edges_from((name, each) for each in earlier if not {name, each} & helpers)
    groups = {
        name: first for g in nx.connected_components(order) for first in [min(g)] for name in g
    }

    def case(name: str) -> Case:
        run = [traits[each] for each in (name, *nx.descendants(brings, name))]
        # Two shards that set up one fixture at once could tear it down under each other.
        locks = {
            f"{key} {lock}"
            for own in run
            for key in ("RESOURCE_LOCK", "FIXTURES_REQUIRED")
            for lock in own.get(key, ())
        }
        serial = any(own.get("RUN_SERIAL") for own in run)
        return Case(name, groups.get(name, ""), tuple(sorted(locks)), serial)

    return [case(name) for name in traits if name not in helpers]


def _result(case: Element) -> CaseResult:
    """ctest calls a case skipped also when its program or its fixture is missing."""
    result = junit.result_of(case, case.get("name", ""))
    if case.get("status") == "disabled":
        return replace(result, status="skipped", message="it is disabled")
    if result.status == "skipped" and not result.message.startswith(_SKIPS):
        return replace(result, status="failed")
    return result


class _Output(Tail):
    """What is known if ctest is killed before it reports."""

    def __init__(self, log: Path) -> None:
        super().__init__(log)
        self.started: list[str] = []
        self.ended: list[CaseResult] = []

    def take(self, line: bytes) -> None:
        if start := _START.match(line):
            self.started.append(start[1].decode(errors="replace"))
        elif end := _END.match(line):
            name, word, took = (each.decode(errors="replace") for each in end.groups())
            if name in self.started:
                self.started.remove(name)
                status = _ENDS.get(word, "failed")
                message = "" if status == "passed" else word
                self.ended.append(CaseResult(name, status, float(took), message))
