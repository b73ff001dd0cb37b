"""Builds a unit in its folder: choose a rebuild mode, stage, configure, compile, install.

The build sees a copy of exactly the files in its key. So it may write into its source, cannot see
the repository or ignored files, and is not disturbed by edits that are made while it runs.
"""

import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from tasks.build import reports
from tasks.build.commands import RecipeCommands
from tasks.build.diagnostics import UserPaths
from tasks.build.goal_commands import goal_commands
from tasks.build.incremental import configured
from tasks.build.incremental.evidence import PreviousBuild, UnitFiles
from tasks.build.incremental.mode import RebuildDecision, RebuildMode, why_clean, why_reconfigure
from tasks.build.incremental.ninja import NinjaDirectory, Unreadable, in_batches
from tasks.build.incremental.opened import recording_opens
from tasks.build.incremental.reuse import Reuse, discard_previous, retire_build
from tasks.build.incremental.state import BuildDirState, Completed, Configuration
from tasks.build.job import BuildJob, BuildStats, find_recipe
from tasks.build.source_edits import mark_idle, save_source_edits
from tasks.fs.elf import read_soname
from tasks.fs.files import remove
from tasks.fs.manifests import FOLDER, as_tuples
from tasks.fs.synced_dir import SourceCopy, SyncedDir
from tasks.keys.key import Kind
from tasks.process.commands import Commands, end_processes
from tasks.process.jobserver import JobSlot
from tasks.recipes.base import Command, shell
from tasks.recipes.wrappers import provide_programs
from tasks.sources.scan import SOURCE, WORKSPACE
from tasks.steps.step import Context, StepFailed
from tasks.workspace.paths import LOG

_ENVIRONMENT_PARTS = (
    *(Kind.ROCK, Kind.TOOLCHAIN, Kind.VARIABLE, Kind.TARGET),
    *(Kind.HOST_PACKAGE, Kind.IMAGE, Kind.PLATFORM),
)
_SETTING_PARTS = (Kind.OPTION, Kind.RECIPE, Kind.STAMP)
_FLAG_PARTS = tuple(Kind.RECIPE.part(name) for name in ("cflags", "cxxflags", "ldflags"))
_RUNNING = "running"
_INCREMENTAL_ATTEMPTS = 2


class _UnsoundReuse(Exception):
    """The build has changed something that a reused output was made from."""


def built_key(root: Path) -> str:
    """The key of the finished build that a unit's build directory holds, if it holds one."""
    completed = Completed.load(root)
    return completed.key if completed and (root / "build").is_dir() else ""


def is_clean(root: Path) -> bool:
    """True if a unit's build directory holds a finished clean build."""
    completed = Completed.load(root)
    return bool(completed and completed.clean)


def distrust(root: Path) -> None:
    """Something other than a build may now write to a unit's build directory."""
    Completed.forget(root)


def run_recipe(job: BuildJob, context: Context, slot: JobSlot) -> BuildStats:
    """Leaves the install in `job.env.install`."""
    root = job.env.root
    if (root / _RUNNING).exists():
        end_processes(root)
    root.mkdir(parents=True, exist_ok=True)
    save_source_edits(root)
    (root / _RUNNING).touch()
    remove(root / LOG)
    distrust(root)
    paths = UserPaths(job.env, job.request.workspace, job.files)
    try:
        with Commands(context, root, root / LOG, slot) as commands:
            stats = _build_soundly(job, context, commands)
    except StepFailed:
        paths.translate_log(root / LOG)
        raise
    finally:
        mark_idle(root)
        remove(root / _RUNNING)
    return replace(stats, compiler_warnings=paths.translate_log(root / LOG))


def _build_soundly(job: BuildJob, context: Context, commands: Commands) -> BuildStats:
    cause = ""
    for _ in range(_INCREMENTAL_ATTEMPTS):
        try:
            return _Build(job, context, commands).run()
        except _UnsoundReuse as error:
            commands.say(f"starting again, since {(cause := str(error))}")
    return _Build(job, context, commands).run(why_clean=cause)


