"""The commands for `--goal`."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from tasks.build.diagnostics import original_folder
from tasks.build.incremental.ninja import NinjaDirectory
from tasks.recipes.base import Command, Recipe
from tasks.recipes.build_env import BuildEnv
from tasks.sources.scan import SOURCE, WORKSPACE
from tasks.steps.step import StepFailed
from tasks.workspace.paths import view_path


def goal_commands(
    goals: Sequence[str], env: BuildEnv, recipe: Recipe, ninja: NinjaDirectory, workspace: Path
) -> list[Command]:
    """The recipe's commands for some targets. An absolute path means the objects of that source."""
    if not goals:
        return []
    targets: list[str] = []
    for goal in goals:
        is_file = os.path.isabs(goal) and recipe.uses_ninja
        targets += _objects_of(goal, env, ninja, workspace) if is_file else [goal]
    commands = recipe.compile(_with_goals(env, targets))
    if commands == recipe.compile(_with_goals(env, [])):
        raise StepFailed("its recipe has no inner targets", "build it without --goal")
    if file := next(filter(os.path.isabs, targets), None):
        raise StepFailed(
            f"only CMake and Meson say which object {file} gives", "name a target of its Makefile"
        )
    return commands


def _objects_of(file: str, env: BuildEnv, ninja: NinjaDirectory, workspace: Path) -> list[str]:
    view = workspace / view_path(env.unit.name)
    copies = {
        str(
            env.root
            / top
            / os.path.relpath(file, original_folder(env, workspace, top) or view / top)
        )
        for top in (WORKSPACE, SOURCE, "build")
    }
    if not (objects := ninja.objects_of(copies)):
        raise StepFailed(
            f"it compiles no object from {file}",
            "name a target, or a source that its build files list",
        )
    return objects


def _with_goals(env: BuildEnv, goals: Sequence[str]) -> BuildEnv:
    table = replace(env.table, build=replace(env.table.build, goals=tuple(goals)))
    return dataclasses.replace(env, table=table)
