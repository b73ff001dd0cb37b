"""Lets `rock build` skip the units that no change reaches since its last successful run.

If no stat set of that run has changed, `noop.answer` prints its output again. Otherwise, two kinds
of set belong to single units: their source files, and their record with its tree. While only such
sets have changed, a unit that neither owns one nor depends on an owner would get the same answer
as last time, so the run leaves it out.
"""

from collections import Counter
from collections.abc import Container
from dataclasses import replace

from tasks.build.lookup import UNCHANGED
from tasks.build.records import RECORD
from tasks.engine.plan import NO_FETCH
from tasks.engine.session import Session
from tasks.sources.snapshot import snapshot_question
from tasks.statcache import noop
from tasks.statcache.stat_set import Frozen, StatSet
from tasks.steps.events import Outcome, StepId
from tasks.steps.step import Step
from topology.graph.inputs import input_paths
from topology.graph.units import Unit, walk

_NO_FETCH = Outcome(status="up-to-date", reason=NO_FETCH)


class LastBuild:
    def __init__(self, session: Session, arguments: list[str], folder: str) -> None:
        """`folder` is where the command was started."""
        self._session = session
        self._workspace = workspace = session.workspace
        self._command = (arguments, folder, str(workspace.root))
        self._shared: list[Frozen] = []
        self._unreached: dict[Unit, noop.UnitEntry] = {}
        self._skipped: dict[Unit, noop.UnitEntry] = {}

    def skip_unreached(self) -> Container[Unit]:
        """Take as done each unit that no change reaches, and no reached unit needs."""
        selection, stat_cache = self._workspace.selection, self._workspace.stat_cache
        if not (last := noop.load(*self._command)):
            return ()
        variables, shared, entries, _ = last
        checker = stat_cache.checker
        if not checker.all_unchanged(shared):
            return ()
        reached: set[Unit] = set()
        for unit in selection.units:
            source, output, *_ = entries[tuple(unit)]
            if reached.intersection(selection.needs(unit)) or not checker.all_unchanged(
                [source, output]
            ):
                reached.add(unit)
        needed = set(walk(reached, selection.needs))
        self._shared = shared
        self._unreached = {u: entries[tuple(u)] for u in selection.units if u not in reached}
        self._skipped = {u: entry for u, entry in self._unreached.items() if u not in needed}
        for name in variables:
            stat_cache.getenv(name)
        for used in (*shared, *(entry[0] for entry in self._skipped.values())):
            checker.report_use(used, settled=True)
        self._session.installed.results.add_recorded(self._skipped)
        return self._skipped

    def with_known_outcome(self, step: Step) -> Step:
        if not (entry := self._skipped.get(step.id.unit)):
            return step
        known = _NO_FETCH if step.id.kind == "fetch" else _unchanged(*entry[2:])
        return replace(step, known_outcome=known)

    def save(self, output: noop.Output) -> None:
        """`output` is what the next run prints and records if nothing has changed."""
        workspace, stat_cache = self._workspace, self._workspace.stat_cache
        outcomes = self._session.outcomes
        for unit, (_, _, key, digest, _) in self._unreached.items():
            done = outcomes[StepId(unit, "build")]
            if (done.key, done.digest) != (key, digest):
                return  # It was rebuilt after all. The older entries make the next run notice.
        entries: dict[object, noop.UnitEntry] = {
            tuple(unit): entry for unit, entry in self._skipped.items()
        }
        sources = {}
        for unit in (each for each in workspace.selection.units if each not in self._skipped):
            question = snapshot_question(
                workspace.root, input_paths(workspace.selection.table(unit))
            )
            sources[question] = source = stat_cache.stat_set_of(question)
            done = outcomes[StepId(unit, "build")]
            outputs = self._stat_outputs(unit)
            entries[tuple(unit)] = (source, outputs, done.key, done.digest, done.details["clean"])
        # An equal set that another answer also depends on stays among the shared ones.
        shared = Counter(stat_cache.stat_sets) - Counter(sources.values())
        all_shared = list(dict.fromkeys([*self._shared, *shared]))
        noop.save(*self._command, (stat_cache.variables, all_shared, entries, output))

    def _stat_outputs(self, unit: Unit) -> Frozen:
        # rock wrote these itself, under the workspace's lock, so their marks need not have settled.
        outputs = StatSet(since=None)
        outputs.stat(self._workspace.folder(unit) / RECORD)
        if unit in self._workspace.selection.wanted:
            tree = self._session.installed.tree(unit)
            for path in (str(tree.path), *(f"{tree.path}/{each}" for each in tree.marks)):
                outputs.stat(path)
        return outputs.freeze()


def up_to_date(step: StepId, done: Outcome) -> Outcome:
    """What a step that has succeeded reports the next time."""
    if step.kind == "fetch":
        return _NO_FETCH
    return _unchanged(done.key, done.digest, done.details["clean"])


def _unchanged(key: str, digest: str, clean: bool) -> Outcome:
    details = {"clean": clean}
    return Outcome(status="up-to-date", reason=UNCHANGED, key=key, digest=digest, details=details)
