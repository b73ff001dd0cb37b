"""Runs the tests of ctest's listing without ctest, which would keep the terminal from a wrapper."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import networkx as nx

from tasks.test.cases import CaseResult
from tasks.test.runners.ctest_graph import properties_of
from tasks.test.test_env import TestEnv

_SEPARATORS = {"string": "", "path_list": os.pathsep, "cmake_list": ";"}


def run_directly(env: TestEnv, tests: Mapping[str, Any], chosen: set[str]) -> list[CaseResult]:
    """The tests that are not `chosen` are fixtures, and run without the wrapper."""
    order: nx.DiGraph[str] = nx.DiGraph()
    order.add_nodes_from(tests)
    for name, test in tests.items():
        earlier = tests.keys() & properties_of(test).get("DEPENDS", ())
        order.add_edges_from((each, name) for each in earlier)
    position = {name: index for index, name in enumerate(tests)}
    results = (
        _run(env, name, tests[name], wrapped=name in chosen)
        for name in nx.lexicographical_topological_sort(order, position.__getitem__)
    )
    return [each for each in results if each.name in chosen or each.status == "failed"]


def _run(env: TestEnv, name: str, test: Mapping[str, Any], wrapped: bool) -> CaseResult:
    """Only the exit status is judged, since the output goes to the terminal."""
    properties, start = properties_of(test), time.monotonic()
    if properties.get("DISABLED"):
        return CaseResult(name, "skipped", message="it is disabled")
    if "command" not in test:
        return CaseResult(name, "failed", message="its program is not found")
    folder = Path(properties.get("WORKING_DIRECTORY", env.tree))
    arguments = [*(env.wrapper if wrapped else ()), *test["command"]]
    variables = _variables(env.environment, properties)
    ended = env.run(arguments, folder, variables, on_terminal=wrapped)
    seconds = round(time.monotonic() - start, 3)
    if ended.status == properties.get("SKIP_RETURN_CODE", "none"):
        return CaseResult(name, "skipped", seconds, "SKIP_RETURN_CODE")
    if (ended.status != 0) == bool(properties.get("WILL_FAIL")):
        return CaseResult(name, "passed", seconds)
    return env.failure(name, f"it {ended.text}", seconds)


def _variables(base: Mapping[str, str], properties: Mapping[str, Any]) -> dict[str, str | None]:
    """Apply `ENVIRONMENT`, then `ENVIRONMENT_MODIFICATION`. None unsets a variable."""
    pairs = (each.partition("=") for each in properties.get("ENVIRONMENT", ()))
    initial = {**base, **{name: value for name, _, value in pairs}}
    variables: dict[str, str | None] = dict(initial)
    for modification in properties.get("ENVIRONMENT_MODIFICATION", ()):
        name, _, change = modification.partition("=")
        operation, _, value = change.partition(":")
        kind, _, end = operation.rpartition("_")
        if kind in _SEPARATORS:
            parts = (
                [variables.get(name), value] if end == "append" else [value, variables.get(name)]
            )
            variables[name] = _SEPARATORS[kind].join(filter(None, parts))
        else:
            variables[name] = {"set": value, "reset": initial.get(name)}.get(operation)
    return variables
