"""One run: puts the parts together, plans the steps for a selection, and runs them."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from tasks.build.builder import Builder
from tasks.build.local import LocalMaker
from tasks.cache import run_manifest
from tasks.cache.archive import Damaged
from tasks.cache.run_manifest import ManifestOptions
from tasks.cache.store import TREES, Store
from tasks.doctor import preflight
from tasks.fs.sizes import size_text
from tasks.host import resources
from tasks.process.jobserver import Jobserver
from tasks.sources.prepare import Patches, Sources
from tasks.sources.snapshot import file_digest
from tasks.statcache.cache import StatCache
from tasks.steps.events import Emit, Finished, Note, Outcome, Planned, StepId
from tasks.steps.progress import attended
from tasks.steps.step import Context, Step, StepFailed
from tasks.workspace import history
from tasks.workspace.paths import WorkspacePaths
from topology.errors import RockError
from topology.graph.inputs import claims
from topology.graph.units import Selection, Unit
from topology.model.artifacts import Source, Topology

if TYPE_CHECKING:
    from tasks.cluster.builds import ClusterMaker
    from tasks.cluster.client import Cluster

# A step holds a thread while it waits for a worker, and more workers may come.
_THREADS_FOR_WAITING = 64
NO_FETCH = "the pin gives a key whose result is known"


@dataclass(frozen=True)
class Settings:
    jobs: int | None = None
    keep_going: bool = False
    offline: bool = False
    exchange: ManifestOptions = field(default_factory=ManifestOptions)
    sandbox: bool = False
    cluster: "Cluster | None" = None


class Session:
    """Whoever runs steps, or touches a unit's folder, holds `layout.locked()` meanwhile."""

    def __init__(
        self,
        topology: Topology,
        selection: Selection,
        store: Store,
        stat_cache: StatCache,
        settings: Settings,
        emit: Emit,
    ) -> None:
        self.topology = topology
        self.selection = selection
        self.store = store
        self.stat_cache = stat_cache
        self.settings = settings
        self.emit = emit
        self.layout = WorkspacePaths(topology.root)
        self.jobs = Jobserver(settings.jobs or resources.default_jobs(), resources.memory())
        self.measures = history.Measures(self.layout)
        self.sources = Sources(topology.root, topology.document.mirrors, store, settings.offline)
        bubblewrap = None
        if settings.sandbox:
            from tasks.build.sandbox import find_bubblewrap

            bubblewrap = find_bubblewrap()
        self.local = LocalMaker(self.sources, self.jobs, self.measures, bubblewrap)
        self.exchange = settings.exchange.for_targets(selection.choices.targets)
        self.workers: ClusterMaker | None = None
        if settings.cluster:
            from tasks.cluster import builds

            self.workers = builds.ClusterMaker(self, settings.cluster)
        self.builder = Builder(
            topology,
            selection,
            store,
            stat_cache,
            self.workers or self.local,
            self.exchange,
            settings.sandbox,
        )
        self.outcomes: dict[StepId, Outcome] = {}
        """In the order of the steps. Filled even when the run is interrupted."""

    def check(self, warn_of_host: bool = False) -> None:
        """Raise for whatever would stop a build half way."""
        if self.exchange.given:
            for unit in self._units:
                file, result = self.exchange.given.exactly(unit)
                if result.bound_to not in ("", str(self.builder.folder(unit))):
                    text = f"{unit} of {file} holds the path {result.bound_to}"
                    self.emit(Note(f"{text}, and may not work here", warning=True))
            return
        preflight.refuse_absent_files(self.topology.root, self.selection)
        try:
            preflight.refuse_unfit_host(self.topology.root, self.selection, self.stat_cache)
        except preflight.HostError as error:
            if not warn_of_host:
                raise
            self.emit(Note(str(error), warning=True))
        if self.workers and not warn_of_host:
            self.workers.check()

    def build_steps(self) -> list[Step]:
        if self.exchange.given:
            return [
                Step(StepId(u, "build"), (), partial(self.builder.build, u)) for u in self._units
            ]
        steps = []
        for unit in self._units:
            needs = [StepId(each, "build") for each in self.selection.needs(unit)]
            if unit in self._pins:
                steps.append(Step(StepId(unit, "fetch"), (), partial(self._fetch_if_needed, unit)))
                needs.append(steps[-1].id)
            steps.append(
                Step(StepId(unit, "build"), tuple(needs), partial(self.builder.build, unit))
            )
        return steps

    def fetch_steps(self) -> list[Step]:
        units = {unit.node: unit for unit in self._pins}
        return [Step(StepId(u, "fetch"), (), partial(self._fetch, u)) for u in units.values()]

    def run(self, steps: Sequence[Step], command: str) -> None:
        from tasks.engine import runner

        began, outcomes = time.time(), dict[StepId, Outcome]()
        jobs = self.workers.cluster.jobs() if self.workers else self.jobs.count
        try:
            runner.run(
                [replace(step, action=partial(attended, step.action)) for step in steps],
                jobs=jobs,
                spare_threads=jobs + _THREADS_FOR_WAITING if self.workers else 0,
                keep_going=self.settings.keep_going,
                estimates=self._estimates(steps),
                emit=self.emit,
                outcomes=outcomes,
            )
        finally:
            self.outcomes = {step.id: outcomes[step.id] for step in steps if step.id in outcomes}
            if any(each.status != "up-to-date" for each in outcomes.values()):
                self._record(steps, command, began, jobs)
        self._hand_over()

    def _hand_over(self) -> None:
        pushed = self.store.flush()
        if self.store.grown:
            self._trim_store()
        if file := self.exchange.manifest:
            if not pushed:
                raise StepFailed(
                    f"{file} is not written, since the remote cache lacks what it would name",
                    "run this again when the cache works; nothing will be compiled twice",
                )
            run_manifest.write(file, self.selection, self.builder.results)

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

    def foresee(self, steps: Iterable[Step]) -> None:
        """A dry run of fetch and build steps."""
        needs = {step.id: step.needs for step in steps}
        self.emit(Planned(needs, {}, self.jobs.count))
        for step in needs:
            forecast = self.builder.forecast(step.unit)
            outcome = Outcome(
                status=forecast.status,
                reason=forecast.reason,
                key=forecast.key.digest if forecast.key else "",
                digest=forecast.result.tree if forecast.result else "",
            )
            if step.kind == "fetch":
                outcome = self._no_fetch(step.unit) or Outcome(
                    status="pending", reason="its source is not in the store"
                )
            self.outcomes[step] = outcome
            self.emit(Finished(step, outcome))

    @property
    def failed(self) -> bool:
        return any(each.status == "failed" for each in self.outcomes.values())

    def _estimates(self, steps: Sequence[Step]) -> dict[StepId, float]:
        last, clean = self.measures.seconds(), self.measures.seconds(clean=True)
        return {
            step.id: (last if (self.builder.folder(step.id.unit) / "build").exists() else clean)[
                step.id
            ]
            for step in steps
            if step.id in last
        }

    def _record(self, steps: Sequence[Step], command: str, began: float, jobs: int) -> None:
        self.measures.learn(self.outcomes)
        run = history.Run(
            name=history.run_name(began),
            began=began,
            seconds=round(time.time() - began, 3),
            command=command,
            profile=self.selection.choices.profile_name,
            jobs=jobs,
            steps=history.records({step.id: step.needs for step in steps}, self.outcomes),
        )
        history.save_run(self.layout, run)

    @cached_property
    def _units(self) -> list[Unit]:
        """A run that builds nothing does without what only serves to build."""
        given, wanted = self.exchange.given, self.selection.wanted
        return [unit for unit in self.selection.units if unit in wanted or not given]

    @cached_property
    def _pins(self) -> dict[Unit, Source]:
        sources = {unit: self.selection.table(unit).source for unit in self.selection.units}
        return {unit: source for unit, source in sources.items() if source and source.pinned}

    def _patches(self, unit: Unit) -> Patches:
        paths = claims(self.selection.table(unit)).patches
        return {path: file_digest(self.topology.root / path, self.stat_cache) for path in paths}

    def _fetch_if_needed(self, unit: Unit, context: Context) -> Outcome:
        return self._no_fetch(unit) or self._fetch(unit, context)

    def _no_fetch(self, unit: Unit) -> Outcome | None:
        if self.builder.forecast(unit).status != "pending":
            return Outcome(status="up-to-date", reason=NO_FETCH)
        return self._at_hand(unit)

    def _at_hand(self, unit: Unit) -> Outcome | None:
        tree = self.sources.at_hand(self._pins[unit], self._patches(unit))
        if tree and self.store.has(TREES, tree):
            return Outcome(status="up-to-date", reason="the store has the source")
        return None

    def _fetch(self, unit: Unit, context: Context) -> Outcome:
        if outcome := self._at_hand(unit):
            return outcome
        context.begin("its source is not in the store")
        with suppress(Damaged):
            if tree := self.sources.at_hand(self._pins[unit], self._patches(unit)):
                self.store.fetch_tree(tree)
                return Outcome(status="cached", reason="the remote cache has the source")
        self.sources.pinned(self._pins[unit], self._patches(unit), context)
        return Outcome(status="built", reason="its source was not in the store")
