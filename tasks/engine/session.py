"""One run: connects the parts of the build pipeline, and runs steps. No lower layer sees it."""

import tempfile
import time
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from tasks.build.from_manifest import ManifestRestorer
from tasks.build.host_copies import HostCopies
from tasks.build.inputs import InputScanner
from tasks.build.installed import InstalledTrees
from tasks.build.lookup import CacheLookup, ResultFinder, ResultPolicy
from tasks.build.pipeline import BuildPipeline
from tasks.build.records import RecordedResults, Records
from tasks.build.request import RequestFactory
from tasks.cache import run_manifest
from tasks.cache.run_manifest import ManifestOptions
from tasks.cache.store import Store
from tasks.doctor import preflight
from tasks.engine import plan
from tasks.engine.runner import StepRunner
from tasks.fs.sizes import size_text
from tasks.host import resources
from tasks.host.errors import HostError
from tasks.host.files import HostFiles
from tasks.process.jobserver import Jobserver
from tasks.sources.prepare import Sources
from tasks.steps.events import Emit, Finished, Note, Outcome, Planned, StepId
from tasks.steps.step import Step, StepFailed
from tasks.workspace import history
from tasks.workspace.workspace import Workspace
from topology.errors import RockError
from topology.graph.inputs import input_paths
from topology.graph.units import Selection, Unit

if TYPE_CHECKING:
    from tasks.build.execute import LocalExecutor
    from tasks.cluster.builds import ClusterExecutor
    from tasks.cluster.client import Cluster


@dataclass(frozen=True)
class Settings:
    jobs: int | None = None
    keep_going: bool = False
    offline: bool = False
    manifests: ManifestOptions = field(default_factory=ManifestOptions)
    sandbox: bool = False
    cluster: "Cluster | None" = None
    clean: bool = False
    """Whether only the results of clean builds will do, although the run shares none itself."""


