"""One unit's folder, and the compiling that is done there.

The build sees a copy of exactly the files in its key. So it may write into its source, cannot see
the repository or ignored files, and is not disturbed by edits made while it runs.
"""

import os
import stat
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tasks import recipes
from tasks.build.incremental.mode import Memory, Verdict, Way, judge
from tasks.build.incremental.ninja import NinjaDirectory, Unreadable
from tasks.build.incremental.reads import recording
from tasks.build.incremental.salvage import salvage
from tasks.build.request import BuildRequest
from tasks.build.sandbox import confined, what_to_declare
from tasks.fs.files import entries, remove
from tasks.fs.manifests import FOLDER, Manifest
from tasks.fs.synced_dir import Supply, SyncedDir
from tasks.keys.key import Kind
from tasks.process.commands import Commands, TimedOut, describe_exit, end_processes
from tasks.process.jobserver import JobSlot
from tasks.recipes.base import Command, Recipe, shell
from tasks.recipes.build_env import BuildEnv
from tasks.recipes.prefix import Merged
from tasks.recipes.wrappers import provide_programs
from tasks.sources.scan import SOURCE, WORKSPACE
from tasks.steps import logs
from tasks.steps.step import Context, StepFailed
from tasks.workspace.paths import LOG
from topology.model.fields import seconds

_GOALS_AT_ONCE = 500
_FOUNDATION = (
    Kind.ROCK,
    Kind.TOOLCHAIN,
    Kind.VARIABLE,
    Kind.TARGET,
    Kind.HOST_PACKAGE,
    Kind.IMAGE,
    Kind.PLATFORM,
)


class OutOfMemory(StepFailed):
    """A compiler was killed, or could not allocate."""


@dataclass(frozen=True)
class BuildJob:
    """A request, with its tools, sources and dependencies found on this machine."""

    request: BuildRequest
    env: BuildEnv
    files: Manifest
    """The source copy, by path in the unit's folder."""
    supply: Supply
    prefix: Merged
    stage_prefix: Callable[[], None]
    bubblewrap: str | None
    """The program that sandboxes the commands, if any."""


@dataclass(frozen=True)
class BuildStats:
    clean: bool
    summary: str
    """How much of a kept build directory was reused and why, where that needs saying."""
    peak_memory: int
    host_uses: dict[str, str]
    slowest: tuple[tuple[str, float], ...]


def built_key(root: Path) -> str:
    """The key that a unit's build directory is complete for, if any."""
    memory = Memory.load(root / "memory")
    return memory.built if memory and (root / "build").is_dir() else ""


def distrust(root: Path) -> None:
    """Someone may run anything in a unit's build directory, so its next build configures anew."""
    if memory := Memory.load(root / "memory"):
        replace(memory, compile_read=None, built="").save(root / "memory")


def run_recipe(order: BuildJob, context: Context, lease: JobSlot) -> BuildStats:
    """Leaves the install in `site.install`."""
    root = order.env.root
    if (root / "running").exists():
        end_processes(root)
    root.mkdir(parents=True, exist_ok=True)
    (root / "running").touch()
    remove(root / LOG)
    try:
        with Commands(context, root, root / LOG, lease) as commands:
            return _Bench(order, context, commands).run()
    finally:
        remove(root / "running")


