"""Assigns a suite's cases to shards, and looks up and records the shards' passes."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from tasks.cache.store import Store
from tasks.keys.key import Key
from tasks.test.cases import Case, CaseResult, any_failed, any_ran
from tasks.test.last_run import ALL, LastRun
from tasks.test.results_cache import Pass, TestCache
from topology.testing.filters import matches_filters
from topology.testing.plan import SuitePlan
from topology.testing.shards import split
from topology.testing.timings import Timings


@dataclass(frozen=True)
class TestOptions:
    """The options of `rock test`."""

    shard: tuple[int, int] | None = None
    """The index, counted from 1, and the number of shards."""
    filters: tuple[str, ...] = ()
    failed: bool = False
    rerun: bool = False
    require_hardware: bool = False
    timings: dict[str, Timings] = field(default_factory=dict)


class ShardAssignment:
    """A suite's cases under one key, split into shards."""

    def __init__(
        self,
        plan: SuitePlan,
        key: Key,
        cases: Sequence[Case],
        store: Store,
        last_run: LastRun,
        options: TestOptions,
        timings: Timings,
        count: int,
    ) -> None:
        self.names = [case.name for case in cases]
        self._plan, self._key, self._last_run, self._count = plan, key, last_run, count
        self._lock = threading.Lock()
        only_failed = options.failed and ALL not in last_run.failed
        requested = [
            case
            for case in cases
            if matches_filters(options.filters, case.name)
            and (not only_failed or case.name in last_run.failed)
        ]
        # A case may rely on the others of its group.
        wanted = {case.name for case in requested}
        wanted_groups = {case.group for case in requested if case.group}
        requested = [case for case in cases if case.name in wanted or case.group in wanted_groups]
        reasons = {case.name: plan.why_excluded(case.name) for case in requested}
        self.excluded = [
            CaseResult(n, "excluded", message=why) for n, why in reasons.items() if why
        ]
        self.chosen = [case for case in requested if not reasons[case.name]]
        groups: dict[str, list[str]] = {}
        for case in self.chosen:
            groups.setdefault(case.group or case.name, []).append(case.name)
        self._shards = split(list(groups.values()), timings, count)

        self._cache = TestCache(store, key)
        self._selection = self._cache.selection_key(case.name for case in self.chosen)
        self._complete: Pass | None = None
        self._earlier: dict[int, Pass] = {}
        self._now: dict[int, Pass] = {}
        if not (options.rerun or options.failed or plan.missing_gpus):
            self._complete = self._cache.complete_pass(plan, cases)
            for index in () if self._complete else range(1, count + 1):
                if record := self._cache.get(self._selection, index, count):
                    self._earlier[index] = record

    def cases(self, index: int) -> list[Case]:
        return [case for case in self.chosen if case.name in self._shards[index - 1]]

    def cached_results(self, index: int) -> list[CaseResult] | None:
        """A shard's earlier results, however the cases were split then."""
        mine = self._shards[index - 1]
        if any(self._last_run.failed.get(name) == self._key.digest for name in (ALL, *mine)):
            return None
        if not (mine or self._complete or index in self._earlier):
            return None
        record = _joined([self._complete] if self._complete else list(self._earlier.values()))
        if not mine <= set(record.cases):
            return None
        is_command = self._plan.suite.kind == "command"
        results = [each for each in record.results if is_command or each.name in mine]
        # An expected failure outside any case belongs to no shard, so the first reports it.
        if index == 1 and not is_command:
            names = set(self.names)
            results += (each for each in record.results if each.name not in names)
        return results

    def record(self, index: int, results: list[CaseResult], ran: bool) -> None:
        names = [case.name for case in self.cases(index)]
        self._last_run.update(self._key, names, results, self.names)
        if any_failed(results):
            return
        record = Pass(tuple(names), tuple(results))
        if ran and (any_ran(results) or not names):
            self._cache.put(record, self._selection, index, self._count)
        with self._lock:
            self._now[index] = record
            if self._count > 1 and len(self._now) == self._count and not self._complete:
                complete = _joined(list(self._now.values()))
                if any_ran(complete.results):
                    self._cache.put(complete, self._selection)


def _joined(records: list[Pass]) -> Pass:
    results = {each.name: each for record in records for each in record.results}
    return Pass(tuple(name for each in records for name in each.cases), tuple(results.values()))