class Session:
    """Whoever runs steps, or touches a unit's folder, holds `WorkspacePaths.locked` meanwhile."""

    def __init__(self, workspace: Workspace, store: Store, settings: Settings, emit: Emit) -> None:
        self.workspace = workspace
        self.topology = topology = workspace.topology
        self.selection = selection = workspace.selection
        self.store = store
        self.settings = settings
        self.emit = emit
        self.outcomes: dict[StepId, Outcome] = {}
        """In the order of the steps. Filled even when the run is interrupted."""
        self._skipped: Mapping[StepId, Outcome] = {}
        self.manifests = manifests = settings.manifests.for_targets(selection.choices.targets)
        self.jobs = Jobserver(settings.jobs or resources.default_jobs(), resources.memory())
        self.measures = history.Measures(workspace.paths)
        self.records = Records(workspace)
        sources = Sources(topology.root, topology.document.mirrors, store, settings.offline)
        self.scanner = scanner = InputScanner(workspace, sources)
        self.installed = installed = InstalledTrees(workspace, store, not manifests.given)
        self.host_files = HostFiles(workspace.stat_cache, workspace.root)
        shares = store.pushing or bool(manifests.manifest or settings.cluster)
        policy = ResultPolicy(settings.sandbox, shares or settings.clean, manifests.baseline)
        self.finder = ResultFinder(workspace, store, scanner, installed, self.host_files, policy)
        self.fetcher = plan.Fetcher(workspace, store, sources, self.finder.dry_run)
        self.requests = RequestFactory(
            workspace, scanner, installed, sources, self.measures, policy
        )
        self.pipeline: BuildPipeline | ManifestRestorer
        if manifests.given:
            self.pipeline = ManifestRestorer(
                selection, manifests.given, HostCopies(topology), self.records, installed
            )
        else:
            self.pipeline = BuildPipeline(
                selection,
                scanner,
                self.finder,
                self.requests,
                lambda: self.workers or self.local,
                HostCopies(topology),
                self.records,
                installed,
                shares_results=shares,
            )

    @cached_property
    def local(self) -> "LocalExecutor":
        from tasks.build.execute import LocalExecutor
        from tasks.observe.commands import why_unavailable

        if why := why_unavailable():
            text = f"rock cannot observe commands on this machine, since {why}"
            consequence = "so every build is clean, and counts the host's packages as a whole"
            self.emit(Note(f"{text}; {consequence}", warning=True))
        workspace, trees = self.workspace, self.installed.folders
        return LocalExecutor(
            workspace.paths.root,
            workspace.root,
            self.store,
            trees,
            self.jobs,
            workspace.stat_cache,
            self.host_files,
        )

    @cached_property
    def workers(self) -> "ClusterExecutor | None":
        if not self.settings.cluster:
            return None
        from tasks.cluster.builds import ClusterExecutor

        return ClusterExecutor(self.settings.cluster, self.local, self.installed)

    def skip(self, outcomes: Mapping[StepId, Outcome]) -> None:
        """Take these steps as done. Their results are read only if something asks for them."""
        self._skipped = outcomes
        units = {step.unit for step in outcomes}
        self.installed.results = ChainMap({}, RecordedResults(self.records, units))

    def check(self, warn_of_host: bool = False) -> None:
        """Raise for whatever would stop a build half way."""
        if self.settings.sandbox:
            from tasks.build.sandbox import find_bubblewrap

            find_bubblewrap()
        if self.manifests.given:
            for unit in self._wanted:
                file, record = self.manifests.given.exactly(unit)
                result = record.value
                if self.settings.clean and not result.clean:
                    raise StepFailed(
                        f"{unit} of {file} is not known to be a clean build",
                        "build it again with this rock, or give --allow-incremental",
                    )
                if result.bound_to not in ("", str(self.workspace.folder(unit))):
                    text = f"{unit} of {file} holds the path {result.bound_to}"
                    self.emit(Note(f"{text}, and may not work here", warning=True))
            return
        root, selection = self.topology.root, self._without_skipped()
        self._refuse_absent_files(selection)
        try:
            preflight.refuse_unfit_host(root, selection, self.workspace.stat_cache)
        except HostError as error:
            if not warn_of_host:
                raise
            self.emit(Note(str(error), warning=True))
        if self.workers and not warn_of_host:
            needs = {
                unit: self.workers.requirements(
                    selection.table(unit), self.scanner.inputs(unit).system, self.settings.sandbox
                )
                for unit in selection.units
            }
            for warning in self.workers.unbuildable(needs, self.finder.dry_run):
                self.emit(Note(warning, warning=True))

    def _without_skipped(self) -> Selection:
        selection = self.selection
        units = tuple(u for u in selection.units if StepId(u, "build") not in self._skipped)
        tables = {unit.node: selection.table(unit) for unit in units}
        return replace(selection, units=units, tables=tables) if self._skipped else selection

    def _refuse_absent_files(self, selection: Selection) -> None:
        stats = self.workspace.stat_cache.new_stat_set()
        for paths in map(input_paths, selection.tables.values()):
            for path in (*paths.folders, *paths.patches):
                stats.stat(self.topology.root / path)
        try:
            preflight.refuse_absent_files(self.topology.root, selection)
        except RockError:
            # So that `rock watch` runs again when the missing folder or patch appears.
            self.workspace.stat_cache.keep(stats)
            raise

    def build_steps(self) -> list[Step]:
        if isinstance(pipeline := self.pipeline, ManifestRestorer):
            steps = plan.steps_for(self._wanted, "build", pipeline.build_unit)
        else:
            steps = plan.build_steps(self.selection, self.fetcher.fetch_if_needed, pipeline)
        return [
            replace(
                step,
                dry_run=partial(self._predict_step, step.id),
                known_outcome=self._skipped.get(step.id),
            )
            for step in steps
        ]

    def fetch_steps(self) -> list[Step]:
        pinned = {u.node: u for u in self.selection.units if plan.pinned_source(self.selection, u)}
        return plan.steps_for(pinned.values(), "fetch", self.fetcher.fetch)

    def verify_steps(self) -> list[Step]:
        from tasks.build.verify import Verifier

        verifier = Verifier(self.requests, self.local, self.records, self.installed)
        return plan.steps_for(self.selection.units, "verify", verifier.verify, after="build")

    def predict(self, unit: Unit) -> CacheLookup:
        """What a unit's build step would find."""
        return (self.pipeline.look_up if self.manifests.given else self.finder.dry_run)(unit)

    def _predict_step(self, step: StepId) -> Outcome:
        if step.kind == "fetch":
            return self.fetcher.predict(step.unit)
        found = self.predict(step.unit).outcome()
        return structs.replace(found, saved=0.0, warnings=())

    def dry_run(self, steps: Sequence[Step]) -> None:
        """Report what fetch and build steps would do."""
        self.emit(Planned({step.id: step.needs for step in steps}, {}, self.jobs.count))
        for step in steps:
            self.outcomes[step.id] = self._predict_step(step.id)
            self.emit(Finished(step.id, self.outcomes[step.id]))

    def run(self, steps: Sequence[Step], command: str, options: str = "") -> None:
        from tasks.engine.doit_loader import run_steps

        # A step holds a thread while it waits for a worker, and more workers may come.
        threads = self._job_count * (2 if self.settings.cluster else 1)
        with self.recorded_run(steps, command, options) as runner:
            run_steps(runner, self._job_count, threads)

    @contextmanager
    def recorded_run(
        self, steps: Sequence[Step], command: str, options: str = ""
    ) -> Iterator[StepRunner]:
        """A runner for doit to call. Afterwards, its results are published and the run is saved."""
        written = (self.workspace.paths.root, self.store.root, Path(tempfile.gettempdir()))
        runner = StepRunner(
            steps, self.jobs, self._estimates(steps), self.emit, self.settings.keep_going, written
        )
        began, ended_by = time.time(), None
        try:
            try:
                yield runner
            finally:
                outcomes = runner.outcomes
                self.outcomes = {step: outcomes[step] for step in runner.needs if step in outcomes}
            self._publish()
        except BaseException as error:
            ended_by = error
            raise
        finally:
            if any(each.status != "up-to-date" for each in self.outcomes.values()):
                self.measures.learn(self.outcomes)
                history.save_run(
                    self.workspace.paths,
                    {step: runner.needs[step] for step in self.outcomes},
                    self.outcomes,
                    began=began,
                    command=command,
                    options=options,
                    profile=self.selection.choices.profile_name,
                    jobs=self._job_count,
                    error=ended_by,
                )

    @cached_property
    def _job_count(self) -> int:
        return self.settings.cluster.jobs() if self.settings.cluster else self.jobs.count

    @property
    def failed(self) -> bool:
        return any(each.status == "failed" for each in self.outcomes.values())

    @property
    def _wanted(self) -> list[Unit]:
        """The units of a run that builds nothing, which does without build-only dependencies."""
        return [unit for unit in self.selection.units if unit in self.selection.wanted]

    def _publish(self) -> None:
        pushed = self.store.flush()
        if self.store.grown:
            self._trim_store()
        if file := self.manifests.manifest:
            if not pushed:
                raise StepFailed(
                    f"{file} is not written, since the remote cache lacks what it would name",
                    "run this again when the cache works; nothing will be compiled twice",
                )
            built = (unit for unit in self.selection.units if unit in self.installed.results)
            records = {unit: record for unit in built if (record := self.records.read(unit))}
            run_manifest.write(file, self.selection, records)

    def _trim_store(self) -> None:
        from tasks.cache import gc

        try:
            gone = gc.keep_within(self.store, gc.bound())
        except (OSError, RockError) as error:
            return self.emit(Note(f"the store is not trimmed: {error}", warning=True))
        if gone:
            freed = size_text(sum(each.size for each in gone))
            text = f"removed {freed} of old results, to keep the store within"
            self.emit(Note(f"{text} {size_text(gc.bound())} ({gc.BOUND_VARIABLE})"))
        return None

    def _estimates(self, steps: Sequence[Step]) -> dict[StepId, float]:
        last, clean = self.measures.seconds(), self.measures.seconds(clean=True)
        return {
            step.id: (last if (self.workspace.folder(step.id.unit) / "build").exists() else clean)[
                step.id
            ]
            for step in steps
            if step.id in last and not step.known_outcome
        }
