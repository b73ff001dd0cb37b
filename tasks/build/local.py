"""Compiles units on this machine."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tasks.cache.archive import Damaged
from tasks.cache.results import Result
from tasks.fs.manifests import Manifest
from tasks.fs.synced_dir import Supply
from tasks.keys.key import Key
from tasks.process.jobserver import Jobserver
from tasks.sources.prepare import Sources
from tasks.steps.events import StepId
from tasks.steps.step import Context, Replan, StepFailed
from tasks.workspace.history import Measures
from topology.graph.units import Unit
from topology.model.artifacts import split_edge

if TYPE_CHECKING:
    from tasks.build.bench import Order, Work
    from tasks.build.builder import Builder


class LocalMaker:
    def __init__(
        self, sources: Sources, jobs: Jobserver, measures: Measures, bubblewrap: str | None = None
    ) -> None:
        self._bubblewrap = bubblewrap
        self._sources = sources
        self._jobs = jobs
        self._measures = measures

    def make(
        self, builder: "Builder", unit: Unit, key: Key, reason: str, context: Context
    ) -> "tuple[Result, Work]":
        from tasks.build.making import harvest

        order, work = self.compile(builder, unit, key, reason, context)
        return harvest(order, work, builder.tree_folder(unit), builder.store, context), work

    def compile(
        self, builder: "Builder", unit: Unit, key: Key, reason: str, context: Context
    ) -> "tuple[Order, Work]":
        """Brings the build directory up to date, and leaves the unit's result alone."""
        from tasks.build.making import compile_within_memory

        if builder.exchange.given:
            raise StepFailed(f"{unit} would have to be compiled, and --from builds nothing")
        measured = self._measures.peak_memory(StepId(unit, "build"))
        try:
            order = self.order(builder, unit, key, context)
            return order, compile_within_memory(order, reason, context, self._jobs, measured)
        except Damaged as error:
            raise Replan(f"the stored source of {unit} is unusable ({error}); fetching") from None

    def order(self, builder: "Builder", unit: Unit, key: Key, context: Context) -> "Order":
        from tasks.build.bench import Order
        from tasks.recipes.build_env import BuildEnv

        selection, inputs = builder.selection, builder.keyring.inputs(unit)
        table, prefix = selection.table(unit), selection.prefix(unit)
        compilers = compilers_of(builder, unit)
        site = BuildEnv(builder.folder(unit), table, unit.target, inputs.tools, inputs.passed)
        files, supply = self.files(builder, unit, context)
        merged = builder.merged(prefix)
        root = builder.topology.root
        return Order(site, key, files, supply, merged, compilers, root, self._bubblewrap)

    def prepared(self, builder: "Builder", unit: Unit, context: Context) -> tuple[str, Manifest]:
        """The stored tree of a pinned or patched source, if any, and the files to lay over it."""
        source, inputs = builder.selection.table(unit).source, builder.keyring.inputs(unit)
        if source and source.pinned:
            return self._sources.pinned(source, inputs.patches, context), inputs.files.manifest
        if source and source.patches:
            return self._sources.patched(source, inputs.files, inputs.patches, context), {}
        return "", inputs.files.manifest

    def files(self, builder: "Builder", unit: Unit, context: Context) -> tuple[Manifest, Supply]:
        """All that goes into a unit's source copy, by place."""
        inputs = builder.keyring.inputs(unit)
        tree, own = self.prepared(builder, unit, context)
        if not tree:
            return own, inputs.files.supply
        with builder.store.open_tree(tree) as reader:
            prepared = reader.manifest

        def supply(places: Mapping[str, str]) -> None:
            inputs.files.supply({path: at for path, at in places.items() if path in own})
            if stored := {path: at for path, at in places.items() if path not in own}:
                with builder.store.open_tree(tree) as reader:
                    reader.extract(stored)

        return prepared | own, supply


def compilers_of(builder: "Builder", unit: Unit) -> dict[str, str]:
    """The digests of the trees that provide a unit's toolchain, if any do."""
    selection = builder.selection
    provider = split_edge(selection.table(unit).build.toolchain.artifact or "")[0]
    prefix = selection.prefix(unit)
    return {
        each.name: builder.results[each].tree
        for member in prefix
        if member.name == provider
        for each in selection.closure(member, unit.target)
        if each in prefix
    }
