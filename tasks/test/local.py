"""Has shards listed and run on this machine."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tasks.engine.session import Session
from tasks.fs.manifests import Manifest
from tasks.fs.synced_dir import Supply
from tasks.process.jobserver import JobSlot
from tasks.sources.prepare import source_place
from tasks.sources.snapshot import SourceChanged
from tasks.steps.step import Context, StepFailed
from tasks.test.build_trees import BuildTrees
from tasks.test.cases import Case, CaseResult
from tasks.test.execute import list_cases, occupying, run_shard, set_up
from tasks.test.results_cache import SOURCE_PARTS, SuiteKeys, reads_source
from tasks.test.test_env import Place, Shard
from topology.testing.plan import SuitePlan, tested_with


class LocalHost:
    def __init__(self, session: Session, keys: SuiteKeys) -> None:
        self._session = session
        self._keys = keys
        self.build_trees = BuildTrees(session)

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
        session, suite = self._session, plan.suite
        units = tested_with(session.topology, session.selection, plan)
        files, supply = self._files(plan, context)
        trees = {unit.name: session.builder.results[unit].tree for unit in units}
        source = source_place(session.selection.table(plan.unit).source)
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
        builder, inputs = self._session.builder, self._keys.inputs(plan.suite)
        if not reads_source(plan.suite):
            return inputs.manifest, inputs.supply
        here, built = builder.keyring.inputs(plan.unit).parts, builder.results[plan.unit].parts
        if any(here.get(part) != built.get(part) for part in SOURCE_PARTS):
            raise StepFailed(
                "it reads the source, which differs here from what was built",
                "check out the same commit, or install the tests",
            )
        source, of_source = self._session.local.files(builder, plan.unit, context)

        def supply(places: Mapping[str, str]) -> None:
            of_source({path: at for path, at in places.items() if path in source})
            inputs.supply({path: at for path, at in places.items() if path not in source})

        return inputs.manifest | source, supply

    @contextmanager
    def _ready(
        self, plan: SuitePlan, folder: Path, reason: str, context: Context
    ) -> Iterator[tuple[Shard, Place, JobSlot]]:
        session, locks = self._session, self._session.store.root / "locks"
        try:
            building = (
                self.build_trees.borrow(plan.unit, context) if plan.suite.tree == "build" else None
            )
            shard, supply = self.describe(plan, context)
            units = tested_with(session.topology, session.selection, plan)
            trees = {unit.name: session.builder.tree(unit) for unit in units}
            place = Place(folder, trees[plan.unit.name].manifest, locks, (), building)
            set_up(shard, place, trees, supply)
        except SourceChanged as moved:
            raise StepFailed(f"{moved} changed during the run", "test again") from None
        with occupying(shard, place, plan.gpu, session.jobs, context) as (place, lease):
            context.begin(reason)
            yield shard, place, lease
