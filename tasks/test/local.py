"""Has shards listed and run on this machine."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tasks.build.execute import LocalExecutor
from tasks.build.request import RequestFactory
from tasks.build.trees import MissingTree
from tasks.fs.manifests import Manifest
from tasks.fs.synced_dir import Supply
from tasks.process.jobserver import JobSlot
from tasks.sources.prepare import source_place
from tasks.sources.snapshot import SourceChanged
from tasks.steps.step import Context, Replan, StepFailed
from tasks.test.build_trees import BuildTrees
from tasks.test.cases import Case, CaseResult
from tasks.test.execute import list_cases, occupying, run_shard, set_up
from tasks.test.results_cache import SOURCE_PARTS, SuiteKeys, reads_source
from tasks.test.test_env import Place, Shard
from topology.testing.plan import SuitePlan, tested_with


class LocalHost:
    def __init__(
        self, keys: SuiteKeys, requests: RequestFactory, local: LocalExecutor, can_build: bool
    ) -> None:
        self._requests = requests
        self._local = local
        self._can_build = can_build
        self._keys = keys
        self.build_trees = BuildTrees(requests, local, can_build)

    def list_cases(
        self, plan: SuitePlan, folder: Path, reason: str, context: Context
    ) -> list[Case]:
        with self._ready(plan, folder, reason, context) as (shard, place, lease):
            return list_cases(shard, place, context, lease)

    def run(
        self, plan: SuitePlan, cases: list[Case], folder: Path, reason: str, context: Context
    ) -> list[CaseResult]:
        with self._ready(plan, folder, reason, context) as (shard, place, lease):
            return run_shard(replace(shard, cases=tuple(cases)), place, context, lease)

    def describe(self, plan: SuitePlan, context: Context) -> tuple[Shard, Supply]:
        """A shard with no cases yet, and what supplies its files."""
        workspace, suite = self._requests.workspace, plan.suite
        units = tested_with(workspace.topology, workspace.selection, plan)
        files, supply = self._files(plan, context)
        trees = {unit.name: self._requests.installed.results[unit].tree for unit in units}
        source = source_place(workspace.selection.table(plan.unit).source)
        passed = self._keys.passed(suite)
        shard = Shard(
            plan.unit.name,
            plan.name,
            suite,
            plan.target,
            trees,
            files,
            source,
            passed,
            plan.expected,
        )
        return shard, supply

    def _files(self, plan: SuitePlan, context: Context) -> tuple[Manifest, Supply]:
        requests, inputs = self._requests, self._keys.inputs(plan.suite)
        if not reads_source(plan.suite):
            return inputs.manifest, inputs.supply
        here = requests.scanner.inputs(plan.unit).parts
        built = requests.installed.results[plan.unit].parts
        if any(here.get(part) != built.get(part) for part in SOURCE_PARTS):
            raise StepFailed(
                "it reads the source, which differs here from what was built",
                "check out the same commit, or install the tests",
            )
        source, of_source = requests.source_files(plan.unit, context).open(self._local.store)

        def supply(places: Mapping[str, str]) -> None:
            of_source({path: at for path, at in places.items() if path in source})
            inputs.supply({path: at for path, at in places.items() if path not in source})

        return inputs.manifest | source, supply

    @contextmanager
    def _ready(
        self, plan: SuitePlan, folder: Path, reason: str, context: Context
    ) -> Iterator[tuple[Shard, Place, JobSlot]]:
        workspace, locks = self._requests.workspace, self._local.store.root / "locks"
        try:
            building = (
                self.build_trees.borrow(plan.unit, context) if plan.suite.tree == "build" else None
            )
            shard, supply = self.describe(plan, context)
            units = tested_with(workspace.topology, workspace.selection, plan)
            trees = {unit.name: self._requests.installed.tree(unit) for unit in units}
            place = Place(folder, trees[plan.unit.name].manifest, locks, (), building)
            set_up(shard, place, trees, supply)
        except SourceChanged as moved:
            raise StepFailed(f"{moved} changed during the run", "test again") from None
        except MissingTree as missing:
            message = f"the stored source of {plan.unit} is unusable ({missing.args[1]})"
            raise Replan(message) from None
        with occupying(shard, place, plan.gpu, self._local.jobs, context) as (place, lease):
            context.begin(reason)
            yield shard, place, lease
