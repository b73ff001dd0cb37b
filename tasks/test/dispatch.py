"""Describes a shard, and has this machine or a worker list or run it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from tasks.build.execute import LocalExecutor
from tasks.build.lookup import ResultFinder
from tasks.build.request import RequestFactory
from tasks.build.trees import MissingTree
from tasks.cache.records import withdraw
from tasks.fs.digests import digest_value
from tasks.fs.manifests import Manifest
from tasks.fs.synced_dir import Supply
from tasks.sources.lfs import refusing_pointers
from tasks.sources.prepare import source_in_copy
from tasks.sources.snapshot import SourceChanged
from tasks.steps.step import Context, Replan, StepFailed
from tasks.test.build_trees import TOPS, BuildTrees, BuildTreeSnapshot
from tasks.test.cases import Case
from tasks.test.emulation import find_emulator
from tasks.test.execute import perform, set_up
from tasks.test.footprints import FILES, PREFIX, UNIT, TestedFiles, UnitFolder, merged, outline
from tasks.test.keys import SOURCE_PARTS, SuiteKeys, reads_source
from tasks.test.runners import runner_class
from tasks.test.shards import TestOptions
from tasks.test.test_env import Shard, ShardDirs, ShardReport
from tasks.workspace.paths import BOUND
from topology.graph.units import Unit
from topology.testing.plan import SuitePlan
from topology.wording import few


class Workers(Protocol):
    def can_take(self, plan: SuitePlan) -> bool:
        """False for a suite that can only run in this workspace."""

    def execute(
        self,
        plan: SuitePlan,
        shard: Shard,
        supply: Supply,
        folder: Path,
        reason: str,
        context: Context,
    ) -> ShardReport: ...


class TestDispatcher:
    def __init__(
        self,
        keys: SuiteKeys,
        finder: ResultFinder,
        requests: RequestFactory,
        local: LocalExecutor,
        options: TestOptions,
        workers: Workers | None,
    ) -> None:
        self._keys = keys
        self._finder = finder
        self._workspace = finder.workspace
        self._installed = finder.installed
        self._can_build = not finder.policy.given
        self._requests = requests
        self._local = local
        self._options = options
        self._workers = workers
        self.build_trees = BuildTrees(finder.workspace, finder.installed, requests, local)

    def execute(
        self,
        plan: SuitePlan,
        cases: tuple[Case, ...] | None,
        folder: Path,
        reason: str,
        context: Context,
        listed: frozenset[str] = frozenset(),
    ) -> ShardReport:
        """Run `cases`. None lists the suite's cases instead, but for the listings in `listed`."""
        workers = self._workers if self._workers and self._workers.can_take(plan) else None
        with _translating_errors(plan):
            snapshots = {} if workers else self._acquire(plan, context)
            shard, supply = self._describe(plan, cases, listed, context)
            if workers:
                report = workers.execute(plan, shard, supply, folder, reason, context)
            else:
                dirs, local = self._set_up_here(plan, shard, supply, folder, snapshots), self._local
                report = perform(shard, dirs, local.jobs, local.host_files, reason, context)
        self._bind_to_folders(plan, report)
        return report

    def tested_files(self, plan: SuitePlan, context: Context) -> TestedFiles | None:
        """The files that a suite's programs can use. None if its passes are not by program."""
        # A build tree on a worker cannot be looked at from here.
        is_remote = plan.suite.tree == "build" and self._workers and self._workers.can_take(plan)
        if is_remote or not runner_class(plan.suite.kind).per_program:
            return None
        with _translating_errors(plan):
            snapshots, digests = self._acquire(plan, context), self._local.host_files
            manifests = [self._installed.tree(u).manifest for u in self._units(plan)]
            trees = {
                PREFIX: merged(manifests),
                FILES: merged([self._files(plan, context)[0]]),
            }
        for unit, each in snapshots.items():
            trees[f"{UNIT}{unit.name_for(plan.unit)}"] = UnitFolder(
                each.env.root, TOPS, each.marks, digests
            )
        if plan.suite.tree != "build":
            return TestedFiles(trees, PREFIX, manifests[0])
        own = snapshots[plan.unit]
        marks = {p[6:]: mark for p, mark in own.marks.items() if p.startswith("build/")}
        variables = {k: v.replace(str(own.env.root), "") for k, v in own.env.environment.items()}
        main = f"{UNIT}{plan.unit.name}/build"
        return TestedFiles(trees, main, outline(marks), digest_value(variables))

    def used_clean_trees(self, plan: SuitePlan) -> bool:
        """False if the suite was given a build tree that an incremental build made."""
        return all(map(self.build_trees.is_clean, self._current_units(plan)))

    def stale_folders(self, plan: SuitePlan) -> tuple[str, ...]:
        """The artifacts whose build folders a test could reach, and that may be out of date."""
        bound = self._keys.bound_units(plan, self._installed.results)
        return tuple(
            unit.name_for(plan.unit) for unit in bound if unit not in self._current_units(plan)
        )

    def _unbound(self, plan: SuitePlan) -> dict[Unit, str]:
        """Where each of the suite's trees was built, unless that folder is known to be used."""
        results = self._installed.results
        units = (u for u in self._units(plan) if u != plan.unit or plan.suite.tree != "build")
        return {
            u: results[u].folder for u in units if results[u].folder and not results[u].bound_to
        }

    def _bind_to_folders(self, plan: SuitePlan, report: ShardReport) -> None:
        """A compiler may store a path in pieces, which no search of the tree finds.

        Raises `Replan` if a test has used such a path, since that tree then works nowhere else.
        """
        reached = {name for usage in report.usage.values() for name in usage.reached}
        units = [unit for unit in self._unbound(plan) if unit.name_for(plan.unit) in reached]
        if not (units and self._can_build):
            return
        for unit in units:
            (self._workspace.folder(unit) / BOUND).touch()
            if record := self._finder.records.read(unit):
                why = "a test showed that it uses the folder in which it was built"
                withdraw(self._local.store, record, why)
        raise Replan(f"a test used the build folder of {few(units)}, so its result stays here")

    def _current_units(self, plan: SuitePlan) -> list[Unit]:
        needed = self._keys.needed_build_trees(plan, self._installed.results)
        return needed if self._can_build else []

    def _units(self, plan: SuitePlan) -> list[Unit]:
        """Those of the suite's prefix. A partial build has installed nothing."""
        return [unit for unit in self._keys.prefix(plan) if not self.build_trees.is_partial(unit)]

    def _acquire(self, plan: SuitePlan, context: Context) -> dict[Unit, BuildTreeSnapshot]:
        if not self._can_build:
            if plan.suite.tree == "build":
                raise StepFailed(
                    "it needs the build tree, and --from builds nothing",
                    "run it where the artifact is built, with --push to share its pass",
                )
            for unit in self._keys.needed_build_trees(plan, self._installed.results):
                self.build_trees.copy_source(unit, self._has_source(unit), context)
        return {unit: self.build_trees.acquire(unit, context) for unit in self._current_units(plan)}

    def _has_source(self, unit: Unit) -> bool:
        """True if this checkout has the source that a unit's result was built from."""
        here = self._finder.scanner.inputs(unit).parts
        built = self._installed.results[unit].parts
        return all(here.get(part) == built.get(part) for part in SOURCE_PARTS)

    def _describe(
        self,
        plan: SuitePlan,
        cases: tuple[Case, ...] | None,
        listed: frozenset[str],
        context: Context,
    ) -> tuple[Shard, Supply]:
        """A shard, and the function that copies its files."""
        workspace, suite = self._workspace, plan.suite
        units = self._units(plan)
        files, supply = self._files(plan, context)
        trees = {unit.name: self._installed.results[unit].tree for unit in units}
        source = source_in_copy(workspace.selection.table(plan.unit).source)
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
            self.stale_folders(plan),
            {u.name_for(plan.unit): folder for u, folder in self._unbound(plan).items()},
            plan.gpu,
            cases or (),
            is_listing=cases is None,
            listed=listed,
            verbose=self._options.verbose and cases is not None,
        )
        return shard, supply

    def _files(self, plan: SuitePlan, context: Context) -> tuple[Manifest, Supply]:
        requests, inputs = self._requests, self._keys.inputs(plan.suite)
        if not reads_source(plan.suite):
            return inputs.manifest, refusing_pointers(inputs.supply)
        if not self._has_source(plan.unit):
            raise StepFailed(
                "it reads the source, which differs here from what was built",
                "check out the same commit, or install the tests",
            )
        source, supply_source = requests.source_files(plan.unit, context).open(self._local.store)

        def supply(destinations: Mapping[str, str]) -> None:
            supply_source({path: at for path, at in destinations.items() if path in source})
            inputs.supply({path: at for path, at in destinations.items() if path not in source})

        return inputs.manifest | source, refusing_pointers(supply)

    def _set_up_here(
        self,
        plan: SuitePlan,
        shard: Shard,
        supply: Supply,
        folder: Path,
        snapshots: Mapping[Unit, BuildTreeSnapshot],
    ) -> ShardDirs:
        installed, table = self._installed, self._workspace.selection.table(plan.unit)
        trees = {unit.name: installed.tree(unit) for unit in self._units(plan)}
        bound = self._keys.bound_units(plan, installed.results)
        folders = {unit: Path(installed.results[unit].bound_to) for unit in bound}
        folders |= {unit: each.env.root for unit, each in snapshots.items()}
        dirs = ShardDirs(
            folder,
            trees[plan.unit.name].manifest if plan.unit.name in trees else {},
            self._local.store.root / "locks",
            build_env=snapshots[plan.unit].env.environment if plan.suite.tree == "build" else None,
            unit_folders={unit.name_for(plan.unit): each for unit, each in folders.items()},
            wrapper=None if shard.is_listing else self._options.wrapper,
            cross=find_emulator(table, self._workspace.root, self._workspace.stat_cache),
        )
        set_up(shard, dirs, trees, supply)
        return dirs


@contextmanager
def _translating_errors(plan: SuitePlan) -> Iterator[None]:
    """For a block that reads a suite's source."""
    try:
        yield
    except SourceChanged as changed:
        raise StepFailed(f"{changed} changed during the run", "test again") from None
    except MissingTree as missing:
        raise Replan(f"the stored source of {plan.unit} is unusable ({missing.args[1]})") from None
