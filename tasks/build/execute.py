"""Executes a build request: compile and install, relocate, store. A worker runs this code too."""

import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace

from tasks.build.build_dir import built_key, is_clean, run_recipe
from tasks.build.commands import OutOfMemory
from tasks.build.compile_info import store_compile_info
from tasks.build.host_copies import library_name
from tasks.build.job import BuildJob, BuildStats
from tasks.build.relocate import RelocationReport, relocate
from tasks.build.request import BuildRequest
from tasks.build.sandbox import find_bubblewrap
from tasks.build.source_edits import save_source_edits
from tasks.build.trees import TreeFolders
from tasks.cache.results import RESULTS, Result
from tasks.cache.store import Store
from tasks.fs import manifests
from tasks.fs.files import make_writable, remove
from tasks.fs.manifests import Manifest
from tasks.fs.synced_dir import SyncedDir
from tasks.host.files import HostFiles
from tasks.host.toolchain import find_tools
from tasks.keys.abi import interface_digest, provides_tools
from tasks.process.jobserver import Jobserver
from tasks.recipes.build_env import BuildEnv
from tasks.recipes.cross import TOOL_PREFIX
from tasks.recipes.prefix import MergedPrefix
from tasks.statcache.cache import StatCache
from tasks.steps.events import Note
from tasks.steps.step import Context
from topology.graph.flags import is_instrumented
from topology.wording import few


@dataclass(frozen=True)
class LocalExecutor:
    """Builds on this machine, in the folders of a workspace or of a worker."""

    root: Path
    tools_root: Path
    """The folder from which the relative path of a tool starts."""
    store: Store
    trees: TreeFolders
    jobs: Jobserver
    stat_cache: StatCache
    host_files: HostFiles

    def execute(self, request: BuildRequest, context: Context) -> tuple[Result, BuildStats]:
        job = self.prepare(request)
        stats = self.compile(job, context)
        context.progress("storing")
        report = relocate(job.env, job.prefix.manifest)
        stored, info = None, ""
        with self._warning_if_not_stored(job, context):
            stored = self.store.put_folder(job.env.install)
            info = store_compile_info(job.env, job.files, self.store)
        manifest = manifests.scan(job.env.install) if stored is None else stored
        result = replace(_describe(job, manifest, report, stats, context), compile_info=info)
        # The tree of an incremental build can be found only through this workspace's records.
        if stored is not None and result.clean:
            with self._warning_if_not_stored(job, context):
                self.store.put_variant(RESULTS, result.name, result.variant, result)
        self._move_to_tree(job, manifest, result, context)
        return result, stats

    def prepare(self, request: BuildRequest) -> BuildJob:
        """Find the tools, sources and dependencies that a request names."""
        table, folder = request.table, self.root / request.folder
        tools = find_tools(table, self.tools_root, self.stat_cache, request.system)
        return BuildJob(
            request,
            BuildEnv(folder, table, request.unit, tools, request.passed, request.patched),
            *request.sources.open(self.store),
            prefix=MergedPrefix(self.trees.restore_all(request.host_trees)),
            stage_prefix=partial(self._stage_prefix, request),
            host_files=self.host_files,
            store=self.store,
            bubblewrap=self._bubblewrap if request.sandbox else None,
        )

    def compile(self, job: BuildJob, context: Context) -> BuildStats:
        """Compile and install. Each time that memory runs out, retry with half the jobs."""
        limit = self.jobs.count
        while True:
            with self.jobs.slot(context, job.request.memory_per_job, limit) as slot:
                context.begin(job.request.reason)
                try:
                    return run_recipe(job, context, slot)
                except OutOfMemory:
                    if limit == 1:
                        raise
            limit //= 2
            text = f"a compiler of {job.request.unit} was killed, most likely for want of memory"
            context.emit(Note(f"{text}; trying again with -j {limit}", warning=True))

    def build_tree(self, request: BuildRequest, context: Context) -> BuildEnv:
        """Bring a unit's build directory up to date, and leave its result alone."""
        job = self.prepare(request)
        if not self.is_current(job):
            self.compile(job, context)
        job.stage_prefix()  # A dependency that is keyed on its ABI may have changed since.
        return job.env

    def is_current(self, job: BuildJob) -> bool:
        """True if the unit's build directory holds a finished build of the job, and no edit."""
        root, request = job.env.root, job.request
        if built_key(root) != request.key.digest or (request.clean and not is_clean(root)):
            return False
        return not save_source_edits(root)

    @cached_property
    def _bubblewrap(self) -> str:
        return find_bubblewrap()

    def _stage_prefix(self, request: BuildRequest) -> None:
        with self.trees.holding(request.host_trees) as trees:
            MergedPrefix(trees).sync_to(
                SyncedDir(self.root / request.folder / "prefix", save_edits=True)
            )
        if request.table.build.toolchain.host:
            with self.trees.holding(request.tool_trees) as trees:
                MergedPrefix(trees).sync_to(SyncedDir(self.root / request.folder / TOOL_PREFIX))

    @contextmanager
    def _warning_if_not_stored(self, job: BuildJob, context: Context) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            text = f"{job.request.unit} is built, but not kept in {self.store.root}"
            context.emit(Note(f"{text}: {error.strerror}", warning=True))

    def _move_to_tree(
        self, job: BuildJob, manifest: Manifest, result: Result, context: Context
    ) -> None:
        install = job.env.install

        def move(destinations: Mapping[str, str]) -> None:
            for path, destination in destinations.items():
                folder = os.path.dirname(f"{install}/{path}")
                make_writable(folder, os.stat(folder).st_mode)
                shutil.move(f"{install}/{path}", destination)

        tree = self.trees.path(job.request.folder)
        with self.trees.locks.holding([tree], context):
            SyncedDir(tree, save_edits=True).sync(manifest, move, label=result.tree)
        remove(job.env.destination)


def _describe(
    job: BuildJob, manifest: Manifest, report: RelocationReport, stats: BuildStats, context: Context
) -> Result:
    env, key = job.env, job.request.key
    has_tools = provides_tools(manifest, report.libraries)
    abi = env.table.interface == "abi" and not has_tools
    needed = {library_name(so): f"needed by {by}" for so, by in report.host_libraries.items()}
    return Result(
        key=key.digest,
        parts=dict(key.parts),
        tree=manifests.tree_digest(manifest),
        size=manifests.total_size(manifest),
        interface=interface_digest(env.install, manifest, report.libraries) if abi else "",
        has_tools=has_tools,
        host_uses=needed | stats.host_uses,
        bound_to=str(env.root) if report.bound else "",
        sandboxed=job.request.sandbox,
        clean=stats.clean,
        host_files=stats.host_files,
        warnings=stats.warnings + _warnings(report, manifest, env),
        seconds=round(time.monotonic() - (context.began or time.monotonic()), 3),
        peak_memory=stats.peak_memory,
    )


def _warnings(report: RelocationReport, manifest: Manifest, env: BuildEnv) -> tuple[str, ...]:
    remedy = "fix that in post_install, or list it in build.harmless_paths"
    warnings = []
    # Compilers map neither the paths that sanitizers print nor those of coverage counts.
    if report.bound and not is_instrumented(env.table.build):
        warnings.append(
            f"this workspace's path is in {few(report.bound, 5)}, "
            f"so no other checkout gets this build from a cache; {remedy}"
        )
    if report.prefixed:
        warnings.append(
            f"the install prefix is in {few(report.prefixed, 5)}, "
            f"and nothing will be found at that path; {remedy}"
        )
    if not manifest:
        warnings.append("it installed nothing")
    return tuple(warnings)
