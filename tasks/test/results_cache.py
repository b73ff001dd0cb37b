"""The key of a suite, and what is cached under it: the list of cases and the shards that passed.

A shard is recorded only if no case failed and at least one ran. The record's name includes all the
cases selected for the run, so a filtered run never counts as a pass of the suite.
"""

import platform
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from tasks.cache.results import Result
from tasks.cache.store import Store
from tasks.fs.digests import digest_value
from tasks.keys.key import Key
from tasks.sources.snapshot import Snapshot, snapshot
from tasks.statcache.cache import StatCache
from tasks.test.cases import Case, CaseResult
from topology.graph.inputs import InputPaths
from topology.graph.units import Selection, Unit
from topology.model.artifacts import Topology
from topology.model.suites import Suite
from topology.testing.plan import TIERS, SuitePlan, is_below, prefix_units

SECTION = "tests"
TESTS_VERSION = "1"
"""Raise this when a change to rock alters how a case is run or judged."""

SOURCE_PARTS = ("source", "source pin", "patches")
# Not hashed: these fields only select cases and hardware, and the selection is hashed instead.
_NOT_IN_KEY = ("shards", "shard_budget", "tier", "exclude", "requires", "expected_failures")


class CaseList(msgspec.Struct, frozen=True):
    cases: tuple[Case, ...]


class Pass(msgspec.Struct, frozen=True):
    cases: tuple[str, ...]
    results: tuple[CaseResult, ...]


def reads_source(suite: Suite) -> bool:
    """Only a suite that names the source gets it, so the others need no checkout."""
    texts = (suite.command, suite.directory, suite.python, *suite.args, *suite.env.values())
    default_directory = suite.kind == "pytest" and suite.directory is None
    return suite.tree == "install" and (
        default_directory or any("ROCK_SOURCE" in (t or "") for t in texts)
    )


@dataclass(frozen=True)
class SuiteKeys:
    topology: Topology
    selection: Selection
    stat_cache: StatCache

    def units(self, plan: SuitePlan) -> list[Unit]:
        """The units whose results are in the key."""
        built_with = self.selection.prefix(plan.unit) if plan.suite.tree == "build" else []
        return list(dict.fromkeys(prefix_units(self.topology, self.selection, plan) + built_with))

    def inputs(self, suite: Suite) -> Snapshot:
        return snapshot(self.topology.root, InputPaths((), suite.inputs, ()), self.stat_cache)

    def passed_env(self, suite: Suite) -> dict[str, str]:
        values = {name: self.stat_cache.getenv(name) for name in suite.pass_env}
        return {name: value for name, value in values.items() if value is not None}

    def key(self, plan: SuitePlan, results: Mapping[Unit, Result]) -> Key:
        suite, choices, built = plan.suite, self.selection.choices, results[plan.unit]
        table, blank = msgspec.to_builtins(suite), msgspec.to_builtins(Suite())
        given = {k: v for k, v in table.items() if v != blank[k] and k not in _NOT_IN_KEY}
        expected = [(rule.cases, rule.reason) for rule in plan.expected]
        prefix = prefix_units(self.topology, self.selection, plan)
        parts = {
            "rock": TESTS_VERSION,
            "the suite": digest_value([plan.unit.name, plan.name, given, expected]),
            "the platform": f"{choices.platform} {platform.machine()}",
            "the image": choices.profile.image or "none",
            "the target": plan.target or "none",
            "the hardware": f"{suite.requires.count} {plan.gpu}" if plan.gpu else "none",
            **{f"the tree of {each.name}": results[each].tree for each in prefix},
        }
        for name, value in self.passed_env(suite).items():
            parts[f"variable {name} (passed)"] = digest_value(value)
        if suite.inputs:
            parts["its inputs"] = self.inputs(suite).digest
        if reads_source(suite):
            parts["the source"] = digest_value([built.parts.get(each) for each in SOURCE_PARTS])
        if suite.tree == "build":
            trees = [results[each].tree for each in self.selection.prefix(plan.unit)]
            parts["the build"] = digest_value([built.key, trees])
        if suite.kind == "pytest" and not suite.python:
            parts["Python"] = "{}.{}".format(*sys.version_info)
        return Key(parts)


class TestCache:
    def __init__(self, store: Store, key: Key) -> None:
        self._store = store
        self._key = key.digest

    def get_cases(self) -> tuple[Case, ...] | None:
        record = self._store.get_record(SECTION, self._key, CaseList)
        return record.cases if record else None

    def put_cases(self, cases: Iterable[Case]) -> None:
        self._put(self._key, CaseList(tuple(cases)))

    def selection_key(self, chosen: Iterable[str]) -> str:
        return digest_value([self._key, sorted(chosen)])

    def get(self, selection: str, index: int = 1, count: int = 1) -> Pass | None:
        return self._store.get_record(SECTION, digest_value([selection, index, count]), Pass)

    def put(self, record: Pass, selection: str, index: int = 1, count: int = 1) -> None:
        self._put(digest_value([selection, index, count]), record)

    def _put(self, name: str, record: msgspec.Struct) -> None:
        with suppress(OSError):  # A store that cannot be written to only costs a second run.
            self._store.put_record(SECTION, name, record)

    def complete_pass(self, plan: SuitePlan, cases: Sequence[Case]) -> Pass | None:
        """A pass of every case that this tier, or a higher one, runs."""
        tiers = (tier for tier in TIERS if not is_below(tier, plan.tier))
        choices = (
            self.selection_key(c.name for c in cases if not plan.why_excluded(c.name, tier))
            for tier in tiers
        )
        return next(filter(None, map(self.get, dict.fromkeys(choices))), None)


def has_passed(
    store: Store, keys: SuiteKeys, plan: SuitePlan, results: Mapping[Unit, Result], shards: int
) -> bool:
    """True if every selected case has a recorded pass, from one run or from `shards` shards."""
    if plan.missing_gpus or not all(each in results for each in keys.units(plan)):
        return False
    cache = TestCache(store, keys.key(plan, results))
    if (cases := cache.get_cases()) is None:
        return False
    if cache.complete_pass(plan, cases):
        return True
    chosen = {case.name for case in cases if not plan.why_excluded(case.name)}
    selection = cache.selection_key(chosen)
    records = [cache.get(selection, index + 1, shards) for index in range(shards)]
    return any(records) and chosen <= {name for each in records if each for name in each.cases}
