"""Checks test suites, above all for settings that would silently skip or repeat a test."""

import re
from collections.abc import Iterator
from itertools import filterfalse

from msgspec.structs import asdict

from topology.errors import KeyPath, Problem
from topology.graph.gpu_targets import Targets
from topology.loading.checks.names import unknown_names, unknown_platforms
from topology.model.artifacts import Artifact, Topology, split_edge, variants_of
from topology.model.suites import OWN_RUNNER_KEYS, Condition, Suite, runner_keys
from topology.testing.plan import suites_of

_RESERVED = re.compile(r"GTEST_(TOTAL_SHARDS|SHARD_INDEX)|(ROCR|HIP|CUDA)_VISIBLE_DEVICES")
_NVIDIA = re.compile(r"sm_\d+", re.IGNORECASE)
_BLANK = asdict(Suite())


def suite_problems(
    topology: Topology, targets: Targets, name: str, artifact: Artifact, path: KeyPath
) -> Iterator[Problem]:
    for label, suite in suites_of(artifact).items() if artifact.tests else ():
        yield from _suite(f"suite {label} of {name}", suite, targets, (*path, "tests", label))
    if artifact.expected_failures:
        path = (*path, "expected_failures")
        for condition in artifact.expected_failures:
            yield from _condition(condition, targets, path)
        if not artifact.opt_in or _is_needed(topology, name):
            message = f"{name} is expected to fail, so it must be opt-in, and needed by nothing"
            yield Problem(path, message, "set opt_in = true, or expect failures of one suite")


def _is_needed(topology: Topology, name: str) -> bool:
    return any(
        split_edge(edge)[0] == name
        for artifact in topology.artifacts.values()
        for table in variants_of(artifact).values()
        for edge in table.needed_to_build + table.needed_to_run + table.test_artifacts
    )


def _suite(what: str, suite: Suite, targets: Targets, path: KeyPath) -> Iterator[Problem]:
    given = {key for key, value in asdict(suite).items() if value != _BLANK[key]}
    supported, needed = runner_keys(suite.kind)
    if needed and not getattr(suite, needed):
        yield Problem(path, f'{what} has no "{needed}"', "add it, or name another runner")
        return
    for key in sorted(given):
        readers = [name for name, runner in OWN_RUNNER_KEYS.items() if key in runner.keys]
        if readers and key not in supported:
            message = f'{what} has "{key}", which the {suite.kind} runner does not support'
            yield Problem((*path, key), message, f"it goes with {', '.join(readers)}")
    if suite.kind == "command" and any(rule.cases for rule in suite.exclude):
        message = f"{what} excludes cases, but a command cannot be filtered"
        yield Problem((*path, "exclude"), message, "use expected_failures, or change the command")
    if suite.requires.count > 1 and not suite.requires.gpu:
        message = f"{what} needs {suite.requires.count} GPUs, of no kind"
        yield Problem((*path, "requires"), message, 'add gpu = ["*"] for any kind')
    for key in ("env", "pass_env"):
        for variable in filter(_RESERVED.fullmatch, getattr(suite, key)):
            message = f"{what} sets {variable}, but rock assigns cases and GPUs itself"
            yield Problem((*path, key), message, "use shards and requires", variable)
    yield from _targets(suite.requires.gpu, targets, (*path, "requires"))
    for key in ("exclude", "expected_failures"):
        for rule in getattr(suite, key):
            yield from _condition(rule, targets, (*path, key))


def _condition(condition: Condition, targets: Targets, path: KeyPath) -> Iterator[Problem]:
    yield from _targets(condition.targets, targets, path)
    yield from unknown_platforms(path, condition.platforms)


def _targets(patterns: tuple[str, ...], targets: Targets, path: KeyPath) -> Iterator[Problem]:
    return unknown_names(path, filterfalse(_NVIDIA.fullmatch, patterns), targets.check)
