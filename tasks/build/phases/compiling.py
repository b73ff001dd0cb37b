"""Runs Ninja or make in the kept build directory, or any other recipe's commands once."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from tasks.build.goal_commands import goal_targets, with_goals
from tasks.build.inplace.log import COMPILE, INSTALL, NINJA, Command, child_name
from tasks.build.inplace.ninja import Unreadable
from tasks.build.inplace.recorder import Scene
from tasks.build.inplace.rounds import Rounds
from tasks.build.phases.state import UnitBuild
from tasks.keys.key import Kind
from tasks.recipes.wrappers import cannot_see_stamp
from tasks.steps.step import StepFailed


def compiler_cache_for(build: UnitBuild) -> AbstractContextManager[Mapping[str, str]]:
    job, name = build.job, build.env.table.build.toolchain.launcher
    if not name or job.bubblewrap:  # The sandbox cannot reach the cache's server.
        return nullcontext({})
    from tasks.build.compiler_cache.session import compiler_cache

    return compiler_cache(job.env, name, job.request.compilers, job.store, build.context)


def run_compile(build: UnitBuild, scene: Scene) -> Rounds | None:
    env, recipe, goals = build.env, build.recipe, build.request.goals
    targets = goal_targets(goals or (), env, recipe, build.ninja, build.request.workspace)
    commands = recipe.compile(with_goals(env, targets) if goals else env)
    if not build.is_reusable:
        build.run_as(scene, COMPILE, "compiling", [] if goals == () else commands)
        return None
    explains, only = bool(scene.log.compiling()), None if goals is None else targets
    rounds = Rounds(scene, build.ninja, env.table.build.goals, only, build.request.clean)
    try:
        stamp = build.request.key.parts.get(Kind.STAMP.part(), "")
        rounds.withdraw_stale(_reconcile(build, scene), _saw_another_stamp(build, scene, stamp))
        scene.log.summary.stamp = stamp
        scene.log.save_summary()
        if goals is None or (goals and build.ninja):
            rounds.compile(partial(build.runner.run, "compiling", commands))
        elif goals:  # Which of make's commands a whole build would run is not known.
            build.run_as(scene, INSTALL, "compiling", commands)
    except Unreadable as error:
        raise StepFailed("Ninja cannot load its build files", excerpt=str(error)) from None
    finally:
        for command, reason in rounds.ran if explains else ():
            build.commands.say(f"ran {command.label or 'a command that failed'}: {reason}")
    return rounds


def _saw_another_stamp(build: UnitBuild, scene: Scene, stamp: str) -> dict[Command, str]:
    """No footprint shows whether a command read a variable, so only compiles are spared."""
    commands = scene.log.compiling()
    if not (build.ninja and commands) or stamp == scene.log.summary.stamp:
        return {}
    lines = (each["command"] for each in build.ninja.database)
    spared = {child_name(NINJA, each) for each in lines if cannot_see_stamp(build.env, each)}
    spared |= {COMPILE, NINJA}
    return {each: "the version stamp changed" for each in commands if each.name not in spared}


def _reconcile(build: UnitBuild, scene: Scene) -> dict[Command, str]:
    """The commands whose outputs are not intact, once all that the install wrote is gone."""
    files, log = scene.files, scene.log
    altered = files.reconcile()
    build.env.source.mkdir(parents=True, exist_ok=True)
    if install := log.commands.get(INSTALL):
        why = "installing changed its output"
        altered |= dict.fromkeys(files.undo(install)[1:], why)
        if log.summary.finished and log.summary.goals is None:
            build.last_install = [log.facts[number] for number in install.facts]
        log.drop([install])
    return {each: why for each, why in altered.items() if each.name in log.commands}
