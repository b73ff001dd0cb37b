"""The test steps of a run: one for each shard of each suite, as soon as its trees are built."""

import threading
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

from msgspec import structs

from tasks.build.installed import InstalledTrees
from tasks.cache.run_manifest import Outputs
from tasks.cache.store import Store
from tasks.host.files import HostFiles
from tasks.steps.events import Outcome, StepId
from tasks.steps.step import Context, Step
from tasks.test.cases import CaseResult
from tasks.test.keys import SuiteKeys
from tasks.test.last_run import measured
from tasks.test.pipeline import SuiteRun, TestServices
from tasks.test.shards import ShardAssignment, TestOptions
from tasks.workspace.workspace import Workspace
from topology.testing.plan import SuitePlan
from topology.testing.timings import Timings

if TYPE_CHECKING:
    from tasks.build.execute import LocalExecutor
    from tasks.build.pipeline import BuildPipeline
    from tasks.test.dispatch import TestDispatcher
    from tasks.test.partial import PartialBuilds
    from tasks.test.test_env import ShardReport


class TestSteps:
    def __init__(
        self,
        workspace: Workspace,
        store: Store,
        installed: InstalledTrees,
        host_files: HostFiles,
        given: Outputs | None,
        dispatcher: "Callable[[SuiteKeys], TestDispatcher]",
        plans: Iterable[SuitePlan],
        options: TestOptions,
    ) -> None:
        self._workspace = workspace
        self._installed = installed
        self._given = given
        self._new_dispatcher = dispatcher
        self._options = options
        self._keys = SuiteKeys(workspace.topology, workspace.selection, workspace.stat_cache)
        self._dispatcher: TestDispatcher | None = None
        self._partial: PartialBuilds | None = None
        self._lock = threading.Lock()
        services = TestServices(
            workspace,
            store,
            installed,
            host_files,
            self._keys,
            options,
            self._get_dispatcher,
            self._check,
        )
        suites = (SuiteRun(plan, services) for plan in plans)
        self._suites = [each for each in suites if each.last_run.failed or not options.failed]
        self.plans: dict[StepId, SuitePlan] = {}
        self.results: dict[StepId, list[CaseResult]] = {}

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

    def narrow_builds(
        self, builds: list[Step], pipeline: "BuildPipeline", local: "LocalExecutor"
    ) -> list[Step]:
        """Have each unit that only its filtered ctest suites need build just their programs."""
        from tasks.test.partial import PartialBuilds, narrowable_suites

        suites = narrowable_suites([each.plan for each in self._suites], self._keys)
        trees, filters = self._get_dispatcher().build_trees, self._options.filters
        self._partial = PartialBuilds(pipeline, local, trees, filters, suites)
        return list(map(self._partial.narrowed, builds))

    def _check(self, plan: SuitePlan, report: "ShardReport") -> None:
        if self._partial:
            self._partial.check(plan, report)

    def _get_dispatcher(self) -> "TestDispatcher":
        """Created on first use, since importing the runners takes time."""
        with self._lock:
            self._dispatcher = self._dispatcher or self._new_dispatcher(self._keys)
            return self._dispatcher

    def close(self) -> None:
        if self._dispatcher:
            self._dispatcher.build_trees.restore()

    @property
    def matched_nothing(self) -> bool:
        """True if suites were listed, and the filters selected no case of any."""
        assignments = [each for suite in self._suites for each in suite.assignments.values()]
        return bool(assignments) and all(
            isinstance(each, ShardAssignment) and not (each.chosen or each.excluded)
            for each in assignments
        )

    def timings(self) -> dict[str, Timings]:
        """The given and the measured times, without removed cases and those of other shards."""
        timings = dict(self._options.timings)
        for suite in (each for each in self._suites if each.plan.divisible):
            name, assignment = str(suite.plan), next(reversed(suite.assignments.values()), None)
            if isinstance(assignment, ShardAssignment):
                steps = (step for step, plan in self.plans.items() if plan is suite.plan)
                results = [each for step in steps for each in self.results.get(step, ())]
                cases = set(assignment.listed)
                if shard := self._options.shard:
                    cases -= set(assignment.chosen) - set(assignment.shards[shard[0] - 1])
                known, mine = timings.get(name, {}) | measured(results), {c.name for c in cases}
                timings[name] = {case: time for case, time in known.items() if case in mine}
        return timings

    def _step(self, suite: SuiteRun, index: int, context: Context) -> Outcome:
        wrapper = self._options.wrapper
        with wrapper.one_at_a_time if wrapper else nullcontext():
            outcome = self._outcome(suite, index, context)
        details = {"suite": suite.plan.name, "shard": index, "shards": suite.count}
        return structs.replace(outcome, details=details | outcome.details)

    def _outcome(self, suite: SuiteRun, index: int, context: Context) -> Outcome:
        plan, built, given = suite.plan, self._installed.results, self._given
        if plan.excluded:
            return Outcome(status="skipped", reason=plan.excluded)
        if self._partial and (partial_build := self._partial.made.get(plan.unit)):
            if plan.suite.kind == "install":
                return Outcome(status="skipped", reason="only some programs were built")
            built = {**built, plan.unit: partial_build.result}
        if plan.unit not in built:
            return Outcome(status="skipped", reason="its build failed, as was expected")
        if plan.missing_gpus and self._options.require_hardware:
            hint = "--require-hardware is given"
            flags = ("--tier", plan.tier, "--require-hardware")
            return Outcome(status="failed", reason=plan.missing_gpus, hint=hint, rerun_flags=flags)
        if plan.missing_gpus and plan.suite.tree == "build":
            return Outcome(status="skipped", reason=plan.missing_gpus)
        if given:  # Under --from, build-only dependencies have no step.
            built = {u: built.get(u) or given.exactly(u)[1].value for u in self._keys.units(plan)}
        self.results[context.step], outcome = suite.run_shard(built, index, context)
        return outcome
