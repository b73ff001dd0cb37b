"""One run: connects the parts of the build pipeline, and runs steps. No lower layer sees it."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from tasks.build.from_manifest import ManifestRestorer
from tasks.build.inputs import InputScanner
from tasks.build.installed import InstalledTrees
from tasks.build.leaks import Leaks
from tasks.build.lookup import CacheLookup, ResultFinder, ResultPolicy
from tasks.build.pipeline import BuildPipeline
from tasks.build.records import Records
from tasks.build.request import RequestFactory
from tasks.cache import run_manifest
from tasks.cache.run_manifest import ManifestOptions
from tasks.cache.store import Store
from tasks.doctor import preflight
from tasks.engine import plan
from tasks.fs.sizes import size_text
from tasks.host import resources
from tasks.host.errors import HostError
from tasks.process.jobserver import Jobserver
from tasks.sources.prepare import Sources
from tasks.steps.events import Emit, Finished, Note, Outcome, Planned, StepId
from tasks.steps.progress import attended
from tasks.steps.step import Step, StepFailed
from tasks.workspace import history
from tasks.workspace.workspace import Workspace
from topology.errors import RockError
from topology.graph.units import Unit

if TYPE_CHECKING:
    from tasks.build.execute import LocalExecutor
    from tasks.cluster.builds import ClusterExecutor
    from tasks.cluster.client import Cluster
    from tasks.test.local import LocalTestExecutor
    from tasks.test.results_cache import SuiteKeys

# A step holds a thread while it waits for a worker, and more workers may come.
_THREADS_FOR_WAITING = 64


@dataclass(frozen=True)
class Settings:
    jobs: int | None = None
    keep_going: bool = False
    offline: bool = False
    manifests: ManifestOptions = field(default_factory=ManifestOptions)
    sandbox: bool = False
    cluster: "Cluster | None" = None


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
        self.manifests = manifests = settings.manifests.for_targets(selection.choices.targets)
        self.jobs = Jobserver(settings.jobs or resources.default_jobs(), resources.memory())
        self.measures = history.Measures(workspace.paths)
        self.records = Records(workspace)
        sources = Sources(topology.root, topology.document.mirrors, store, settings.offline)
        self.scanner = scanner = InputScanner(workspace, sources)
        self.installed = installed = InstalledTrees(workspace, store, not manifests.given)
        policy = ResultPolicy(settings.sandbox, manifests.baseline)
        self.finder = ResultFinder(workspace, store, scanner, installed, policy)
        self.fetcher = plan.Fetcher(workspace, store, sources, self.finder.dry_run)
        self.requests = RequestFactory(
            workspace, scanner, installed, sources, self.measures, settings.sandbox
        )
        self.pipeline: BuildPipeline | ManifestRestorer
        if manifests.given:
            self.pipeline = ManifestRestorer(
                selection, manifests.given, Leaks(topology), self.records, installed
            )
        else:
            self.pipeline = BuildPipeline(
                selection,
                scanner,
                self.finder,
                self.requests,
                lambda: self._workers or self.local,
                Leaks(topology),
                self.records,
                installed,
                shares_results=store.pushing or bool(manifests.manifest),
            )

    @cached_property
    def local(self) -> "LocalExecutor":
        from tasks.build.execute import LocalExecutor

        workspace, trees = self.workspace, self.installed.folders
        return LocalExecutor(
            workspace.paths.root, workspace.root, self.store, trees, self.jobs, workspace.stat_cache
        )

    @cached_property
    def _workers(self) -> "ClusterExecutor | None":
        if not self.settings.cluster:
            return None
        from tasks.cluster.builds import ClusterExecutor

        return ClusterExecutor(self.settings.cluster, self.local, self.installed)

    def test_executor(self, keys: "SuiteKeys") -> "LocalTestExecutor":
        from tasks.test.local import LocalTestExecutor

        can_build = not self.manifests.given
        if self._workers:
            from tasks.cluster.tests import ClusterTestExecutor

            return ClusterTestExecutor(keys, self.requests, self.local, can_build, self._workers)
        return LocalTestExecutor(keys, self.requests, self.local, can_build)

    def check(self, warn_of_host: bool = False) -> None:
        """Raise for whatever would stop a build half way."""
        if self.settings.sandbox:
            from tasks.build.sandbox import find_bubblewrap

            find_bubblewrap()
        if self.manifests.given:
            for unit in self._wanted:
                file, result = self.manifests.given.exactly(unit)
                if result.bound_to not in ("", str(self.workspace.folder(unit))):
                    text = f"{unit} of {file} holds the path {result.bound_to}"
                    self.emit(Note(f"{text}, and may not work here", warning=True))
            return
        root, selection = self.topology.root, self.selection
        preflight.refuse_absent_files(root, selection)
        try:
            preflight.refuse_unfit_host(root, selection, self.workspace.stat_cache)
        except HostError as error:
            if not warn_of_host:
                raise
            self.emit(Note(str(error), warning=True))
        if self._workers and not warn_of_host:
            needs = {
                unit: self._workers.requirements(
                    selection.table(unit), self.scanner.inputs(unit).system, self.settings.sandbox
                )
                for unit in selection.units
            }
            for warning in self._workers.unbuildable(needs, self.finder.dry_run):
                self.emit(Note(warning, warning=True))

    def build_steps(self) -> list[Step]:
        if self.manifests.given:
            return plan.steps_for(self._wanted, "build", self.pipeline.build_unit)
        fetch = self.fetcher.fetch_if_needed
        return plan.build_steps(self.selection, fetch, self.pipeline.build_unit)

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

    def dry_run(self, steps: Iterable[Step]) -> None:
        """Report what fetch and build steps would do."""
        needs = {step.id: step.needs for step in steps}
        self.emit(Planned(needs, {}, self.jobs.count))
        for step in needs:
            if step.kind == "fetch":
                outcome = self.fetcher.predict(step.unit)
            else:
                found = self.predict(step.unit).outcome()
                outcome = Outcome(
                    status=found.status, reason=found.reason, key=found.key, digest=found.digest
                )
            self.outcomes[step] = outcome
            self.emit(Finished(step, outcome))

    def run(self, steps: Sequence[Step], command: str) -> None:
        from tasks.engine import runner

        began, outcomes, cluster = time.time(), dict[StepId, Outcome](), self.settings.cluster
        jobs = cluster.jobs() if cluster else self.jobs.count
        try:
            runner.run(
                [replace(step, action=partial(attended, step.action)) for step in steps],
                jobs=jobs,
                spare_threads=jobs + _THREADS_FOR_WAITING if cluster else 0,
                keep_going=self.settings.keep_going,
                estimates=self._estimates(steps),
                emit=self.emit,
                outcomes=outcomes,
            )
        finally:
            self.outcomes = {step.id: outcomes[step.id] for step in steps if step.id in outcomes}
            if any(each.status != "up-to-date" for each in outcomes.values()):
                self._record(steps, command, began, jobs)
        self._publish()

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
            run_manifest.write(file, self.selection, self.installed.results)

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
            if step.id in last
        }

    def _record(self, steps: Sequence[Step], command: str, began: float, jobs: int) -> None:
        self.measures.learn(self.outcomes)
        history.save_run(
            self.workspace.paths,
            {step.id: step.needs for step in steps},
            self.outcomes,
            began=began,
            command=command,
            profile=self.selection.choices.profile_name,
            jobs=jobs,
        )
