"""One suite in one run: which cases each shard gets, and whether they have passed before."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from tasks.cache.store import Store
from tasks.keys.key import Key
from tasks.test.cases import Case, CaseResult, any_failed, any_ran
from tasks.test.last_run import ALL, Notebook
from tasks.test.results_cache import Pass, Passes
from topology.testing.filters import passes as passes_filters
from topology.testing.plan import SuitePlan
from topology.testing.shards import Timings, split


@dataclass(frozen=True)
class Wishes:
    """What a command line asks of the suites."""

    shard: tuple[int, int] | None = None
    """Which of how many, counted from 1."""
    filters: tuple[str, ...] = ()
    failed: bool = False
    rerun: bool = False
    require_hardware: bool = False
    timings: dict[str, dict[str, float]] = field(default_factory=dict)


class Dealt:
    """A suite's cases under one key, dealt into shards."""

    def __init__(
        self,
        plan: SuitePlan,
        key: Key,
        cases: Sequence[Case],
        store: Store,
        notebook: Notebook,
        wishes: Wishes,
        timings: Timings,
        count: int,
    ) -> None:
        self.names = [case.name for case in cases]
        self._plan, self._key, self._notebook, self._count = plan, key, notebook, count
        self._lock = threading.Lock()
        only_failed = wishes.failed and ALL not in notebook.failed
        asked = [
            case
            for case in cases
            if passes_filters(wishes.filters, case.name)
            and (not only_failed or case.name in notebook.failed)
        ]
        # A case may rely on the others of its group.
        wanted, tied = {c.name for c in asked}, {c.group for c in asked if c.group}
        asked = [case for case in cases if case.name in wanted or case.group in tied]
        reasons = {case.name: plan.why_excluded(case.name) for case in asked}
        self.excluded = [
            CaseResult(n, "excluded", message=why) for n, why in reasons.items() if why
        ]
        self.chosen = [case for case in asked if not reasons[case.name]]
        groups: dict[str, list[str]] = {}
        for case in self.chosen:
            groups.setdefault(case.group or case.name, []).append(case.name)
        self._shards = split(list(groups.values()), timings, count)

        self._passes = Passes(store, key)
        self._choice = self._passes.name(case.name for case in self.chosen)
        self._whole: Pass | None = None
        self._earlier: dict[int, Pass] = {}
        self._now: dict[int, Pass] = {}
        if not (wishes.rerun or wishes.failed or plan.gated):
            self._whole = self._passes.whole(plan, cases)
            for index in () if self._whole else range(1, count + 1):
                if record := self._passes.get(self._choice, index, count):
                    self._earlier[index] = record

    def cases(self, index: int) -> list[Case]:
        return [case for case in self.chosen if case.name in self._shards[index - 1]]

    def recorded(self, index: int) -> list[CaseResult] | None:
        """A shard's earlier results, however the cases were split then."""
        mine = self._shards[index - 1]
        if any(self._notebook.failed.get(name) == self._key.digest for name in (ALL, *mine)):
            return None
        if not (mine or self._whole or index in self._earlier):
            return None
        record = _joined([self._whole] if self._whole else list(self._earlier.values()))
        if not mine <= set(record.cases):
            return None
        is_command = self._plan.suite.kind == "command"
        results = [each for each in record.results if is_command or each.name in mine]
        # What failed as expected outside any case has no shard of its own.
        if index == 1 and not is_command:
            names = set(self.names)
            results += (each for each in record.results if each.name not in names)
        return results

    def conclude(self, index: int, results: list[CaseResult], fresh: bool) -> None:
        names = [case.name for case in self.cases(index)]
        self._notebook.note(self._key, names, results, self.names)
        if any_failed(results):
            return
        record = Pass(tuple(names), tuple(results))
        if fresh and (any_ran(results) or not names):
            self._passes.put(record, self._choice, index, self._count)
        with self._lock:
            self._now[index] = record
            if self._count > 1 and len(self._now) == self._count and not self._whole:
                whole = _joined(list(self._now.values()))
                if any_ran(whole.results):
                    self._passes.put(whole, self._choice)


def _joined(records: list[Pass]) -> Pass:
    results = {each.name: each for record in records for each in record.results}
    return Pass(tuple(name for each in records for name in each.cases), tuple(results.values()))
