"""The tests of ctest's JSON listing: what ties them together, and which files they name."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import networkx as nx

from tasks.capture import capture
from tasks.host.toolchain import bundled
from tasks.test.cases import Case, unique_names

# ctest lists no command for a missing program, so each command gets a first word that exists.
# A test file includes another to add the cases that a built program reports.
_TEST_FILE = """\
function(add_test name)
  _add_test("${name}" /bin/sh ${ARGN})
endfunction()
function(include)
  message(FATAL_ERROR "the cases are not known yet")
endfunction()
subdirs([====[@]====])
"""


def properties_of(test: Mapping[str, Any]) -> dict[str, Any]:
    return {each["name"]: each["value"] for each in test.get("properties", ())}


class CTestGraph:
    """Fixtures, `DEPENDS` and locks between tests."""

    def __init__(self, tests: dict[str, dict[str, Any]]) -> None:
        self.tests = tests
        self._properties = properties = {name: properties_of(test) for name, test in tests.items()}
        by_fixture: dict[str, list[str]] = {}
        for name, own in properties.items():
            for fixture in {*own.get("FIXTURES_SETUP", ()), *own.get("FIXTURES_CLEANUP", ())}:
                by_fixture.setdefault(fixture, []).append(name)
        self._pulls_in: nx.DiGraph[str] = nx.DiGraph()
        self._pulls_in.add_nodes_from(tests)
        for name, own in properties.items():
            for fixture in own.get("FIXTURES_REQUIRED", ()):
                self._pulls_in.add_edges_from((name, each) for each in by_fixture.get(fixture, ()))
        self.fixture_tests = {name for _, name in self._pulls_in.edges}
        """The set-ups and clean-ups that ctest adds to a run by itself."""
        together: nx.Graph[str] = nx.Graph(self._same_shard())
        # ctest can only select tests by name, which gives all the tests of that name.
        together.add_edges_from((n, test["name"]) for n, test in tests.items() if n != test["name"])
        self._groups = {
            name: members
            for members in map(sorted, nx.connected_components(together))
            for name in members
        }

    def _same_shard(self) -> list[tuple[str, str]]:
        """The pairs of cases that a `DEPENDS` of theirs, or of their fixtures, ties together."""

        @cache
        def users(name: str) -> set[str]:
            return {name, *nx.ancestors(self._pulls_in, name)} - self.fixture_tests

        pairs: list[tuple[str, str]] = []
        for name, own in self._properties.items():
            for earlier in self._properties.keys() & own.get("DEPENDS", ()):
                # Either `earlier` runs wherever `name` does, or `name` cleans up after it.
                is_cleanup = "FIXTURES_CLEANUP" in own and users(earlier) <= users(name)
                if not (users(name) <= users(earlier) or is_cleanup):
                    pairs += pairwise(users(name) | users(earlier))
        return pairs

    def runs_with(self, name: str) -> list[str]:
        """The fixtures of a case, and the other cases of its group."""
        return sorted({*nx.descendants(self._pulls_in, name), *self._groups.get(name, ())} - {name})

    def case(self, name: str) -> Case:
        run = [self._properties[each] for each in (name, *nx.descendants(self._pulls_in, name))]
        # Two shards that set up one fixture at once could tear it down under each other.
        locks = {
            f"{key} {lock}"
            for own in run
            for key in ("RESOURCE_LOCK", "FIXTURES_REQUIRED")
            for lock in own.get(key, ())
        }
        serial = any(own.get("RUN_SERIAL") for own in run)
        return Case(name, self._groups.get(name, [""])[0], tuple(sorted(locks)), serial)


def outputs_of_cases(
    folder: Path,
    is_wanted: Callable[[str], bool],
    outputs: Collection[str],
    environment: Mapping[str, str],
) -> set[str] | None:
    """Which of the absolute paths `outputs` the wanted cases, and those run with them, name.

    It asks ctest before anything is compiled. None if no case is wanted,
    or if only a build can tell the cases or their programs.
    """
    graph = CTestGraph(_declared_tests(folder, environment))
    wanted = list(filter(is_wanted, graph.tests.keys() - graph.fixture_tests))
    named: set[str] = set()
    for name in {each for case in wanted for each in (case, *graph.runs_with(case))}:
        test = graph.tests[name]
        start, program = properties_of(test).get("WORKING_DIRECTORY", ""), test["command"][1:2]
        files = {os.path.normpath(os.path.join(start, word)) for word in _words(test)}
        is_built = any(os.path.normpath(os.path.join(start, p)) in outputs for p in program)
        if not (is_built or any(shutil.which(p, path=environment["PATH"]) for p in program)):
            return None
        named.update(file for file in files if file in outputs)
    return named if wanted else None


def _declared_tests(folder: Path, environment: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        text = _TEST_FILE.replace("@", str(folder))
        Path(scratch, "CTestTestfile.cmake").write_text(text, errors="surrogateescape")
        done = capture([bundled("ctest"), "--show-only=json-v1"], cwd=scratch, env=environment)
    if done.returncode or done.stderr or not done.stdout.startswith(b"{"):
        return {}
    tests = json.loads(done.stdout.decode(errors="surrogateescape"))["tests"]
    return dict(zip(unique_names(test["name"] for test in tests), tests, strict=True))


def _words(test: Mapping[str, Any]) -> Iterator[str]:
    """Each argument and property, and the parts of those like `--plugin=PATH` or `A=DIR:DIR`."""
    lists = (each for each in properties_of(test).values() if isinstance(each, list))
    for word in (word for each in (test["command"], *lists) for word in map(str, each)):
        yield word
        yield from re.split(r"[=:,\s]", word)
