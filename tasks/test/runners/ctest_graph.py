"""Fixtures, `DEPENDS` and locks between the tests of ctest's JSON listing."""

from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from typing import Any

import networkx as nx

from tasks.test.cases import Case


def properties_of(test: Mapping[str, Any]) -> dict[str, Any]:
    return {each["name"]: each["value"] for each in test.get("properties", ())}


class CTestGraph:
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
