"""Plans the fetch, build and verify steps of a run, and predicts what they would do."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from tasks.build.lookup import CacheLookup, ResultFinder
from tasks.build.pipeline import BuildPipeline
from tasks.cache.archive import Damaged
from tasks.cache.store import TREES, Store
from tasks.sources.prepare import Patches, Sources
from tasks.sources.snapshot import file_digest
from tasks.steps.events import Outcome, StepId
from tasks.steps.step import Context, Step
from tasks.workspace.workspace import Workspace
from topology.graph.inputs import input_paths
from topology.graph.units import Selection, Unit
from topology.model.artifacts import Source

NO_FETCH = "the pin gives a key whose result is known"
Action = Callable[[Unit, Context], Outcome]


def pinned_source(selection: Selection, unit: Unit) -> Source | None:
    source = selection.table(unit).source
    return source if source and source.has_pins else None


def build_steps(finder: ResultFinder, fetcher: "Fetcher", pipeline: BuildPipeline) -> list[Step]:
    steps = []
    for unit in finder.units:
        needs = [StepId(each, "build") for each in finder.needs(unit)]
        if pinned_source(finder.workspace.selection, unit) and not finder.policy.given:
            fetch, predict = partial(fetcher.fetch_if_needed, unit), partial(fetcher.predict, unit)
            steps.append(Step(StepId(unit, "fetch"), (), fetch, dry_run=predict))
            needs.append(steps[-1].id)
        steps.append(
            Step(
                StepId(unit, "build"),
                tuple(needs),
                partial(pipeline.build_unit, unit),
                record=UnitRecord(finder, pipeline, unit),
                dry_run=partial(_predict_build, finder, unit),
            )
        )
    return steps


def _predict_build(finder: ResultFinder, unit: Unit) -> Outcome:
    return structs.replace(finder.dry_run(unit).outcome(), saved=0.0, warnings=())


@dataclass(frozen=True)
class UnitRecord:
    """The `DurableRecord` of a build step."""

    finder: ResultFinder
    pipeline: BuildPipeline
    unit: Unit

    def read(self) -> dict[str, str]:
        if not (result := self.finder.installed.results.get(self.unit)):
            result = record.value if (record := self.finder.records.read(self.unit)) else None
        return {"key": result.key, "digest": result.tree} if result else {}

    def reuse(self) -> Outcome | None:
        return self.pipeline.reuse_record(self.unit)

    def withdraw(self) -> None:
        self.finder.records.withdraw(self.unit)


def steps_for(units: Iterable[Unit], kind: str, action: Action, after: str = "") -> list[Step]:
    """One step for each unit. It waits only for that unit's step of the kind `after`, if any."""
    return [
        Step(StepId(unit, kind), (StepId(unit, after),) if after else (), partial(action, unit))
        for unit in units
    ]


@dataclass(frozen=True)
class Fetcher:
    """The action of a fetch step."""

    workspace: Workspace
    store: Store
    sources: Sources
    dry_run: Callable[[Unit], CacheLookup]

    def fetch_if_needed(self, unit: Unit, context: Context) -> Outcome:
        checked = self._check(unit, context)
        outcome = self._unneeded(unit) or self._prepare(unit, context)
        return checked or outcome

    def fetch(self, unit: Unit, context: Context) -> Outcome:
        checked = self._check(unit, context)
        outcome = self._prepare(unit, context)
        return checked or outcome

    def _to_check(self, unit: Unit) -> str:
        """Why the pin's address must be contacted even if the unit's result is cached, or ""."""
        table = self.workspace.selection.table(unit)
        assert table.source
        if not self.sources.is_checked(table.source, self.workspace.stat_cache):
            return "its pin has not been fetched from this address"
        if table.build.version_stamp and self.sources.stamp(table.source) is None:
            return "its version stamp needs the tags of its repository"
        return ""

    def _check(self, unit: Unit, context: Context) -> Outcome | None:
        if not (reason := self._to_check(unit)):
            return None
        context.begin(reason)
        table = self.workspace.selection.table(unit)
        assert table.source
        self.sources.check(table.source, context)
        if table.build.version_stamp:
            self.sources.describe(table.source, context)
        return Outcome(status="built", reason=reason)

    def _prepare(self, unit: Unit, context: Context) -> Outcome:
        if outcome := self._stored(unit):
            return outcome
        context.begin("its source is not in the store")
        with suppress(Damaged):
            if tree := self.sources.prepared_tree(*self._pin(unit)):
                self.store.fetch_tree(tree)
                return Outcome(status="cached", reason="the remote cache has the source")
        self.sources.pinned(*self._pin(unit), context)
        return Outcome(status="built", reason="its source was not in the store")

    def predict(self, unit: Unit) -> Outcome:
        if reason := self._to_check(unit):
            return Outcome(status="pending", reason=reason)
        pending = Outcome(status="pending", reason="its source is not in the store")
        return self._unneeded(unit) or self._stored(unit) or pending

    def _unneeded(self, unit: Unit) -> Outcome | None:
        needed = self.dry_run(unit).status == "pending"
        return None if needed else Outcome(status="up-to-date", reason=NO_FETCH)

    def _stored(self, unit: Unit) -> Outcome | None:
        tree = self.sources.prepared_tree(*self._pin(unit))
        if tree and self.store.has(TREES, tree):
            return Outcome(status="up-to-date", reason="the store has the source")
        return None

    def _pin(self, unit: Unit) -> tuple[Source, Patches]:
        workspace, table = self.workspace, self.workspace.selection.table(unit)
        assert table.source
        paths = input_paths(table).patches
        return table.source, {
            p: file_digest(workspace.root / p, workspace.stat_cache) for p in paths
        }
