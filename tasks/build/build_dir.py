"""Builds a unit in its folder: stage, configure if need be, compile in place, install.

The build sees a copy of its sources. So it may write into them, cannot see the repository or
ignored files, and is not disturbed by edits that are made while it runs.
"""

import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs

from tasks import recipes
from tasks.build.commands import RecipeCommands
from tasks.build.compile_info import has_compile_info
from tasks.build.completed import Completed
from tasks.build.diagnostics import UserPaths
from tasks.build.given import LAYOUT
from tasks.build.goal_commands import goal_targets
from tasks.build.inplace import configure
from tasks.build.inplace.files import CONFIGURED, UnitFiles
from tasks.build.inplace.install import InstallRecorder, LastInstall, PlacedFiles, describe_install
from tasks.build.inplace.log import COMPILE, CONFIGURE, INSTALL, Command, CommandLog
from tasks.build.inplace.ninja import NinjaDirectory, Unreadable
from tasks.build.inplace.recorder import Recorder, Scene
from tasks.build.inplace.rounds import Rounds
from tasks.build.inplace.summary import configured_facts, result_footprint, saw_the_present_files
from tasks.build.inplace.withdraw import StartOver
from tasks.build.job import BuildJob, BuildStats, Built, find_recipe
from tasks.build.lfs_pointers import LfsPointers
from tasks.build.source_copies import SourceCopies, mark_idle
from tasks.fs.digests import digest_value
from tasks.fs.files import remove
from tasks.fs.manifests import FILE
from tasks.fs.synced_dir import SyncedDir
from tasks.host.usage import HostUsage
from tasks.keys.footprint import BELOW, KIND, Footprint
from tasks.keys.key import Kind
from tasks.observe.commands import ObservedCommands, why_unavailable
from tasks.process.commands import end_processes
from tasks.process.jobserver import JobSlot
from tasks.recipes.base import Command as RecipeCommand
from tasks.recipes.base import shell
from tasks.recipes.wrappers import git_warnings, provide_programs
from tasks.steps.step import Context, StepFailed
from tasks.workspace.paths import LOG

_ENVIRONMENT_PARTS = (
    *(Kind.ROCK, Kind.TOOLCHAIN, Kind.VARIABLE, Kind.TARGET),
    *(Kind.HOST_PACKAGE, Kind.IMAGE, Kind.PLATFORM),
)
# The wrappers add the flags, so no command line shows them.
_HIDDEN_PARTS = tuple(
    Kind.RECIPE.part(name) for name in ("cflags", "cxxflags", "ldflags", "network")
)
_RUNNING = "running"
_EARLIER_RELEASES = (
    "previous",
    "previous.state",
    "placement.state",
    "build.state",
    "configured.state",
)


def run_recipe(job: BuildJob, context: Context, slot: JobSlot) -> Built:
    """Leaves the install in `job.env.install`."""
    root = job.env.root
    if (root / _RUNNING).exists():
        end_processes(root)
    root.mkdir(parents=True, exist_ok=True)
    pointers = LfsPointers(job)
    sources = SourceCopies(root, job.files, pointers.supply)
    (root / _RUNNING).touch()
    remove(root / LOG)
    Completed.forget(root)
    paths = UserPaths(job.env, job.request.workspace, job.files)
    try:
        with ObservedCommands(context, root, root / LOG, slot) as commands:
            try:
                built = _Build(job, context, commands, sources, pointers).run()
            except StartOver as cause:
                commands.end_leftovers()
                built = _Build(job, context, commands, sources, pointers).run(str(cause))
    except StepFailed:
        paths.translate_log(root / LOG)
        raise
    finally:
        mark_idle(root)
        remove(root / _RUNNING)
    warnings = paths.translate_log(root / LOG)
    return replace(built, stats=replace(built.stats, compiler_warnings=warnings))


