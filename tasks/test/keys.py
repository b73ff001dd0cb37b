"""The key of a suite."""

import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from tasks.cache.results import Result
from tasks.fs.digests import digest_value
from tasks.host.plugins import plugin_parts
from tasks.keys.key import Key
from tasks.secret import Secret, revealed
from tasks.sources.snapshot import Snapshot, snapshot
from tasks.test.emulation import emulator_parts
from tasks.workspace.workspace import Workspace
from topology.graph.inputs import InputPaths
from topology.graph.units import Unit
from topology.model.plugins import RUNNERS
from topology.model.suites import Suite
from topology.testing.plan import SuitePlan, prefix_units

TESTS_VERSION = "3"
"""Raise this when a change to rock alters how a case is run or judged."""

RUNNER = "ROCK_TEST_RUNNER"
"""The variable in which a CI job names its runner, if the planner cannot see that one's files."""

SOURCE_PARTS = ("source", "source pin", "patches")
# Not hashed: these fields only select cases and hardware, and the selection is hashed instead.
_NOT_IN_KEY = ("shards", "shard_budget", "tier", "exclude", "requires", "expected_failures")
_TREE_PARTS = ("the tree of ", "its inputs", "the source", "the build")


def reads_source(suite: Suite) -> bool:
    """Only a suite that names the source gets it, so the others need no checkout."""
    texts = (suite.command, suite.directory, suite.python, *suite.args, *suite.env.values())
    texts += (str(suite.settings),)
    default_directory = suite.kind == "pytest" and suite.directory is None
    return suite.tree == "install" and (
        default_directory or any("ROCK_SOURCE" in (t or "") for t in texts)
    )


@dataclass(frozen=True)
class SuiteKeys:
    workspace: Workspace
    runner: str | None = None
    """Default: the variable `RUNNER`."""

    def units(self, plan: SuitePlan) -> list[Unit]:
        """The units whose results are in the key."""
        in_build_tree = plan.suite.tree == "build"
        built_with = self.workspace.selection.prefix(plan.unit) if in_build_tree else []
        return list(dict.fromkeys(self.prefix(plan) + built_with))

    def prefix(self, plan: SuitePlan) -> list[Unit]:
        return prefix_units(self.workspace.topology, self.workspace.selection, plan)

    def bound_units(self, plan: SuitePlan, results: Mapping[Unit, Result]) -> list[Unit]:
        """The units whose trees contain the path of the folder in which they were built.

        Through such a path, a test can read the unit's source copy or its build directory.
        """
        return [unit for unit in self.units(plan) if unit in results and results[unit].bound_to]

    def needed_build_trees(self, plan: SuitePlan, results: Mapping[Unit, Result]) -> list[Unit]:
        """The units whose source copies and build directories are inputs of a suite."""
        own = [plan.unit] if plan.suite.tree == "build" else []
        # The checks of an installed tree are not worth a compile. If one uses such a folder after
        # all, it gets no pass.
        bound = [] if plan.suite.kind == "install" else self.bound_units(plan, results)
        return list(dict.fromkeys(own + bound))

    def inputs(self, suite: Suite) -> Snapshot:
        paths = InputPaths((), suite.inputs, ())
        return snapshot(self.workspace.root, paths, self.workspace.stat_cache)

    def passed_env(self, suite: Suite) -> dict[str, Secret]:
        return self.workspace.stat_cache.secrets(suite.pass_env)

    def key(self, plan: SuitePlan, results: Mapping[Unit, Result]) -> Key:
        selection, stat_cache = self.workspace.selection, self.workspace.stat_cache
        suite, choices, built = plan.suite, selection.choices, results[plan.unit]
        table, blank = msgspec.to_builtins(suite), msgspec.to_builtins(Suite())
        given = {k: v for k, v in table.items() if v != blank[k] and k not in _NOT_IN_KEY}
        expected = [(rule.cases, rule.reason) for rule in plan.expected]
        parts = {
            "rock": TESTS_VERSION,
            "the suite": digest_value([plan.unit.name, plan.name, given, expected]),
            "the platform": f"{choices.platform} {platform.machine()}",
            "the image": choices.profile.image or "none",
            "the target": plan.target or "none",
            "the hardware": f"{suite.requires.count} {plan.gpu}" if plan.gpu else "none",
            **{f"the tree of {each.name}": results[each].tree for each in self.prefix(plan)},
        }
        if setup := self.workspace.topology.document.ci.setup:
            parts["the set-up of CI"] = digest_value(setup)
        if runner := stat_cache.getenv(RUNNER) if self.runner is None else self.runner:
            parts["the runner"] = runner
        parts |= plugin_parts(RUNNERS, suite.runner, stat_cache)
        parts |= emulator_parts(selection.table(plan.unit), self.workspace.root, stat_cache)
        for name, value in revealed(self.passed_env(suite)).items():
            parts[f"variable {name} (passed)"] = digest_value(value)
        if suite.inputs:
            parts["its inputs"] = self.inputs(suite).digest
        if reads_source(suite):
            parts["the source"] = digest_value([built.parts.get(each) for each in SOURCE_PARTS])
        for unit in self.needed_build_trees(plan, results):
            trees = [results[each].tree for each in selection.prefix(unit) if each in results]
            name = "the build" if unit == plan.unit else f"the build of {unit.name_for(plan.unit)}"
            parts[name] = digest_value(
                [results[unit].key, results[unit].tree, results[unit].host, trees]
            )
        if suite.kind == "pytest" and not suite.python:
            parts["Python"] = "{}.{}".format(*sys.version_info)
        return Key(parts)


def without_trees(key: Key) -> Key:
    """The part of a suite's key that is in the keys of its programs too."""
    return Key({name: v for name, v in key.parts.items() if not name.startswith(_TREE_PARTS)})
