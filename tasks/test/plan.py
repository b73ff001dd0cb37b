"""The test steps of a run: one for each shard of each suite, as soon as its trees are built."""

import posixpath
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from tasks.build.installed import InstalledTrees
from tasks.build.leaks import Leaks, library_name
from tasks.cache.run_manifest import Outputs
from tasks.cache.store import Store
from tasks.keys.key import Key
from tasks.steps.events import Outcome, StepId
from tasks.steps.step import Context, Step, StepFailed
from tasks.test import outcomes
from tasks.test.cases import Case, CaseResult
from tasks.test.last_run import LastRun, measured
from tasks.test.results_cache import SuiteKeys, TestCache
from tasks.test.shards import ShardAssignment, TestOptions
from tasks.workspace.paths import file_name
from tasks.workspace.workspace import Workspace
from topology.testing.plan import SuitePlan
from topology.testing.timings import Timings

if TYPE_CHECKING:
    from tasks.test.local import LocalTestExecutor


@dataclass
class _SuiteRun:
    plan: SuitePlan
    label: str
    folder: Path
    last_run: LastRun
    timings: Timings
    count: int
    lock: threading.Lock = field(default_factory=threading.Lock)
    assignments: dict[str, ShardAssignment | StepFailed] = field(default_factory=dict)
    """By key, which changes if a lost tree is rebuilt during the run."""


