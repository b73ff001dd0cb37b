"""Lists and runs shards on this machine."""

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
from tasks.test.execute import list_cases, reserve, run_shard, set_up
from tasks.test.results_cache import SOURCE_PARTS, SuiteKeys, reads_source
from tasks.test.test_env import Shard, ShardDirs
from topology.testing.plan import SuitePlan, prefix_units


class LocalTestExecutor:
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
        with self._prepared(plan, folder, reason, context) as (shard, dirs, slot):
            return list_cases(shard, dirs, context, slot)

    def run(
        self, plan: SuitePlan, cases: list[Case], folder: Path, reason: str, context: Context
    ) -> list[CaseResult]:
        with self._prepared(plan, folder, reason, context) as (shard, dirs, slot):
            return run_shard(replace(shard, cases=tuple(cases)), dirs, context, slot)

    def describe(self, plan: SuitePlan, context: Context) -> tuple[Shard, Supply]:
        """A shard with no cases yet, and the function that copies its files."""
        workspace, suite = self._requests.workspace, plan.suite
        units = prefix_units(workspace.topology, workspace.selection, plan)
        files, supply = self._files(plan, context)
        trees = {unit.name: self._requests.installed.results[unit].tree for unit in units}
        source = source_place(workspace.selection.table(plan.unit).source)
        passed = self._keys.passed_env(suite)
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
        source, supply_source = requests.source_files(plan.unit, context).open(self._local.store)

        def supply(destinations: Mapping[str, str]) -> None:
            supply_source({path: at for path, at in destinations.items() if path in source})
            inputs.supply({path: at for path, at in destinations.items() if path not in source})

        return inputs.manifest | source, supply

    @contextmanager
    def _prepared(
        self, plan: SuitePlan, folder: Path, reason: str, context: Context
    ) -> Iterator[tuple[Shard, ShardDirs, JobSlot]]:
        workspace, locks = self._requests.workspace, self._local.store.root / "locks"
        try:
            build_env = (
                self.build_trees.acquire(plan.unit, context) if plan.suite.tree == "build" else None
            )
            shard, supply = self.describe(plan, context)
            units = prefix_units(workspace.topology, workspace.selection, plan)
            trees = {unit.name: self._requests.installed.tree(unit) for unit in units}
            dirs = ShardDirs(folder, trees[plan.unit.name].manifest, locks, (), build_env)
            set_up(shard, dirs, trees, supply)
        except SourceChanged as changed:
            raise StepFailed(f"{changed} changed during the run", "test again") from None
        except MissingTree as missing:
            message = f"the stored source of {plan.unit} is unusable ({missing.args[1]})"
            raise Replan(message) from None
        with reserve(shard, dirs, plan.gpu, self._local.jobs, context) as (dirs, slot):
            context.begin(reason)
            yield shard, dirs, slot
