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
from tasks.test.last_run import Notebook, measured
from tasks.test.results_cache import Passes, SuiteKeys
from tasks.test.shards import Dealt, Wishes
from tasks.workspace.paths import file_name
from tasks.workspace.workspace import Workspace
from topology.testing.plan import SuitePlan
from topology.testing.shards import Timings

if TYPE_CHECKING:
    from tasks.test.local import LocalHost


@dataclass
class _Suite:
    plan: SuitePlan
    label: str
    folder: Path
    notebook: Notebook
    timings: Timings
    count: int
    lock: threading.Lock = field(default_factory=threading.Lock)
    dealt: dict[str, Dealt | StepFailed] = field(default_factory=dict)
    """By key, which moves if a lost tree is rebuilt during the run."""


class Stage:
    def __init__(
        self,
        workspace: Workspace,
        store: Store,
        installed: InstalledTrees,
        given: Outputs | None,
        executor: "Callable[[SuiteKeys], LocalHost]",
        plans: Iterable[SuitePlan],
        wishes: Wishes,
    ) -> None:
        self._workspace = workspace
        self._store = store
        self._installed = installed
        self._given = given
        self._executor = executor
        self._wishes = wishes
        self._keys = SuiteKeys(workspace.topology, workspace.selection, workspace.stat_cache)
        self._host: LocalHost | None = None
        self._lock = threading.Lock()
        suites = map(self._suite, plans)
        self._suites = [each for each in suites if each.notebook.failed or not wishes.failed]
        self.plans: dict[StepId, SuitePlan] = {}
        self.results: dict[StepId, list[CaseResult]] = {}

    def _suite(self, plan: SuitePlan) -> _Suite:
        label = plan.name + (f"@{plan.target}" if plan.target != plan.unit.target else "")
        folder = self._workspace.folder(plan.unit) / "tests" / file_name(label)
        notebook, shard = Notebook(folder / "notebook"), self._wishes.shard
        # What this workspace has measured is unknown to the machines of the other shards.
        timings = self._wishes.timings.get(str(plan), {} if shard else notebook.seconds)
        whole = plan.excluded or not plan.divisible or (plan.gated and not shard)
        count = 1 if whole else shard[1] if shard else plan.shards(timings)
        return _Suite(plan, label, folder, notebook, timings, count)

    def steps(self) -> list[Step]:
        """To follow the build steps. A suite that cannot be split belongs to the first shard."""
        steps, given, wanted = [], self._given, self._workspace.selection.wanted
        for suite in self._suites:
            plan, shard = suite.plan, self._wishes.shard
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
    def host(self) -> "LocalHost":
        """What runs cases is imported only when some are to run."""
        with self._lock:
            self._host = self._host or self._executor(self._keys)
            return self._host

    def close(self) -> None:
        if self._host:
            self._host.build_trees.take_back()

    @property
    def matched_nothing(self) -> bool:
        """Whether suites were listed, and none has a case that was asked for."""
        dealt = [each for suite in self._suites for each in suite.dealt.values()]
        return bool(dealt) and all(
            isinstance(each, Dealt) and not (each.chosen or each.excluded) for each in dealt
        )

    def timings(self) -> dict[str, Timings]:
        """Those given and those measured, less cases that are gone or are another shard's."""
        timings: dict[str, Timings] = dict(self._wishes.timings)
        for suite in (each for each in self._suites if each.plan.divisible):
            name, dealt = str(suite.plan), next(reversed(suite.dealt.values()), None)
            if isinstance(dealt, Dealt):
                steps = (step for step, plan in self.plans.items() if plan is suite.plan)
                results = [each for step in steps for each in self.results.get(step, ())]
                mine = set(dealt.names)
                if shard := self._wishes.shard:
                    mine -= {case.name for case in set(dealt.chosen) - set(dealt.cases(shard[0]))}
                known = {**timings.get(name, {}), **measured(results)}
                timings[name] = {case: time for case, time in known.items() if case in mine}
        return timings

    def _step(self, suite: _Suite, index: int, context: Context) -> Outcome:
        outcome = self._outcome(suite, index, context)
        details = {"suite": suite.plan.name, "shard": index, "shards": suite.count}
        return structs.replace(outcome, details=details | outcome.details)

    def _outcome(self, suite: _Suite, index: int, context: Context) -> Outcome:
        plan, built, given = suite.plan, self._installed.results, self._given
        if plan.excluded:
            return Outcome(status="skipped", reason=plan.excluded)
        if plan.unit not in built:
            return Outcome(status="skipped", reason="its build failed, as was expected")
        if plan.gated and self._wishes.require_hardware:
            return Outcome(status="failed", reason=plan.gated, hint="--require-hardware is given")
        if plan.gated and plan.suite.tree == "build":
            return Outcome(status="skipped", reason=plan.gated)
        if given:  # What only served to build it has no step then.
            built = {u: built.get(u) or given.exactly(u)[1] for u in self._keys.units(plan)}
        key, folder = self._keys.key(plan, built), suite.folder / str(index)
        dealt = self._deal(suite, key, folder, context)
        if isinstance(dealt, StepFailed):
            results, outcome = outcomes.unlisted(plan, dealt)
            suite.notebook.note(key, [], results, [])
        else:
            results, outcome = self._shard(suite, key, dealt, index, context)
        self.results[context.step] = results
        return structs.replace(outcome, key=key.digest)

    def _deal(self, suite: _Suite, key: Key, folder: Path, context: Context) -> Dealt | StepFailed:
        """The first shard to come lists the cases, unless the store has the list."""
        plan, store, wishes = suite.plan, self._store, self._wishes
        with suite.lock:
            if key.digest not in suite.dealt:
                passes = Passes(store, key)
                cases: Sequence[Case] | None = None if wishes.rerun else passes.listing()
                try:
                    if cases is None:
                        cases = self.host.list_cases(plan, folder, self._why(suite, key), context)
                        passes.keep_listing(cases)
                    suite.dealt[key.digest] = Dealt(
                        plan, key, cases, store, suite.notebook, wishes, suite.timings, suite.count
                    )
                except StepFailed as error:
                    error.log = error.log or outcomes.log_in(folder)
                    suite.dealt[key.digest] = error
            return suite.dealt[key.digest]

    def _shard(
        self, suite: _Suite, key: Key, dealt: Dealt, index: int, context: Context
    ) -> tuple[list[CaseResult], Outcome]:
        plan, cases, folder = suite.plan, dealt.cases(index), suite.folder / str(index)
        excluded = dealt.excluded if index == 1 else []
        if plan.gated:
            results = [CaseResult(each.name, "skipped", message=plan.gated) for each in cases]
            return results + excluded, outcomes.skipped(results + excluded, plan.gated)
        if dealt.names and not dealt.chosen:
            why = "every case is excluded" if dealt.excluded else "no case of it is asked for"
            return excluded, outcomes.skipped(excluded, why)
        if (recorded := dealt.recorded(index)) is not None:
            dealt.conclude(index, recorded, fresh=False)
            here = suite.notebook.parts == key.parts
            return recorded + excluded, outcomes.recorded(plan, recorded + excluded, here)
        why = self._why(suite, key)
        results = self.host.run(plan, cases, folder, why, context) if cases else []
        results = [self._with_providers(plan, each) for each in results]
        dealt.conclude(index, results, fresh=True)
        return results + excluded, outcomes.ran(plan, results + excluded, why, folder)

    def _why(self, suite: _Suite, key: Key) -> str:
        if suite.plan.gated:
            return "its cases are to be listed"
        if self._wishes.rerun:
            return "--rerun is given"
        if changes := suite.notebook.parts and key.describe_changes(suite.notebook.parts):
            return changes[0] + (f", and {len(changes) - 1} more" if changes[1:] else "")
        return "it failed last time" if suite.notebook.failed else "no pass is recorded"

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
        namesakes = Leaks(self._workspace.topology)
        for library in libraries:
            name = providers.get(library) or namesakes.provider(library_name(library))
            if name and name not in {unit.name for unit in closure}:
                yield f"{name} provides {library}: add it to runtime_deps of {plan.unit.name}"
            elif library in providers:
                yield f"{name} provides {library}, where no RPATH leads"
            else:
                yield f"if the host is to provide {library}, add it to allowed_libraries"


def tolerant(step: Step, reason: str) -> Step:
    """The build step of a downstream check that is expected to fail."""

    def action(context: Context) -> Outcome:
        try:
            return step.action(context)
        except StepFailed as error:
            said = f"it failed, as was expected: {reason} ({error.message})"
            return Outcome(status="skipped", reason=said, log=error.log)

    return replace(step, action=action)