class TestSteps:
    def __init__(
        self,
        workspace: Workspace,
        store: Store,
        installed: InstalledTrees,
        given: Outputs | None,
        executor: "Callable[[SuiteKeys], LocalTestExecutor]",
        plans: Iterable[SuitePlan],
        options: TestOptions,
    ) -> None:
        self._workspace = workspace
        self._store = store
        self._installed = installed
        self._given = given
        self._new_executor = executor
        self._options = options
        self._keys = SuiteKeys(workspace.topology, workspace.selection, workspace.stat_cache)
        self._executor: LocalTestExecutor | None = None
        self._lock = threading.Lock()
        suites = map(self._suite, plans)
        self._suites = [each for each in suites if each.last_run.failed or not options.failed]
        self.plans: dict[StepId, SuitePlan] = {}
        self.results: dict[StepId, list[CaseResult]] = {}

    def _suite(self, plan: SuitePlan) -> _SuiteRun:
        label = plan.name + (f"@{plan.target}" if plan.target != plan.unit.target else "")
        folder = self._workspace.folder(plan.unit) / "tests" / file_name(label)
        last_run, shard = LastRun(folder / "notebook"), self._options.shard
        # The machines of the other shards do not have this workspace's measurements.
        timings = self._options.timings.get(str(plan), {} if shard else last_run.seconds)
        unsplit = plan.excluded or not plan.divisible or (plan.missing_gpus and not shard)
        count = 1 if unsplit else shard[1] if shard else plan.shards(timings)
        return _SuiteRun(plan, label, folder, last_run, timings, count)

    def steps(self) -> list[Step]:
        """A suite that cannot be split belongs to the first shard."""
        steps, given, wanted = [], self._given, self._workspace.selection.wanted
        for suite in self._suites:
            plan, shard = suite.plan, self._options.shard
            units = [] if plan.excluded else self._keys.units(plan)
            needs = tuple(StepId(u, "build") for u in units if not given or u in wanted)
            for index in range(1, suite.count + 1):
                if not shard or index == shard[0]:
                    part = suite.label + (f" {index}/{suite.count}" if suite.count > 1 else "")
                    step = StepId(plan.unit, "test", part)
                    self.plans[step] = plan
                    action = partial(self._step, suite, index)
                    steps.append(Step(step, needs, action, queues=bool(plan.gpu)))
        return steps

    @property
    def executor(self) -> "LocalTestExecutor":
        """Created on first use, since importing the runners takes time."""
        with self._lock:
            self._executor = self._executor or self._new_executor(self._keys)
            return self._executor

    def close(self) -> None:
        if self._executor:
            self._executor.build_trees.restore()

    @property
    def matched_nothing(self) -> bool:
        """True if suites were listed, and the filters selected no case of any."""
        assignment = [each for suite in self._suites for each in suite.assignments.values()]
        return bool(assignment) and all(
            isinstance(each, ShardAssignment) and not (each.chosen or each.excluded)
            for each in assignment
        )

    def timings(self) -> dict[str, Timings]:
        """The given and the measured times, without removed cases and those of other shards."""
        timings: dict[str, Timings] = dict(self._options.timings)
        for suite in (each for each in self._suites if each.plan.divisible):
            name, assignment = str(suite.plan), next(reversed(suite.assignments.values()), None)
            if isinstance(assignment, ShardAssignment):
                steps = (step for step, plan in self.plans.items() if plan is suite.plan)
                results = [each for step in steps for each in self.results.get(step, ())]
                mine = set(assignment.names)
                if shard := self._options.shard:
                    mine -= {
                        case.name
                        for case in set(assignment.chosen) - set(assignment.cases(shard[0]))
                    }
                known = {**timings.get(name, {}), **measured(results)}
                timings[name] = {case: time for case, time in known.items() if case in mine}
        return timings

    def _step(self, suite: _SuiteRun, index: int, context: Context) -> Outcome:
        outcome = self._outcome(suite, index, context)
        details = {"suite": suite.plan.name, "shard": index, "shards": suite.count}
        return structs.replace(outcome, details=details | outcome.details)

    def _outcome(self, suite: _SuiteRun, index: int, context: Context) -> Outcome:
        plan, built, given = suite.plan, self._installed.results, self._given
        if plan.excluded:
            return Outcome(status="skipped", reason=plan.excluded)
        if plan.unit not in built:
            return Outcome(status="skipped", reason="its build failed, as was expected")
        if plan.missing_gpus and self._options.require_hardware:
            return Outcome(
                status="failed", reason=plan.missing_gpus, hint="--require-hardware is given"
            )
        if plan.missing_gpus and plan.suite.tree == "build":
            return Outcome(status="skipped", reason=plan.missing_gpus)
        if given:  # Under --from, build-only dependencies have no step.
            built = {u: built.get(u) or given.exactly(u)[1] for u in self._keys.units(plan)}
        key, folder = self._keys.key(plan, built), suite.folder / str(index)
        assignment = self._assign(suite, key, folder, context)
        if isinstance(assignment, StepFailed):
            results, outcome = outcomes.listing_failed(plan, assignment)
            suite.last_run.update(key, [], results, [])
        else:
            results, outcome = self._shard(suite, key, assignment, index, context)
        self.results[context.step] = results
        return structs.replace(outcome, key=key.digest)

    def _assign(
        self, suite: _SuiteRun, key: Key, folder: Path, context: Context
    ) -> ShardAssignment | StepFailed:
        """The first shard to start lists the cases, unless the store has the list."""
        plan, store, options = suite.plan, self._store, self._options
        with suite.lock:
            if key.digest not in suite.assignments:
                cache = TestCache(store, key)
                cases: Sequence[Case] | None = None if options.rerun else cache.get_cases()
                try:
                    if cases is None:
                        cases = self.executor.list_cases(
                            plan, folder, self._reason(suite, key), context
                        )
                        cache.put_cases(cases)
                    suite.assignments[key.digest] = ShardAssignment(
                        plan, key, cases, store, suite.last_run, options, suite.timings, suite.count
                    )
                except StepFailed as error:
                    error.log = error.log or outcomes.log_in(folder)
                    suite.assignments[key.digest] = error
            return suite.assignments[key.digest]

    def _shard(
        self, suite: _SuiteRun, key: Key, assignment: ShardAssignment, index: int, context: Context
    ) -> tuple[list[CaseResult], Outcome]:
        plan, cases, folder = suite.plan, assignment.cases(index), suite.folder / str(index)
        excluded = assignment.excluded if index == 1 else []
        if plan.missing_gpus:
            results = [
                CaseResult(each.name, "skipped", message=plan.missing_gpus) for each in cases
            ]
            return results + excluded, outcomes.skipped(results + excluded, plan.missing_gpus)
        if assignment.names and not assignment.chosen:
            why = "every case is excluded" if assignment.excluded else "no case of it is asked for"
            return excluded, outcomes.skipped(excluded, why)
        if (cached := assignment.cached_results(index)) is not None:
            assignment.record(index, cached, ran=False)
            here = suite.last_run.parts == key.parts
            return cached + excluded, outcomes.cached(plan, cached + excluded, here)
        why = self._reason(suite, key)
        results = self.executor.run(plan, cases, folder, why, context) if cases else []
        results = [self._with_providers(plan, each) for each in results]
        assignment.record(index, results, ran=True)
        return results + excluded, outcomes.ran(plan, results + excluded, why, folder)

    def _reason(self, suite: _SuiteRun, key: Key) -> str:
        if suite.plan.missing_gpus:
            return "its cases are to be listed"
        if self._options.rerun:
            return "--rerun is given"
        if changes := suite.last_run.parts and key.describe_changes(suite.last_run.parts):
            return changes[0] + (f", and {len(changes) - 1} more" if changes[1:] else "")
        return "it failed last time" if suite.last_run.failed else "no pass is cached"

    def _with_providers(self, plan: SuitePlan, result: CaseResult) -> CaseResult:
        if not result.missing:
            return result
        remedies = "".join(f"; {each}" for each in self._remedies(plan, result.missing))
        return structs.replace(result, message=result.message + remedies)

    def _remedies(self, plan: SuitePlan, libraries: Iterable[str]) -> Iterator[str]:
        selection, installed = self._workspace.selection, self._installed
        closure = selection.closure(plan.unit, plan.target)
        built_with = [u for u in selection.prefix(plan.unit) if u in installed.results]
        providers = {
            posixpath.basename(path): unit.name
            for unit in dict.fromkeys(built_with + closure)
            for path in installed.tree(unit).manifest
        }
        leaks = Leaks(self._workspace.topology)
        for library in libraries:
            name = providers.get(library) or leaks.provider(library_name(library))
            if name and name not in {unit.name for unit in closure}:
                yield f"{name} provides {library}: add it to runtime_deps of {plan.unit.name}"
            elif library in providers:
                yield f"{name} provides {library}, where no RPATH leads"
            else:
                yield f"if the host is to provide {library}, add it to allowed_libraries"


def expecting_failure(step: Step, reason: str) -> Step:
    """The build step of a downstream check that is expected to fail."""

    def action(context: Context) -> Outcome:
        try:
            return step.action(context)
        except StepFailed as error:
            text = f"it failed, as was expected: {reason} ({error.message})"
            return Outcome(status="skipped", reason=text, log=error.log)

    return replace(step, action=action)
