"""The inner targets that `--goal` means."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from tasks.build.diagnostics import original_folder
from tasks.build.inplace.ninja import NinjaDirectory
from tasks.recipes.base import Recipe
from tasks.recipes.build_env import BuildEnv
from tasks.sources.scan import SOURCE, WORKSPACE
from tasks.steps.step import StepFailed
from tasks.workspace.paths import view_path
from topology.names import near


def goal_targets(
    goals: Sequence[str],
    env: BuildEnv,
    recipe: Recipe,
    ninja: NinjaDirectory | None,
    workspace: Path,
) -> list[str]:
    """The path of a source means its objects. It is absolute, or from the project or workspace."""
    targets: list[str] = []
    for goal in goals:
        copies = _copies_of(goal, env, workspace) if ninja and goal not in ninja.rules else None
        targets += _objects_of(goal, copies, ninja) if ninja and copies else [goal]
    if goals and recipe.compile(with_goals(env, targets)) == recipe.compile(with_goals(env, [])):
        raise StepFailed("its recipe has no inner targets", "build it without --goal")
    if file := next(filter(os.path.isabs, targets), None):
        raise StepFailed(
            f"only CMake and Meson say which object {file} gives", "name a target of its Makefile"
        )
    for target in targets if ninja else ():
        if ninja and target not in ninja.rules and not target.endswith("^"):
            meant = near(target, ninja.rules.keys())
            hint = "name a target, or a source by its path from the project or the workspace"
            hint = f"did you mean {meant[0]}?" if meant else hint
            raise StepFailed(f'it has no target "{target}"', hint)
    return targets


def _copies_of(goal: str, env: BuildEnv, workspace: Path) -> set[str]:
    """Where the build may have the file that a goal names. Empty if it names none."""
    if not os.path.isabs(goal):
        for folder in (env.project, env.source):
            if (folder / goal).is_file():
                return {os.path.normpath(folder / goal)}
        if not (workspace / goal).is_file():
            return set()
    file, view = workspace / goal, workspace / view_path(env.unit.name)
    return {
        str(
            env.root
            / top
            / os.path.relpath(file, original_folder(env, workspace, top) or view / top)
        )
        for top in (WORKSPACE, SOURCE, "build")
    }


def _objects_of(file: str, copies: set[str], ninja: NinjaDirectory) -> list[str]:
    if not (objects := ninja.objects_of(copies)):
        raise StepFailed(
            f"it compiles no object from {file}",
            "name a target, or a source that its build files list",
        )
    return objects


def with_goals(env: BuildEnv, goals: Sequence[str]) -> BuildEnv:
    build = structs.replace(env.table.build, goals=tuple(goals))
    return replace(env, table=structs.replace(env.table, build=build))
