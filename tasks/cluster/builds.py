"""Has units compiled on workers."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tasks.build.bench import Work
from tasks.build.builder import Builder
from tasks.build.local import compilers_of
from tasks.build.reasons import few
from tasks.cache.archive import Damaged
from tasks.cache.results import Result
from tasks.cluster import machine
from tasks.cluster.client import Cluster
from tasks.cluster.protocol import Compile, Demand, Files, Tree
from tasks.cluster.scheduler import Claim
from tasks.fs import state_file
from tasks.fs.manifests import Manifest
from tasks.fs.synced_dir import Supply
from tasks.keys.key import Key
from tasks.recipes import likely_system
from tasks.steps.events import Note, StepId
from tasks.steps.step import Context, Replan, StepFailed
from tasks.workspace.paths import LOG
from topology.graph.units import Unit
from topology.model.fields import size_in_bytes

if TYPE_CHECKING:
    from tasks.engine.session import Session

_LAST_WORKER = "worker"


class ClusterMaker:
    def __init__(self, session: "Session", cluster: Cluster) -> None:
        self._session = session
        self.cluster = cluster

    def check(self) -> None:
        """Say now what no worker can build. It may yet prove to be cached, or a worker may come."""
        session, pool = self._session, self.cluster.pool
        demands = {unit: self._demand(unit) for unit in session.selection.units}
        self.cluster.survey(demands.values())
        homeless: dict[str, list[str]] = {}
        for unit, demand in demands.items():
            refusal = pool.refusal(Claim(demand))
            if refusal and session.builder.forecast(unit).status == "pending":
                why = refusal.excerpt.replace("\n", "; ") or "the cluster has none"
                homeless.setdefault(why, []).append(str(unit))
        for why, units in homeless.items():
            session.emit(Note(f"no worker can build {few(units)} ({why})", warning=True))

    def make(
        self, builder: Builder, unit: Unit, key: Key, reason: str, context: Context
    ) -> tuple[Result, Work]:
        last = builder.last(unit)
        held = self.held_here(builder.selection.prefix(unit))
        if not (held or (last and last.bound_to)):
            result, work = self._make_there(unit, key, reason, context)
            if not result.bound_to:
                return result, work
            del context.details["worker"]
        whose = f"the tree of {held}" if held else "its tree"
        context.emit(Note(f"{unit} is built on this machine, since {whose} holds its build's path"))
        return self._session.local.make(builder, unit, key, reason, context)

    def held_here(self, units: Iterable[Unit]) -> Unit | None:
        """One whose tree holds a path of this workspace, and so works on no worker."""
        builder = self._session.builder
        bound = (each for each in units if builder.results[each].bound_to)
        return next(
            (u for u in bound if builder.results[u].bound_to == str(builder.folder(u))), None
        )

    def _make_there(
        self, unit: Unit, key: Key, reason: str, context: Context
    ) -> tuple[Result, Work]:
        folder, store = self._session.builder.folder(unit), self._session.store
        task, claim = self.compile(unit, key, context)
        try:
            result, work = self.cluster.perform(task, claim, reason, folder / LOG, context)
        finally:
            if context.began and (worker := context.details.get("worker")):
                state_file.save(folder / _LAST_WORKER, worker)
        if result.tree not in store.arrived_damaged and not store.has_tree(result.tree):
            raise StepFailed(
                f"{context.details['worker']} built it, and the cache does not have the tree",
                "the cache's URL must lead to the same place from every machine",
            )
        return result, work

    def compile(self, unit: Unit, key: Key, context: Context) -> tuple[Compile, Claim]:
        """All that it names is in the cache by then."""
        session, builder = self._session, self._session.builder
        table, folder = builder.selection.table(unit), builder.folder(unit)
        try:
            prepared, own = session.local.prepared(builder, unit, context)
            inputs = builder.keyring.inputs(unit)
            files = self.send(str(unit.node), own, inputs.files.supply, prepared, context)
        except Damaged as error:
            raise Replan(f"the stored source of {unit} is unusable ({error}); fetching") from None
        task = Compile(
            unit=unit,
            folder=self.relative(folder),
            table=table,
            key=key.parts,
            passed=inputs.passed,
            files=files,
            prefix=self.trees(builder.selection.prefix(unit), context),
            compilers=compilers_of(builder, unit),
            workspace=session.topology.root,
            sandbox=session.settings.sandbox,
            memory=session.measures.peak_memory(StepId(unit, "build")),
        )
        declared = table.build.memory_per_job
        memory = size_in_bytes(declared) if declared else task.memory
        favourite = state_file.load(folder / _LAST_WORKER) or ""
        return task, Claim(self._demand(unit), memory, favourite=favourite)

    def send(
        self, name: str, manifest: Manifest, supply: Supply, prepared: str, context: Context
    ) -> Files:
        files = self.cluster.courier.pack(name, manifest, supply, prepared)
        for digest in files.trees:
            self.cluster.deliver(digest, context, lambda: None)
        return files

    def trees(self, units: Iterable[Unit], context: Context) -> tuple[Tree, ...]:
        builder, trees = self._session.builder, []
        for unit in units:
            digest = builder.results[unit].tree
            self.cluster.deliver(digest, context, partial(builder.share, unit))
            trees.append(Tree(unit, self.relative(builder.folder(unit)), digest))
        return tuple(trees)

    def relative(self, folder: Path) -> str:
        return str(folder.relative_to(self._session.layout.root))

    def _demand(self, unit: Unit) -> Demand:
        session = self._session
        table, tools = session.selection.table(unit), session.builder.keyring.inputs(unit).tools
        parts = machine.to_compile(table, tools, session.stat_cache)
        parts |= {machine.SANDBOX: "yes"} if session.settings.sandbox else {}
        return Demand(parts, table, likely_system(session.topology.root, table))