class _Bench:
    def __init__(self, order: BuildJob, context: Context, commands: Commands) -> None:
        self._order = order
        self._site = site = order.env
        self._context = context
        self._commands = commands
        self._copies = {top: SyncedDir(site.root / top) for top in (WORKSPACE, SOURCE)}
        self._prefix = SyncedDir(site.prefix)
        self._engine: str | None = None
        self._kept = site.root / "kept"
        self._memory_file = site.root / "memory"
        timeout = site.table.build.timeout
        self._deadline = time.monotonic() + seconds(timeout) if timeout else None

    def run(self) -> BuildStats:
        site, recipe = self._site, self._recipe()
        self._engine = recipe.engine
        last = Memory.load(self._memory_file)
        verdict = self._judge(last, recipe)
        self._commands.say(verdict.way.value + (f": {verdict.cause}" if verdict.cause else ""))
        self._set_up(verdict)
        began = (site.root / "running").stat().st_mtime_ns

        memory = verdict.memory
        read_before = frozenset[str]()
        if verdict.way is Way.CONTINUE:
            read_before = last.compile_read if last and last.compile_read else read_before
        else:
            memory = self._configure(recipe, memory)
        with recording(site.root, self._watched(recipe)) as reads:
            try:
                if not memory.ready:
                    self._salvage(memory, verdict.memory)
                    memory = replace(
                        memory, ready=True, edited=frozenset(), moved=frozenset(), relinked=False
                    )
                    memory.save(self._memory_file)
                    remove(self._kept)
                self._run("compiling", recipe.compile(site))
                failure = None
            except StepFailed as error:
                failure = error
        # After a failure make may have left half a file that it will take for a whole one.
        if memory.ready and reads.places is not None and (not failure or recipe.engine == "ninja"):
            memory = replace(memory, compile_read=read_before | reads.places)
            memory.save(self._memory_file)
        if failure:
            raise failure
        self._run("installing", recipe.install(site))
        recipe.unpack(site)
        self._run("installing", shell(site.table.build.post_install))
        self._commands.end_leftovers()
        self._refuse_altered_prefix()
        replace(memory, built=self._order.request.key.digest).save(self._memory_file)
        slowest = self._ninja(site.build).slowest(began)
        return BuildStats(
            verdict.way is Way.CLEAN,
            verdict.cause and f"{verdict.way.value}, since {verdict.cause}",
            self._commands.peak_memory,
            memory.host_uses,
            tuple((site.short_name(file), taken) for file, taken in slowest),
        )

    def _ninja(self, folder: Path) -> NinjaDirectory:
        return NinjaDirectory(folder, self._site.tools.commands["ninja"][0])

    def _recipe(self) -> Recipe:
        folder = self._site.project.relative_to(self._site.root)
        files = self._order.files
        system = recipes.system_of(self._site.table.build, lambda n: f"{folder}/{n}" in files)
        if system is None:
            raise StepFailed(
                "cannot tell how to build it: its source has no " + ", ".join(recipes.BUILD_FILES),
                "set build.directory or build.project, or write build.commands",
            )
        return recipes.recipe_for(system)

    def _judge(self, last: Memory | None, recipe: Recipe) -> Verdict:
        order, site = self._order, self._site
        key = order.request.key
        foundation = {
            **key.only(*_FOUNDATION).parts,
            **{
                f"toolchain from {name}": digest for name, digest in order.request.compilers.items()
            },
            "the workspace's path": str(site.root),
            "the tools' paths": repr(site.tools.commands),
            "the build system": type(recipe).__name__,
        }
        prefix = {f"prefix/{path}": entry for path, entry in order.prefix.manifest.items()}
        now = Memory(
            foundation,
            dict(key.only(Kind.OPTION, Kind.RECIPE, Kind.STAMP).parts),
            order.files | prefix,
        )
        now = replace(now, sandboxed=bool(order.bubblewrap))
        if order.request.clean or not (site.build.is_dir() or self._kept.is_dir()):
            last = None
        elif last and not site.build.is_dir():
            last = replace(last, ready=False)
        # Only what was there to be trusted can have been overwritten.
        overwritten = [
            f"{top}/{path}"
            for top, folder in (self._copies | {"prefix": self._prefix}).items()
            if last and recipe.engine
            for path in folder.altered()[0]
        ]
        return judge(last, now, site, recipe.engine, overwritten)

    def _set_up(self, verdict: Verdict) -> None:
        site, order = self._site, self._order
        if verdict.way is Way.CLEAN:
            for path in (self._memory_file, self._kept, site.build):
                remove(path)
            for copy in self._copies.values():
                copy.discard()
        elif verdict.way is Way.CONTINUE:
            remove(self._kept)
        elif (last := Memory.load(self._memory_file)) and last.ready and site.build.is_dir():
            remove(self._kept)
            site.build.rename(self._kept)
        verdict.memory.save(self._memory_file)
        if verdict.way is Way.RECONFIGURE:
            remove(site.build)
        _wait_for_a_later_time(self._memory_file)

        self._context.progress("copying the source")
        for top, copy in self._copies.items():
            files = {
                place.removeprefix(f"{top}/"): entry
                for place, entry in order.files.items()
                if place.startswith(f"{top}/")
            }

            def supply(places: Mapping[str, str], top: str = top) -> None:
                order.supply({f"{top}/{path}": place for path, place in places.items()})

            copy.sync(files, supply, keep_added=verdict.way is Way.CONTINUE)
        order.stage_prefix()
        self._prefix = SyncedDir(site.prefix)
        site.prepare()
        provide_programs(site, order.request.compilers)

    def _watched(self, recipe: Recipe) -> Iterable[str]:
        for top, copy in self._copies.items() if recipe.engine else ():
            yield top
            yield from (f"{top}/{p}" for p, entry in copy.manifest.items() if entry.kind == FOLDER)

    def _configure(self, recipe: Recipe, memory: Memory) -> Memory:
        site = self._site
        self._try_provided_compilers()
        with recording(site.root, self._watched(recipe)) as reads:
            self._run("configuring", recipe.configure(site))
        made = [name for name, status in entries(site.build) if not stat.S_ISDIR(status.st_mode)]
        made += (name for copy in self._copies.values() for name in copy.altered()[1])
        return replace(
            memory,
            configure_read=None if reads.places is None else frozenset(reads.places),
            configured=frozenset(made),
            host_uses=recipe.host_uses(site),
        )

    def _try_provided_compilers(self) -> None:
        """They may come from a machine with other libraries, or another CPU."""
        site = self._site
        provider = site.table.build.toolchain.artifact
        for name, path in site.provided_compilers.items():
            language = "c" if name == "cc" else "c++"
            trial = [site.program(name), "-x", language, "-c", os.devnull, "-o", "trial.o"]
            try:
                self._run("trying the compiler", [Command(trial, site.root / "tmp")])
            except StepFailed as error:
                raise StepFailed(
                    f"the compiler {path} of {provider} does not run on this machine",
                    f"check build.toolchain, and the runtime_deps and host_packages of {provider}",
                    error.excerpt,
                    error.log,
                ) from None

    def _salvage(self, memory: Memory, earlier: Memory) -> None:
        def generate(goals: list[str]) -> None:
            starts = range(0, len(goals), _GOALS_AT_ONCE)
            ninja = [self._site.program("ninja"), "--"]
            self._run(
                "generating", [Command(ninja + goals[n : n + _GOALS_AT_ONCE]) for n in starts]
            )

        if self._kept.is_dir():
            suspects = earlier.suspects(self._site.root, memory.configured)
            try:
                count = salvage(
                    self._ninja(self._kept), self._ninja(self._site.build), suspects, generate
                )
                self._commands.say(f"objects kept from the last build: {count}")
            except Unreadable as error:
                self._commands.say(f"no object is kept from the last build: {error}")

    def _run(self, phase: str, commands: Iterable[Command]) -> None:
        site, log = self._site, self._commands.log

        def tick() -> None:
            text, done, total = logs.progress(log, self._commands.offset)
            self._context.progress(text if total else f"{phase}: {text}", done, total)

        for command in commands:
            own = {k: v for k, v in command.variables.items() if k not in site.table.build.env}
            folder, environment = command.folder or site.build, site.environment | own
            environment["PWD"] = str(folder)
            arguments = command.arguments
            # Ninja quotes its paths, and rock reads them back from its records.
            if site.alias and self._engine != "ninja":
                arguments = list(map(site.by_alias, arguments))
                environment = {name: site.by_alias(text) for name, text in environment.items()}
            if program := self._order.bubblewrap:
                start, fifo = Path(environment["PWD"]), self._commands.jobserver_folder
                workspace = self._order.request.workspace
                arguments = confined(program, site, workspace, start, fifo) + arguments
            try:
                status = self._commands.run(arguments, folder, environment, self._deadline, tick)
            except TimedOut:
                message = f"it was still {phase} after its timeout of {site.table.build.timeout}"
                raise StepFailed(message, "raise build.timeout", log=str(log)) from None
            if status:
                raise self._failure(f"{phase} failed with {describe_exit(status)}", status)

    def _failure(self, message: str, status: int) -> StepFailed:
        log, offset = self._commands.log, self._commands.offset
        excerpt = logs.first_error(log, offset)
        if alias := self._site.alias:
            excerpt = excerpt.replace(str(alias), str(self._site.root))
        workspace, sandboxed = self._order.request.workspace, bool(self._order.bubblewrap)
        hint = what_to_declare(excerpt, self._site, workspace, sandboxed)
        if workspace:
            for copy in (f"{self._site.root}/{WORKSPACE}/", f"../{WORKSPACE}/"):
                excerpt = excerpt.replace(copy, f"{workspace}/")
        if status in (-9, 137) or logs.ran_out_of_memory(log, offset):
            message += "; a process was killed, most likely for want of memory"
            return OutOfMemory(message, "set build.memory_per_job", excerpt, str(log))
        return StepFailed(message, hint, excerpt, str(log))

    def _refuse_altered_prefix(self) -> None:
        changed, added = self._prefix.altered()
        if path := next((each for each in changed + added if "__pycache__" not in each), None):
            remove(self._memory_file)
            owner = self._order.prefix.owner(path)
            raise StepFailed(
                f"it wrote to {path} in its prefix" + (f", a file of {owner}" if owner else ""),
                "$ROCK_PREFIX holds the dependencies and is only to be read; use $ROCK_INSTALL",
                log=str(self._commands.log),
            )


def _wait_for_a_later_time(file: Path) -> None:
    """Where mtimes are whole seconds, an input must not get the time of the last outputs."""
    written = os.stat(file).st_mtime_ns
    if not written % 10**9:
        time.sleep(2)
