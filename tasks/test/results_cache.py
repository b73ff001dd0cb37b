"""What the store knows of a suite under one key: its cases, and the shards that have passed.

A shard is recorded only if all of it passed and some of it ran. A record is filed under the whole
choice of cases that it was a part of, so a filtered run can never stand for the suite.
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
from topology.testing.plan import TIERS, SuitePlan, is_below, tested_with

SECTION = "tests"
TESTS_VERSION = "1"
"""Raise this when a change to rock alters how a case is run or judged."""

SOURCE_PARTS = ("source", "source pin", "patches")
# These choose cases and machines, which enter by what they come to.
_NOT_IN_KEY = ("shards", "shard_budget", "tier", "exclude", "requires", "expected_failures")


class Listing(msgspec.Struct, frozen=True):
    cases: tuple[Case, ...]


class Pass(msgspec.Struct, frozen=True):
    cases: tuple[str, ...]
    results: tuple[CaseResult, ...]


def reads_source(suite: Suite) -> bool:
    """Only a suite that names the source gets it, so the others need no checkout."""
    texts = (suite.command, suite.directory, suite.python, *suite.args, *suite.env.values())
    unplaced = suite.kind == "pytest" and suite.directory is None
    return suite.tree == "install" and (unplaced or any("ROCK_SOURCE" in (t or "") for t in texts))


@dataclass(frozen=True)
class SuiteKeys:
    topology: Topology
    selection: Selection
    stat_cache: StatCache

    def units(self, plan: SuitePlan) -> list[Unit]:
        """Those whose results the key needs."""
        built_with = self.selection.prefix(plan.unit) if plan.suite.tree == "build" else []
        return list(dict.fromkeys(tested_with(self.topology, self.selection, plan) + built_with))

    def inputs(self, suite: Suite) -> Snapshot:
        return snapshot(self.topology.root, InputPaths((), suite.inputs, ()), self.stat_cache)

    def passed(self, suite: Suite) -> dict[str, str]:
        values = {name: self.stat_cache.getenv(name) for name in suite.pass_env}
        return {name: value for name, value in values.items() if value is not None}

    def key(self, plan: SuitePlan, results: Mapping[Unit, Result]) -> Key:
        suite, choices, built = plan.suite, self.selection.choices, results[plan.unit]
        table, blank = msgspec.to_builtins(suite), msgspec.to_builtins(Suite())
        told = {k: v for k, v in table.items() if v != blank[k] and k not in _NOT_IN_KEY}
        expected = [(rule.cases, rule.reason) for rule in plan.expected]
        prefix = tested_with(self.topology, self.selection, plan)
        parts = {
            "rock": TESTS_VERSION,
            "the suite": digest_value([plan.unit.name, plan.name, told, expected]),
            "the platform": f"{choices.platform} {platform.machine()}",
            "the image": choices.profile.image or "none",
            "the target": plan.target or "none",
            "the hardware": f"{suite.requires.count} {plan.gpu}" if plan.gpu else "none",
            **{f"the tree of {each.name}": results[each].tree for each in prefix},
            **{f"variable {k} (passed)": digest_value(v) for k, v in self.passed(suite).items()},
        }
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


class Passes:
    def __init__(self, store: Store, key: Key) -> None:
        self._store = store
        self._key = key.digest

    def listing(self) -> tuple[Case, ...] | None:
        record = self._store.get_record(SECTION, self._key, Listing)
        return record.cases if record else None

    def keep_listing(self, cases: Iterable[Case]) -> None:
        self._put(self._key, Listing(tuple(cases)))

    def name(self, chosen: Iterable[str]) -> str:
        """The key of a choice of cases."""
        return digest_value([self._key, sorted(chosen)])

    def get(self, choice: str, index: int = 1, count: int = 1) -> Pass | None:
        return self._store.get_record(SECTION, digest_value([choice, index, count]), Pass)

    def put(self, record: Pass, choice: str, index: int = 1, count: int = 1) -> None:
        self._put(digest_value([choice, index, count]), record)

    def _put(self, name: str, record: msgspec.Struct) -> None:
        with suppress(OSError):  # A store that cannot be written to only costs a second run.
            self._store.put_record(SECTION, name, record)

    def whole(self, plan: SuitePlan, cases: Sequence[Case]) -> Pass | None:
        """A pass of all that this tier runs, or that a higher one does."""
        tiers = (tier for tier in TIERS if not is_below(tier, plan.tier))
        choices = (
            self.name(case.name for case in cases if not plan.why_excluded(case.name, tier))
            for tier in tiers
        )
        return next(filter(None, map(self.get, dict.fromkeys(choices))), None)


def has_passed(
    store: Store, keys: SuiteKeys, plan: SuitePlan, results: Mapping[Unit, Result], shards: int
) -> bool:
    """Whether every case of a plan has a recorded pass, in one run or over that many shards."""
    if plan.gated or not all(each in results for each in keys.units(plan)):
        return False
    passes = Passes(store, keys.key(plan, results))
    if (cases := passes.listing()) is None:
        return False
    if passes.whole(plan, cases):
        return True
    chosen = {case.name for case in cases if not plan.why_excluded(case.name)}
    choice = passes.name(chosen)
    records = [passes.get(choice, index + 1, shards) for index in range(shards)]
    return any(records) and chosen <= {name for each in records if each for name in each.cases}