class _Build:
    def __init__(self, job: BuildJob, context: Context, commands: Commands) -> None:
        self._job = job
        self._env = env = job.env
        self._root = env.root
        self._goals = job.request.goals
        self._context = context
        self._commands = commands
        self._recipe = find_recipe(job)
        self._runner = RecipeCommands(
            env, commands, context, job.request, self._recipe, job.bubblewrap
        )
        self._run = self._runner.run
        self._copies = {top: SourceCopy(env.root / top) for top in (WORKSPACE, SOURCE)}
        prefix = {f"prefix/{path}": entry for path, entry in job.prefix.manifest.items()}
        self._inputs = job.files | prefix
        self._settings = dict(job.request.key.only(*_SETTING_PARTS).parts)
        self._began_ns = (env.root / _RUNNING).stat().st_mtime_ns
        self._state = BuildDirState(self._environment(), job.request.sandbox)

    def run(self, why_clean: str = "") -> BuildStats:
        env, recipe, saved = self._env, self._recipe, Configuration.load(self._root)
        if why_clean:
            decision = RebuildDecision(RebuildMode.CLEAN, why_clean)
        else:
            decision = self._choose_rebuild_mode(saved)
        summary = decision.mode.value + (f", since {decision.cause}" if decision.cause else "")
        self._commands.say(summary)
        previous = self._clear(decision.mode)
        self._stage()
        if saved and decision.mode is RebuildMode.INCREMENTAL:
            configured.restore_files(self._root, configuration := saved)
        else:
            configuration = self._configure()
        ninja = self._ninja()
        with self._compiler_cache() as lookups:
            summary += self._compile(ninja, previous)
        if self._goals is None:
            self._run("installing", recipe.install(env))
            recipe.unpack(env)
            self._run("installing", shell(env.table.build.post_install))
        self._commands.end_leftovers()
        self._refuse_altered_prefix()

        clean = decision.mode is RebuildMode.CLEAN
        with suppress(Unreadable):
            self._note_host_files(ninja.deps_paths())
        self._note_host_files(reports.reported_files(env))
        if self._goals is None:
            Completed(self._job.request.key.digest, clean).save(self._root)
        return BuildStats(
            clean,
            summary if decision.cause or self._goals is not None else "",
            self._commands.peak_memory,
            configuration.host_uses,
            self._state.host_files,
            configuration.warnings,
            tuple((env.short_name(file), taken) for file, taken in ninja.slowest()),
            dict(Counter(lookups.values())),
        )

    def _environment(self) -> dict[str, str]:
        request = self._job.request
        return {
            **request.key.only(*_ENVIRONMENT_PARTS).parts,
            # The wrappers add these, so no command of the build shows them.
            **{part: text for part, text in request.key.parts.items() if part in _FLAG_PARTS},
            **{f"the toolchain from {name}": tree for name, tree in request.compilers.items()},
            **{f"the tool {each.unit.name}": each.digest for each in request.tool_trees},
            "the workspace's path": str(self._root),
            "the path of a tool": repr(self._env.tools.commands),
            "the build system": type(self._recipe).__name__,
        }

    def _choose_rebuild_mode(self, saved: Configuration | None) -> RebuildDecision:
        last, recipe = BuildDirState.load(self._root), self._recipe
        if self._job.request.clean or not last or not recipe.has_configure_step:
            return RebuildDecision(RebuildMode.CLEAN)
        if cause := why_clean(last, self._state, self._job.host_files.changed(last.host_files)):
            return RebuildDecision(RebuildMode.CLEAN, cause)
        cause = why_reconfigure(saved, self._settings, self._inputs, self._new_soname)
        if cause and not recipe.uses_ninja:
            return RebuildDecision(RebuildMode.CLEAN, cause)
        self._state = replace(self._state, host_files=last.host_files)
        return RebuildDecision(RebuildMode.RECONFIGURE if cause else RebuildMode.INCREMENTAL, cause)

    def _clear(self, mode: RebuildMode) -> PreviousBuild | None:
        """Remove all that the mode does not keep. Gives the outputs that may be reused."""
        root, previous = self._root, None
        if mode is RebuildMode.CLEAN:
            BuildDirState.forget(root)
            discard_previous(root)
            for copy in self._copies.values():
                copy.discard()
        elif self._recipe.uses_ninja and self._env.build.is_dir():
            previous = retire_build(self._env, self._ninja(), self._unit_files())
        if mode is not RebuildMode.INCREMENTAL:
            Configuration.forget(root)
            remove(root / configured.FOLDER)
        self._env.prepare()
        self._state.save(root)
        return previous

    def _stage(self) -> None:
        job = self._job
        self._context.progress("copying the source")
        self._stage_sources()
        job.stage_prefix()
        provide_programs(job.env, job.request.compilers, self._recipe.uses_ninja)

    def _stage_sources(self) -> None:
        for top, copy in self._copies.items():
            inside = (each for each in self._job.files.items() if each[0].startswith(f"{top}/"))

            def supply(destinations: Mapping[str, str], top: str = top) -> None:
                self._job.supply({f"{top}/{path}": to for path, to in destinations.items()})

            copy.sync({path.removeprefix(f"{top}/"): entry for path, entry in inside}, supply)
        self._env.source.mkdir(parents=True, exist_ok=True)
        _wait_for_a_later_time(self._root / _RUNNING)

    def _configure(self) -> Configuration:
        env, recipe, root = self._env, self._recipe, self._root
        self._runner.try_provided_compilers()
        began_ns = (root / _RUNNING).stat().st_mtime_ns
        folders = list(self._input_folders()) if recipe.has_configure_step else []
        marker = recipe.saved_after_scripts and f"build/{recipe.saved_after_scripts}"
        with recording_opens(root, folders, marker) as opened:
            self._change_source()
            warnings = self._regenerate()
            recipe.prepare(env)
            self._run("configuring", recipe.configure(env))
        warnings += tuple(recipe.configure_warnings(env, self._runner.last_output()))
        host_uses = recipe.host_uses(env)
        written: Sequence[str] = ()
        removed: Sequence[str] = ()
        changed: list[str] = []
        sonames: dict[str, str] = {}
        if recipe.has_configure_step:
            listed = recipe.configure_inputs(env)
            self._note_host_files({*reports.reported_files(env), *listed})
            changed = [
                f"{t}/{p}" for t, c in self._copies.items() for ps in c.altered() for p in ps
            ]
            written, removed = configured.save_files(root, changed)
            sonames = configured.sonames(root, opened.late, read_whole=listed)
        scripts = (path for path in opened.paths or () if recipe.is_script(os.path.basename(path)))
        text = "\n".join(os.fsdecode((root / p).read_bytes()) for p in scripts if p not in removed)
        configuration = Configuration(
            self._settings,
            as_tuples(self._inputs),
            None if opened.paths is None else opened.paths.difference(sonames).union(changed),
            sonames,
            *recipe.unobserved_uses(text),
            tuple(written),
            tuple(removed),
            began_ns,
            host_uses,
            warnings,
        )
        if recipe.has_configure_step:
            configuration.save(root)
        return configuration

    def _new_soname(self, path: str) -> str | None:
        """Of a library in the prefix, which is not staged yet."""
        return read_soname(self._job.prefix.locate(path.removeprefix("prefix/")))

    def _input_folders(self) -> Iterator[str]:
        for top, folder in (*self._copies.items(), ("prefix", SyncedDir(self._env.prefix))):
            yield top
            yield from (
                f"{top}/{p}" for p, entry in folder.manifest.items() if entry.kind == FOLDER
            )

    def _change_source(self) -> None:
        lines = shell(self._env.table.build.pre_configure)
        self._run("preparing the source", [e._replace(folder=self._env.source) for e in lines])

    def _regenerate(self) -> tuple[str, ...]:
        """Generate the build files again, where the recipe asks for that. Gives warnings."""
        if not (plan := self._recipe.regeneration(self._env)):
            return ()
        try:
            self._run("regenerating the build files", [plan.command])
        except StepFailed:
            if not plan.warning_if_failed:
                raise
            self._stage_sources()
            self._change_source()
            return (plan.warning_if_failed,)
        return (plan.warning,) if plan.warning else ()

    def _compiler_cache(self) -> AbstractContextManager[Mapping[str, str]]:
        job, name = self._job, self._env.table.build.toolchain.launcher
        if not name or job.bubblewrap:  # The sandbox cannot reach the cache's server.
            return nullcontext({})
        from tasks.build.compiler_cache.session import compiler_cache

        return compiler_cache(job.env, name, job.request.compilers, job.store, self._context)

    def _compile(self, ninja: NinjaDirectory, previous: PreviousBuild | None) -> str:
        """Gives the end of the summary: how many outputs were reused."""
        reuse = None
        if previous:
            try:
                reuse = Reuse(self._env, ninja, self._unit_files(), previous)
            except Unreadable as error:
                self._commands.say(f"no output of the last build is reused: {error}")
        if not reuse:
            discard_previous(self._root)
            self._run("compiling", self._compile_commands())
            return ""
        try:
            reuse.place_outputs(self._make_goals)
            objects = sum(not action.is_link for action in reuse.placed.values())
            counts = f"reused objects: {objects}, links: {len(reuse.placed) - objects}"
            self._commands.say(counts)
            self._run("compiling", self._compile_commands())
        finally:
            reuse.remove_placeholders()
        if cause := reuse.why_unsound(finished=self._goals is None):
            raise _UnsoundReuse(cause)
        if self._goals is None:  # Otherwise the next build goes on as it would after a failure.
            discard_previous(self._root)
        return f"; {counts}"

    def _compile_commands(self) -> list[Command]:
        if self._goals is None:
            return self._recipe.compile(self._env)
        workspace = self._job.request.workspace
        return goal_commands(self._goals, self._env, self._recipe, self._ninja(), workspace)

    def _make_goals(self, goals: Sequence[str]) -> None:
        ninja = [self._env.program("ninja"), "--"]
        self._run("generating", [Command([*ninja, *batch]) for batch in in_batches(goals)])

    def _ninja(self) -> NinjaDirectory:
        return NinjaDirectory(self._env.build, self._env.tools.commands["ninja"][0])

    def _unit_files(self) -> UnitFiles:
        return UnitFiles(self._env, {**self._copies, "prefix": SyncedDir(self._env.prefix)})

    def _note_host_files(self, paths: Sequence[str] | set[str]) -> None:
        known = self._state.host_files
        if new := set(reports.on_host(set(paths) - known.keys(), self._env)) - known.keys():
            used = known | self._job.host_files.record(new, self._began_ns)
            self._state = replace(self._state, host_files=used)
            self._state.save(self._root)

    def _refuse_altered_prefix(self) -> None:
        changed, added = SyncedDir(self._env.prefix).altered()
        if path := next((each for each in changed + added if "__pycache__" not in each), None):
            BuildDirState.forget(self._root)
            owner = self._job.prefix.owner(path)
            raise StepFailed(
                f"it wrote to {path} in its prefix" + (f", a file of {owner}" if owner else ""),
                "$ROCK_PREFIX holds the dependencies and is only to be read; use $ROCK_INSTALL",
                log=str(self._commands.log),
            )


def _wait_for_a_later_time(clock: Path) -> None:
    """Wait for the file system's clock to tick, so that any later write changes a ctime."""
    clock.touch()
    staged = clock.stat().st_mtime_ns
    while clock.stat().st_mtime_ns == staged:
        time.sleep(0.001)
        clock.touch()
