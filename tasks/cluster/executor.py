"""A worker's folder, and the work that is done there. It knows nothing of Dask.

The folder is laid out like a workspace's, and every client shares it. A build directory is judged
by what it was last given, so it is as safe as one that sees branches come and go.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from pathlib import Path

from tasks.build.bench import Order, Work, built_key
from tasks.build.installed import Installed
from tasks.build.making import compile_within_memory, harvest
from tasks.build.sandbox import find_bubblewrap
from tasks.cache import gc
from tasks.cache.archive import Damaged, Reader
from tasks.cache.results import Result
from tasks.cache.store import Store
from tasks.cluster import machine
from tasks.cluster.protocol import Compile, Demand, Errand, Examine, Lacking, Tree, Unfit
from tasks.cluster.stores import Stores
from tasks.cluster.upload import unpack
from tasks.doctor.preflight import HostError
from tasks.fs.synced_dir import SyncedDir
from tasks.host.toolchain import find_tools
from tasks.keys.key import Key
from tasks.process.commands import end_processes
from tasks.process.jobserver import Jobserver
from tasks.recipes.build_env import BuildEnv
from tasks.recipes.prefix import Merged
from tasks.statcache.cache import StatCache
from tasks.steps.events import Note
from tasks.steps.progress import AT_ONCE
from tasks.steps.step import Context
from tasks.test.build_trees import Loan
from tasks.test.execute import list_cases, occupying, run_shard, set_up
from tasks.test.test_env import Place
from tasks.workspace.paths import LOG
from topology.errors import RockError
from topology.model.artifacts import Artifact

Follow = Callable[[Path], AbstractContextManager[None]]
"""Sends a log to the client while the block writes it."""


class Workshop:
    def __init__(self, folder: Path, store: Path, jobs: Jobserver) -> None:
        self.folder = folder
        self.jobs = jobs
        self._stores = Stores(store)
        self._locks: dict[Path, threading.Lock] = {}
        for marker in folder.glob("units/*/*/running"):
            end_processes(marker.parent)

    def stat_cache(self) -> StatCache:
        """A new one for each step, since a compiler may be upgraded under a worker."""
        return StatCache(self.folder / "observed")

    def own_toolchain(self) -> Demand:
        """That of an artifact which asks for nothing."""
        table, stat_cache = Artifact(), self.stat_cache()
        tools = find_tools(table, self.folder, stat_cache, "script")
        return Demand(machine.to_compile(table, tools, stat_cache))

    def objection(self, demand: Demand, stat_cache: StatCache) -> str:
        found = machine.to_test(machine.PYTHON in demand.parts)
        if table := demand.table:
            tools = find_tools(table, self.folder, stat_cache, demand.system)
            found |= machine.to_compile(table, tools, stat_cache)
        if machine.SANDBOX in demand.parts:
            try:
                found[machine.SANDBOX] = find_bubblewrap() and demand.parts[machine.SANDBOX]
            except HostError as error:
                return error.message
        return machine.objection(demand.parts, found)

    def perform(self, client: str, errand: Errand, context: Context, follow: Follow) -> object:
        stat_cache = self.stat_cache()
        if objection := self.objection(errand.demand, stat_cache):
            raise Unfit(objection)
        with self._stores.borrowed(client, errand.cache) as store, store.scratch():
            if store.remote and not store.remote.is_up():
                raise Unfit(f"it cannot use {store.remote.url} ({store.remote.failure})")
            visit = _Visit(self, errand, store, stat_cache, context, follow)
            try:
                if isinstance(errand.task, Compile):
                    return visit.build(errand.task)
                return visit.examine(errand.task)
            finally:
                self._trim(store, context)

    def _trim(self, store: Store, context: Context) -> None:
        try:
            if store.grown:
                gc.keep_within(store, gc.bound())
        except (OSError, RockError) as error:
            context.emit(Note(f"a worker's store is not trimmed: {error}", warning=True))

    @contextmanager
    def holding(self, paths: Iterable[Path], context: Context) -> Iterator[None]:
        with ExitStack() as stack:
            for path in sorted(paths):
                lock = self._locks.setdefault(path, threading.Lock())
                while not lock.acquire(timeout=0.25):
                    context.progress("waiting for another step on its worker")
                stack.callback(lock.release)
            yield


class _Visit:
    """One errand. It holds a folder while it works there, and a tree while it links to it."""

    def __init__(
        self,
        workshop: Workshop,
        errand: Errand,
        store: Store,
        stat_cache: StatCache,
        context: Context,
        follow: Follow,
    ) -> None:
        self._root = workshop.folder
        self._jobs = workshop.jobs
        self._holding = partial(workshop.holding, context=context)
        self._errand = errand
        self._store = store
        self._stat_cache = stat_cache
        self._context = context
        self._follow = follow

    def build(self, task: Compile) -> tuple[Result, Work]:
        """The result is in the cache before the client hears of it, so it outlives the client."""
        folder, store = self._root / task.folder, self._store
        with self._holding([folder]):
            order = self._order(task)
            work = self._compile(task, order)
            with self._holding([folder / "tree"]):
                result = harvest(order, work, SyncedDir(folder / "tree"), store, self._context)
        if result.tree in self._errand.damaged:
            store.distrust(result.tree)
        stored = store.has_tree(result.tree)
        if not store.flush() and store.remote:
            cause = store.remote.failure or store.remote.push_failure
            raise Unfit(f"it cannot push to {store.remote.url} ({cause})")
        if not stored:
            raise Unfit(f"it cannot keep results in {store.root}")
        return result, work

    def _order(self, task: Compile) -> Order:
        tools = find_tools(task.table, self._root, self._stat_cache, self._errand.demand.system)
        site = BuildEnv(self._root / task.folder, task.table, task.unit.target, tools, task.passed)
        files, supply = unpack(task.files, self._open_tree)
        prefix = _Prefix(self._fetched(task.prefix), partial(self._held, task.prefix))
        bubblewrap = find_bubblewrap() if task.sandbox else None
        key = Key(task.key)
        return Order(site, key, files, supply, prefix, task.compilers, task.workspace, bubblewrap)

    def _compile(self, task: Compile, order: Order) -> Work:
        reason = self._errand.reason
        with self._follow(order.site.root / LOG):
            return compile_within_memory(order, reason, self._context, self._jobs, task.memory)

    def examine(self, task: Examine) -> object:
        folder, context = self._root / task.folder, self._context
        with ExitStack() as stack:
            stack.enter_context(self._holding([folder]))
            building = stack.enter_context(self._lent(task.build)) if task.build else None
            files, supply = unpack(task.files, self._open_tree)
            shard = replace(task.shard, files=files)
            own = self._fetched(task.prefix)[shard.artifact].manifest
            place = Place(folder, own, self._store.root / "locks", (), building)
            with self._held(task.prefix) as trees:
                set_up(shard, place, trees, supply)
            place, lease = stack.enter_context(
                occupying(shard, place, task.gpu, self._jobs, context)
            )
            stack.enter_context(self._follow(place.log))
            context.begin(self._errand.reason)
            return (list_cases if task.listing else run_shard)(shard, place, context, lease)

    @contextmanager
    def _lent(self, task: Compile) -> Iterator[dict[str, str]]:
        """The environment of a unit's build, which is compiled first if need be."""
        with self._holding([self._root / task.folder]):
            order = self._order(task)
            if built_key(order.site.root) != order.key.digest:
                self._compile(task, order)
            # A dependency that is keyed on its ABI may have changed since.
            order.prefix.place(SyncedDir(order.site.prefix))
            loan = Loan.of(order.site, order.key.digest)
            try:
                yield order.site.environment
            finally:
                loan.take_back()

    def _fetched(self, trees: tuple[Tree, ...]) -> dict[str, SyncedDir]:
        def fetch(tree: Tree) -> SyncedDir:
            with self._held((tree,)) as folders:
                return folders[tree.unit.name]

        with ThreadPoolExecutor(AT_ONCE) as pool:
            coming = {t.unit.name: pool.submit(copy_context().run, fetch, t) for t in trees}
        return {name: each.result() for name, each in coming.items()}

    @contextmanager
    def _held(self, trees: tuple[Tree, ...]) -> Iterator[dict[str, SyncedDir]]:
        """Between two calls, another client may have had the folders hold other trees."""
        paths = {each.unit: self._root / each.folder / "tree" for each in trees}
        installed, folders = Installed(self._store, lambda unit: SyncedDir(paths[unit])), {}
        with self._holding(paths.values()):
            for tree in trees:
                with _needing(tree.digest):
                    result = Result(key="", parts={}, tree=tree.digest)
                    folders[tree.unit.name] = installed.restore(tree.unit, result)
            yield folders

    @contextmanager
    def _open_tree(self, digest: str) -> Iterator[Reader]:
        with _needing(digest), self._store.open_tree(digest) as reader:
            yield reader


class _Prefix(Merged):
    def __init__(
        self,
        trees: dict[str, SyncedDir],
        held: Callable[[], AbstractContextManager[dict[str, SyncedDir]]],
    ) -> None:
        super().__init__(trees)
        self._held = held

    def place(self, prefix: SyncedDir) -> None:
        with self._held() as trees:
            Merged(trees).place(prefix)


@contextmanager
def _needing(digest: str) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        raise Lacking(digest, str(error)) from None
