"""Assigns a suite's cases to shards, and looks up and records the shards' passes."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tasks.cache.records import Record
from tasks.keys.key import Key
from tasks.test.cases import Case, CaseResult, any_ran
from tasks.test.last_run import ALL, LastRun
from tasks.test.results_cache import COMPLETE, Pass, TestCache, joined
from tasks.test.wrapper import Wrapper
from tasks.workspace.times import Times
from topology.testing.filters import matches_filters
from topology.testing.plan import SuitePlan
from topology.testing.shards import Timings, split


@dataclass(frozen=True)
class TestOptions:
    """The options of `rock test`."""

    shard: tuple[int, int] | None = None
    """The index, counted from 1, and the number of shards."""
    filters: tuple[str, ...] = ()
    failed: bool = False
    rerun: bool = False
    require_hardware: bool = False
    times: Times = field(default_factory=Times)
    verbose: bool = False
    wrapper: Wrapper | None = None

    @property
    def reuses_passes(self) -> bool:
        return not (self.rerun or self.failed or self.wrapper)


class ShardAssignment:
    """A suite's cases under one key, split into shards."""

    def __init__(
        self,
        plan: SuitePlan,
        listed: Sequence[Case],
        cache: TestCache,
        last_run: LastRun,
        options: TestOptions,
        timings: Timings,
        count: int,
    ) -> None:
        self.listed = listed
        self.cache = cache
        self._plan = plan
        self._last_run = last_run
        requested = _requested(listed, last_run, options)
        reasons = {case.name: plan.why_excluded(case.name) for case in requested}
        self.excluded = [CaseResult(n, "excluded", message=r) for n, r in reasons.items() if r]
        self.chosen = [case for case in requested if not reasons[case.name]]
        groups: dict[str, list[str]] = {}
        for case in self.chosen:
            groups.setdefault(case.group or case.name, []).append(case.name)

        may_reuse = options.reuses_passes and not plan.missing_gpus
        self._earlier = cache.get_passes(plan, listed, self.chosen, count) if may_reuse else {}
        # Machines must agree on the split of `--shard`, while they add passes.
        passed = {} if options.shard else self._earlier
        names = _split_around(passed, list(groups.values()), timings, count)
        self.shards = [[case for case in self.chosen if case.name in each] for each in names]
        self._passed: dict[int, Record[Pass]] = {}
        self._has_news = len(self._earlier) > 1
        self._lock = threading.Lock()

    def excluded_in(self, index: int) -> list[CaseResult]:
        """The first shard reports the excluded cases."""
        return self.excluded if index == 1 else []

    def cached_pass(self, index: int, key: Key) -> Record[Pass] | None:
        """A shard's part of the earlier passes, however the cases were split then."""
        mine, record = (
            {case.name for case in self.shards[index - 1]},
            joined(self._earlier.values()),
        )
        failed_since = any(self._last_run.failed.get(name) == key.digest for name in (ALL, *mine))
        is_known = (
            mine <= set(record.value.cases) if mine else self._earlier.keys() & {COMPLETE, index}
        )
        if failed_since or not is_known:
            return None
        # A result that is no listed case belongs to no shard, so the first reports it.
        listed = {case.name for case in self.listed}
        results = (
            e
            for e in record.value.results
            if e.name in mine or (index == 1 and e.name not in listed)
        )
        return Record(Pass(tuple(sorted(mine)), tuple(results)), record.footprint)

    def add_pass(self, index: int, record: Record[Pass], is_new: bool = False) -> None:
        """A new pass is stored only if a case ran. The last shard stores the complete pass."""
        count = len(self.shards)
        if is_new and (any_ran(record.value.results) or not record.value.cases):
            self.cache.put_pass(record, self.chosen, index if count > 1 else COMPLETE)
        with self._lock:
            self._passed[index] = record
            self._has_news |= is_new
            if count > 1 and len(self._passed) == count and self._has_news:
                complete = joined(self._passed.values())
                if any_ran(complete.value.results):
                    self.cache.put_pass(complete, self.chosen)


def _split_around(
    passed: Mapping[int, Record[Pass]], groups: list[list[str]], timings: Timings, count: int
) -> list[set[str]]:
    """A shard that has passed keeps its cases, so that newer timings do not make it run again."""
    kept = {
        index: set(passed[index].value.cases) for index in range(1, count + 1) if index in passed
    }
    done = set().union(*kept.values())
    others = [group for group in groups if done.isdisjoint(group)]
    overlap = len(done) < sum(map(len, kept.values()))  # They may be of different splits.
    if overlap or not others or len(kept) == count:
        return split(groups, timings, count)
    rest = iter(split(others, timings, count - len(kept)))
    return [kept[index] if index in kept else next(rest) for index in range(1, count + 1)]


def _requested(listed: Sequence[Case], last_run: LastRun, options: TestOptions) -> list[Case]:
    only_failed = options.failed and ALL not in last_run.failed
    wanted = {
        case
        for case in listed
        if matches_filters(options.filters, case.name)
        and (not only_failed or case.name in last_run.failed)
    }
    # A case may rely on the others of its group.
    groups = {case.group for case in wanted if case.group}
    return [case for case in listed if case in wanted or case.group in groups]
