"""A worker's folder, and the work that is done there. It knows nothing of Dask.

The folder is laid out like a workspace's, and every client shares it. A build directory is judged
by what it was last given, so it is as safe as one that sees branches come and go.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path

from tasks.build.build_dir import BuildStats
from tasks.build.execute import LocalExecutor
from tasks.build.request import BuildRequest
from tasks.build.sandbox import find_bubblewrap
from tasks.build.trees import PathLocks, TreeFolders
from tasks.cache import gc
from tasks.cache.results import Result
from tasks.cache.store import Store
from tasks.cluster import machine
from tasks.cluster.protocol import Demand, Errand, Examine, Unfit
from tasks.cluster.stores import Stores
from tasks.host.errors import HostError
from tasks.host.toolchain import find_tools
from tasks.process.commands import end_processes
from tasks.process.jobserver import Jobserver
from tasks.statcache.cache import StatCache
from tasks.steps.events import Note
from tasks.steps.step import Context
from tasks.test.build_trees import BuildTreeSnapshot
from tasks.test.execute import list_cases, reserve, run_shard, set_up
from tasks.test.test_env import ShardDirs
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
        self._locks = PathLocks()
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
            tools = find_tools(table, self.folder, stat_cache, demand.system or "script")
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
            task, trees = errand.task, TreeFolders(self.folder, store, self._locks)
            executor = LocalExecutor(self.folder, self.folder, store, trees, self.jobs, stat_cache)
            try:
                with self._locks.holding([self.folder / task.folder], context):
                    if isinstance(task, Examine):
                        return self._test(task, errand.reason, executor, context, follow)
                    with follow(self.folder / task.folder / LOG):
                        return self._build(task, errand, executor, context)
            finally:
                self._trim(store, context)

    def _trim(self, store: Store, context: Context) -> None:
        try:
            if store.grown:
                gc.keep_within(store, gc.bound())
        except (OSError, RockError) as error:
            context.emit(Note(f"a worker's store is not trimmed: {error}", warning=True))

    def _build(
        self, request: BuildRequest, errand: Errand, executor: LocalExecutor, context: Context
    ) -> tuple[Result, BuildStats]:
        """The result is in the cache before the client hears of it, so it outlives the client."""
        store = executor.store
        result, stats = executor.execute(request, context)
        if result.tree in errand.damaged:
            store.distrust(result.tree)
        stored = store.has_tree(result.tree)
        if not store.flush() and store.remote:
            cause = store.remote.failure or store.remote.push_failure
            raise Unfit(f"it cannot push to {store.remote.url} ({cause})")
        if not stored:
            raise Unfit(f"it cannot keep results in {store.root}")
        return result, stats

    def _test(
        self, task: Examine, reason: str, executor: LocalExecutor, context: Context, follow: Follow
    ) -> object:
        with ExitStack() as stack:
            building = None
            if task.build:
                folder = self.folder / task.build.folder
                stack.enter_context(self._locks.holding([folder], context))
                with follow(folder / LOG):
                    env = executor.build_tree(task.build, context)
                stack.callback(BuildTreeSnapshot.of(env, task.build.key.digest).restore)
                building = env.environment
            files, supply = task.files.open(executor.store)
            shard = replace(task.shard, files=files)
            own = executor.trees.restore_all(task.prefix)[shard.artifact].manifest
            place = ShardDirs(
                self.folder / task.folder, own, executor.store.root / "locks", (), building
            )
            with executor.trees.holding(task.prefix) as trees:
                set_up(shard, place, trees, supply)
            place, lease = stack.enter_context(reserve(shard, place, task.gpu, self.jobs, context))
            stack.enter_context(follow(place.log))
            context.begin(reason)
            return (list_cases if task.listing else run_shard)(shard, place, context, lease)
