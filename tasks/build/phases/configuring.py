"""Runs the recipe's commands that come before compiling, and records them as one command."""

import os
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from tasks.build.inplace import configure
from tasks.build.inplace.files import CONFIGURED, UnitFiles
from tasks.build.inplace.log import CONFIGURE, Command, CommandLog
from tasks.build.inplace.recorder import Scene
from tasks.build.phases.state import RUNNING, UnitBuild, empty_scratch_folders
from tasks.recipes.base import Command as RecipeCommand
from tasks.recipes.base import shell
from tasks.steps.step import StepFailed


def run_configure(build: UnitBuild, scene: Scene) -> None:
    env, recipe, log = build.env, build.recipe, scene.log
    summary, root = log.summary, scene.files.root
    summary.settings = summary.compile_info = None
    log.save_summary()
    configure.set_outputs_aside(scene.files)
    empty_scratch_folders(env)
    build.sources.sync()
    env.source.mkdir(parents=True, exist_ok=True)
    _wait_for_a_later_time(build.root / RUNNING)
    empty = UnitFiles(root, scene.files.given, CommandLog(build.root / CONFIGURED), build.sources)
    command, alone = Command(CONFIGURE), replace(scene, files=empty)
    build.configuring = command

    def run(phase: str, commands: Collection[RecipeCommand]) -> None:
        for each in commands:
            recorder = configure.ConfigureRecorder(
                alone, command, recipe.scripts_end_at if phase == "configuring" else None
            )
            try:
                build.runner.run(phase, [each], recorder)
                scripts = (p for p in recorder.read if recipe.is_script(os.path.basename(p)))
                texts = (_text_of(build.root / path) for path in scripts)
                recorder.add_facts(any(map(recipe.asks_sizes, texts)), recipe.configure_inputs(env))
            finally:
                recorder.finish()

    build.runner.try_provided_compilers(run)
    _change_source(build, run)
    warnings = _regenerate(build, run, partial(empty.undo, command))
    for path in recipe.prepare(env):
        empty.adopt(command, os.path.relpath(path, build.root))
    run("configuring", recipe.configure(env))
    scene.opaque, scene.wrote_prefix = alone.opaque, alone.wrote_prefix
    summary.warnings = (*warnings, *recipe.configure_warnings(env, build.runner.last_output()))
    summary.host_uses = recipe.host_uses(env)
    old = log.commands.get(CONFIGURE)
    configure.keep_configuration(root, command, old, summary.configured_ns)
    summary.configured_ns = summary.configured_ns or _wait_for_a_later_time(build.root / RUNNING)
    log.commands[CONFIGURE] = command
    log.save(command)
    scene.files = UnitFiles(root, scene.files.given, log, build.sources)
    configure.put_outputs_back(scene.files)
    summary.settings, summary.untracked = build.settings(), summary.untracked or scene.opaque
    log.save_summary()


def _change_source(build: UnitBuild, run: Callable[[str, list[RecipeCommand]], None]) -> None:
    lines = shell(build.env.table.build.pre_configure)
    run("preparing the source", [each._replace(folder=build.env.source) for each in lines])


def _regenerate(
    build: UnitBuild, run: Callable[[str, list[RecipeCommand]], None], undo: Callable[[], object]
) -> tuple[str, ...]:
    """Generate the build files again, where the recipe asks for that. Gives warnings."""
    if not (plan := build.recipe.regeneration(build.env)):
        return ()
    try:
        run("regenerating the build files", [plan.command])
    except StepFailed:
        if not plan.warning_if_failed:
            raise
        undo()
        build.sources.sync()
        _change_source(build, run)
        return (plan.warning_if_failed,)
    return (plan.warning,) if plan.warning else ()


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