class _Build:
    def __init__(
        self,
        job: BuildJob,
        context: Context,
        commands: ObservedCommands,
        sources: SourceCopies,
        pointers: LfsPointers,
    ) -> None:
        self._job = job
        self._env = env = job.env
        self._root = env.root
        self._request = job.request
        self._context = context
        self._commands = commands
        self._sources = sources
        self._pointers = pointers
        self._configuring: Command | None = None
        """The configure command of this run. It is in the log only if it has succeeded."""
        self._recipe = recipe = find_recipe(job)
        self._runner = RecipeCommands(env, commands, context, job.request, recipe, job.bubblewrap)
        self._is_reusable = recipe.rebuilds_in_place and not why_unavailable()
        ninja = NinjaDirectory(env.build, env.tools.commands["ninja"][0])
        self._ninja = ninja if recipe.uses_ninja else None
        self._summary: list[str] = []
        self._last_install: list[tuple[str, str]] = []
        """The facts of the install of the last build, if that finished."""

    def run(self, why_clean: str = "") -> Built:
        self._context.progress("copying the source")
        self._job.stage_prefix()
        log = self._open_log(why_clean)
        is_from_nothing = log.summary.settings is None and not log.commands
        scene = self._new_scene(log)
        try:
            built = self._run(scene, is_from_nothing)
        except StepFailed as error:
            self._explain(error, scene)
            raise
        if pointer := self._pointer_error(scene):
            Completed.forget(self._root)
            raise pointer
        return built

    def _used(self, scene: Scene) -> Iterator[tuple[str, str]]:
        commands = {*scene.log.commands.values(), *filter(None, [self._configuring])}
        return (scene.log.facts[number] for each in commands for number in each.facts)

    def _pointer_error(self, scene: Scene) -> StepFailed | None:
        is_unknown = scene.opaque or self._recipe.unpacks_project(self._env)
        return self._pointers.error(None if is_unknown else (n for n, _ in self._used(scene)))

    def _explain(self, error: StepFailed, scene: Scene) -> None:
        """Add what the commands used that may have made them fail."""
        if pointer := self._pointer_error(scene):
            error.add_cause(pointer)
        for path, value in self._used(scene):
            if path.startswith("/") and path.endswith(".pc") and value.startswith(FILE):
                error.host_uses[Path(path).stem] = path
        with suppress(OSError, StepFailed):  # Configuring may not have come so far.
            error.host_uses |= self._recipe.host_uses(self._env)

    def _run(self, scene: Scene, is_from_nothing: bool) -> Built:
        log = scene.log
        if cause := self._why_reconfigure(scene):
            self._say("" if is_from_nothing else f"reconfigured, since {cause}")
            self._configure(scene)
            if reused := self._reuse_result(scene):
                return reused
        else:
            self._commands.say("configuration reused")
        with self._compiler_cache() as lookups:
            rounds = self._compile(scene)
        installer, placed = self._install(scene) if self._request.goals is None else (None, None)
        self._commands.end_leftovers()
        self._refuse_altered_prefix(scene)

        summary = log.summary
        if rounds and not summary.clean and rounds.kept_nothing() and installer and not placed:
            summary.clean = True
        summary.clean = summary.clean and (is_from_nothing or saw_the_present_files(scene))
        if self._request.clean and not summary.clean and not is_from_nothing:
            raise StartOver("a command had to run again, and only a clean build is shared")
        summary.untracked, summary.finished = summary.untracked or scene.opaque, True
        if not rounds or any(has_compile_info(each.outputs) for each, _ in rounds.ran):
            summary.compile_info = None
        footprint = self._footprint(scene)
        if installer:
            Completed(self._request.key.digest, summary.clean, footprint.host).save(self._root)
        log.save_summary()
        stats = self._stats(scene, rounds, is_from_nothing)
        stats = replace(stats, compiler_cache=dict(Counter(lookups.values())))
        context = self._install_context(scene)
        return Built(
            stats,
            footprint,
            placed.known() if placed else {},
            partial(describe_install, installer, context, placed) if installer else None,
            log,
        )

    def _say(self, text: str) -> None:
        if text:
            self._commands.say(text)
            self._summary.append(text)

    def _open_log(self, why_clean: str) -> CommandLog:
        """The records of the build directory, which is emptied unless it can be built in."""
        log, environment, request = CommandLog(self._root), self._environment(), self._request
        last = log.summary
        if self._is_reusable and last.environment and not request.fresh:
            changed = sorted({name for name, _ in last.environment.items() ^ environment.items()})
            if changed:
                why_clean = why_clean or f"{changed[0]} changed"
            elif request.sandbox and not last.sandboxed:
                why_clean = why_clean or "the last build was not sandboxed"
            elif request.clean and not last.clean:
                why_clean = why_clean or "only a clean build is shared"
            if not (why_clean := why_clean or last.untracked):
                last.sandboxed &= request.sandbox
                log.compact()
                return log
        self._commands.say(f"clean build, since {why_clean}" if why_clean else "clean build")
        self._summary += [f"clean build, since {why_clean}"] if why_clean else []
        CommandLog.forget(self._root)
        LastInstall.forget(self._root)
        configure.discard_set_aside(str(self._root))
        for name in (CONFIGURED, *_EARLIER_RELEASES):
            remove(self._root / name)
        self._env.prepare()
        provide_programs(self._env, request.compilers, self._recipe.uses_ninja)
        log = CommandLog(self._root)
        log.summary.environment, log.summary.sandboxed = environment, request.sandbox
        return log

    def _environment(self) -> dict[str, str]:
        env, key = self._env, self._request.key
        # make does not notice a change of its command line.
        compiling = [] if self._ninja else [each.arguments for each in self._recipe.compile(env)]
        return {
            **key.only(*_ENVIRONMENT_PARTS).parts,
            **{part: text for part, text in key.parts.items() if part in _HIDDEN_PARTS},
            "the workspace's path": str(self._root),
            "the path of a tool": repr((env.tools.commands, env.provided_compilers)),
            "the build system": type(self._recipe).__name__,
            "the recipe": digest_value([compiling, str(env.working_dir)]),
            "what is in its environment": digest_value(env.environment),
        }

    def _new_scene(self, log: CommandLog) -> Scene:
        job, env = self._job, self._env
        private = [str(e) for e in (env.root, env.alias, self._commands.jobserver_folder) if e]
        if own_cache := env.table.build.toolchain.launcher and os.environ.get("CCACHE_DIR"):
            private.append(os.path.abspath(own_cache))
        usage = HostUsage(job.host_files, private, job.has_workspace_tools)
        files = UnitFiles(str(env.real_root), job.given, log, self._sources)
        since_ns = (self._root / _RUNNING).stat().st_mtime_ns
        scene = Scene(log, files, job.host_files, usage, since_ns, self._is_reusable)
        scene.opaque = why_unavailable()
        return scene

    def _settings(self) -> str:
        parts = self._request.key.only(Kind.OPTION, Kind.RECIPE, Kind.STAMP).parts
        return digest_value([dict(parts), self._env.patched, str(self._env.project)])

    def _why_reconfigure(self, scene: Scene) -> str:
        files = scene.files
        return configure.why_reconfigure(
            scene.log, self._settings(), files.given, scene.host, files.root
        )

    def _configure(self, scene: Scene) -> None:
        env, recipe, log = self._env, self._recipe, scene.log
        summary, root = log.summary, scene.files.root
        summary.settings = summary.compile_info = None
        log.save_summary()
        configure.set_outputs_aside(scene.files)
        env.empty_scratch_folders()
        self._sources.sync()
        env.source.mkdir(parents=True, exist_ok=True)
        _wait_for_a_later_time(self._root / _RUNNING)
        empty = UnitFiles(
            root, scene.files.given, CommandLog(self._root / CONFIGURED), self._sources
        )
        command, alone = Command(CONFIGURE), replace(scene, files=empty)
        self._configuring = command

        def run(phase: str, commands: Collection[RecipeCommand]) -> None:
            for each in commands:
                recorder = configure.ConfigureRecorder(
                    alone, command, recipe.scripts_end_at if phase == "configuring" else None
                )
                try:
                    self._runner.run(phase, [each], recorder)
                    scripts = (p for p in recorder.read if recipe.is_script(os.path.basename(p)))
                    texts = (_text_of(self._root / path) for path in scripts)
                    recorder.add_facts(
                        any(map(recipe.asks_sizes, texts)), recipe.configure_inputs(env)
                    )
                finally:
                    recorder.finish()

        self._runner.try_provided_compilers(run)
        self._change_source(run)
        warnings = self._regenerate(run, partial(empty.undo, command))
        for path in recipe.prepare(env):
            empty.adopt(command, os.path.relpath(path, self._root))
        run("configuring", recipe.configure(env))
        scene.opaque, scene.wrote_prefix = alone.opaque, alone.wrote_prefix
        summary.warnings = (*warnings, *recipe.configure_warnings(env, self._runner.last_output()))
        summary.host_uses = recipe.host_uses(env)
        old = log.commands.get(CONFIGURE)
        configure.keep_configuration(root, command, old, summary.configured_ns)
        summary.configured_ns = summary.configured_ns or _wait_for_a_later_time(
            self._root / _RUNNING
        )
        log.commands[CONFIGURE] = command
        log.save(command)
        scene.files = UnitFiles(root, scene.files.given, log, self._sources)
        configure.put_outputs_back(scene.files)
        summary.settings, summary.untracked = self._settings(), summary.untracked or scene.opaque
        log.save_summary()

    def _change_source(self, run: Callable[[str, list[RecipeCommand]], None]) -> None:
        lines = shell(self._env.table.build.pre_configure)
        run("preparing the source", [each._replace(folder=self._env.source) for each in lines])

    def _regenerate(
        self, run: Callable[[str, list[RecipeCommand]], None], undo: Callable[[], object]
    ) -> tuple[str, ...]:
        """Generate the build files again, where the recipe asks for that. Gives warnings."""
        if not (plan := self._recipe.regeneration(self._env)):
            return ()
        try:
            run("regenerating the build files", [plan.command])
        except StepFailed:
            if not plan.warning_if_failed:
                raise
            undo()
            self._sources.sync()
            self._change_source(run)
            return (plan.warning_if_failed,)
        return (plan.warning,) if plan.warning else ()

    def _reuse_result(self, scene: Scene) -> Built | None:
        """A stored result stands if configuring has again written what that build used."""
        candidate = self._request.candidate
        if not candidate or scene.opaque or scene.log.compiling():
            return None
        if (
            configured_facts(scene, candidate.footprint.configured)
            != candidate.footprint.configured
        ):
            return None
        self._commands.end_leftovers()
        self._say("configuring wrote the same files, so the stored result stands")
        own, later = self._footprint(scene), candidate.footprint.after_configuring()
        only = sorted({*own.files, *own.host} - {*later.files, *later.host})
        footprint = Footprint(
            own.files | later.files, own.host | later.host, "", tuple(only), later.configured
        )
        return Built(self._stats(scene, None, True), footprint, reused=candidate.value)

    def _compiler_cache(self) -> AbstractContextManager[Mapping[str, str]]:
        job, name = self._job, self._env.table.build.toolchain.launcher
        if not name or job.bubblewrap:  # The sandbox cannot reach the cache's server.
            return nullcontext({})
        from tasks.build.compiler_cache.session import compiler_cache

        return compiler_cache(job.env, name, job.request.compilers, job.store, self._context)

    def _compile(self, scene: Scene) -> Rounds | None:
        env, recipe, goals = self._env, self._recipe, self._request.goals
        targets = goal_targets(goals or (), env, recipe, self._ninja, self._request.workspace)
        commands = recipe.compile(env.with_goals(targets) if goals else env)
        if not self._is_reusable:
            self._run_as(scene, COMPILE, "compiling", [] if goals == () else commands)
            return None
        explains, only = bool(scene.log.compiling()), None if goals is None else targets
        rounds = Rounds(scene, self._ninja, env.table.build.goals, only, self._request.clean)
        try:
            rounds.withdraw_stale(self._reconcile(scene))
            if goals is None or (goals and self._ninja):
                rounds.compile(partial(self._runner.run, "compiling", commands))
            elif goals:  # Which of make's commands a whole build would run is not known.
                self._run_as(scene, INSTALL, "compiling", commands)
        except Unreadable as error:
            raise StepFailed("Ninja cannot load its build files", excerpt=str(error)) from None
        finally:
            for command, reason in rounds.ran if explains else ():
                self._commands.say(f"ran {command.label or 'a command that failed'}: {reason}")
        return rounds

    def _reconcile(self, scene: Scene) -> dict[Command, str]:
        """The commands whose outputs are not intact, once all that the install wrote is gone."""
        files, log = scene.files, scene.log
        altered = files.reconcile()
        self._env.source.mkdir(parents=True, exist_ok=True)
        if install := log.commands.get(INSTALL):
            why = "installing changed its output"
            altered |= dict.fromkeys(files.undo(install)[1:], why)
            if log.summary.finished and log.summary.goals is None:
                self._last_install = [log.facts[number] for number in install.facts]
            log.drop([install])
        return {each: why for each, why in altered.items() if each.name in log.commands}

    def _run_as(
        self, scene: Scene, name: str, phase: str, commands: Collection[RecipeCommand]
    ) -> None:
        command = scene.log.commands.setdefault(name, Command(name, label=phase))
        for each in commands:
            self._record(Recorder(scene, command), phase, each)

    def _record(self, recorder: Recorder, phase: str, command: RecipeCommand) -> None:
        try:
            self._runner.run(phase, [command], recorder)
        finally:
            recorder.finish()
            recorder.scene.log.save(recorder.root.command)

    def _install_context(self, scene: Scene) -> str:
        return digest_value([self._settings(), scene.files.given.describe(f"prefix{LAYOUT}")])

    def _install(self, scene: Scene) -> tuple[InstallRecorder, PlacedFiles | None]:
        env, recipe, summary, tree = self._env, self._recipe, scene.log.summary, self._job.tree
        if self._last_install and not LastInstall(self._last_install).holds(scene, ""):
            summary.clean &= self._request.clean
        placed, can_skip = None, recipe.skips_unchanged and not env.table.build.post_install
        can_skip &= scene.keeps_outputs
        if can_skip and tree and not summary.clean and not self._request.clean:
            last = LastInstall.load(self._root)
            if last.holds(scene, self._install_context(scene)):
                placed = PlacedFiles(last, scene.files, tree)
        while True:
            command = scene.log.commands[INSTALL] = Command(INSTALL, label="installing")
            recorder, is_intact = InstallRecorder(scene, command, can_skip), True
            try:
                for index, each in enumerate(recipe.install(env, skip_unchanged=bool(placed))):
                    recorder = InstallRecorder(scene, command, can_skip) if index else recorder
                    self._record(recorder, "installing", each)
            finally:
                is_intact = not placed or placed.release()
            if is_intact:
                break
            self._commands.say("installing everything again, since it changed a file that was kept")
            scene.files.undo(command)
            env.empty_install_folder()
            placed = None
        recipe.unpack(env)
        self._run_as(scene, INSTALL, "installing", shell(env.table.build.post_install))
        return recorder, placed or None

    def _footprint(self, scene: Scene) -> Footprint:
        env, request = self._env, self._request
        project = env.project.relative_to(env.root)
        own = [f"{project}/{name}{KIND}" for name in (*recipes.BUILD_FILES, "configure.in")]
        own += [f"{project}{BELOW}"] if self._recipe.unpacks_project(env) else []
        has_image = Kind.IMAGE.part() in request.key.parts
        footprint = result_footprint(
            scene,
            own,
            self._job.unpinned,
            request.sources.unkeyed_tops,
            has_image,
            not why_unavailable(),
        )
        if scene.log.summary.clean and scene.keeps_outputs and footprint.configure_only:
            return structs.replace(footprint, configured=configured_facts(scene))
        return footprint

    def _stats(self, scene: Scene, rounds: Rounds | None, is_from_nothing: bool) -> BuildStats:
        summary, env = scene.log.summary, self._env
        explained = rounds.ran if rounds and not is_from_nothing else []
        slowest = sorted((rounds.seconds if rounds else {}).items(), key=lambda each: -each[1])
        if rounds and self._summary and not is_from_nothing:
            total = sum(not each.driver for each in scene.log.compiling()) - 1
            self._summary.append(f"{len(explained)} of {max(total, 0)} commands ran")
        return BuildStats(
            summary.clean,
            is_from_nothing,
            "; ".join(self._summary),
            self._commands.peak_memory,
            summary.host_uses,
            summary.warnings + git_warnings(env),
            tuple((env.short_name((env.build / file).resolve()), s) for file, s in slowest[:20]),
            tuple((command.label, reason) for command, reason in explained),
            tuple(rounds.undeclared_edges()) if rounds else (),
        )

    def _refuse_altered_prefix(self, scene: Scene) -> None:
        if not (scene.wrote_prefix or scene.opaque):
            return
        changed, added = SyncedDir(self._env.prefix).altered()
        if path := next((each for each in changed + added if "__pycache__" not in each), None):
            CommandLog.forget(self._root)
            owner = self._job.prefix.owner(path)
            raise StepFailed(
                f"it wrote to {path} in its prefix" + (f", a file of {owner}" if owner else ""),
                "$ROCK_PREFIX holds the dependencies and is only to be read; use $ROCK_INSTALL",
                log=str(self._commands.log),
            )


def _text_of(file: Path) -> str:
    return os.fsdecode(file.read_bytes()) if file.is_file() else ""


def _wait_for_a_later_time(clock: Path) -> int:
    """Wait for the file system's clock to tick, so that any later write has a later time."""
    clock.touch()
    staged = clock.stat().st_mtime_ns
    while clock.stat().st_mtime_ns == staged:
        time.sleep(0.001)
        clock.touch()
    return staged
