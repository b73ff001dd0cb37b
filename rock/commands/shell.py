"""Enter a shell in an artifact's runtime closure, or in its build directory.

For example: rock shell hwloc --build -- make check
"""

import os
import sys

import click

from rock.options.request import Request, name_argument, with_request
from rock.session.keep_current import prepare_for_debugger
from rock.session.running import RunOptions, running, with_run_options
from rock.session.using import become, mark_in_use, run_in_prefix, the_unit
from rock.ui.output import remark
from tasks.build.completed import Completed
from tasks.build.goals import GOAL
from tasks.engine.checks import check
from tasks.ide.debuggers import debugger_command
from tasks.recipes.build_env import BuildEnv
from tasks.steps.events import StepId
from tasks.steps.step import StepFailed


@click.command()
@name_argument
@click.argument("arguments", metavar="[-- COMMAND...]", nargs=-1)
@click.option(
    "--build",
    is_flag=True,
    help="Enter the build directory, configured for the current source, with its environment.",
)
@with_run_options
@with_request(planning=False)
def command(
    request: Request, options: RunOptions, name: str, arguments: tuple[str, ...], build: bool
) -> None:
    program = arguments or (os.environ.get("SHELL") or "/bin/sh",)
    if not build:
        run_in_prefix(request, options, name, program)
    if options.given:
        raise click.UsageError("--from builds nothing, so it cannot go with --build")
    debugger = debugger_command(program, request.file.parent)
    env = _current_build(request, options, name, views=bool(debugger))
    if not arguments:
        remark("$ROCK_SOURCE is a copy. Edit the original, and enter again to bring the edit here.")
    os.chdir(env.working_dir)
    become(debugger or program, env.environment | {"TERM": os.environ.get("TERM", "dumb")})


def _current_build(request: Request, options: RunOptions, name: str, *, views: bool) -> BuildEnv:
    with running(request, options, [name], stream=sys.stderr) as run:
        session, (unit, _) = run.session, the_unit(run.session.selection)
        check(session)
        run.perform(session.goals.steps([unit], session.build_steps()))
        outcome = session.outcomes[StepId(unit, GOAL)]
        # A failed configuration has a log and the current source, and is worth looking into.
        if session.failed and not outcome.log:
            raise StepFailed(f"the build directory of {unit} cannot be brought up to date")
        if views:
            prepare_for_debugger(session)
        env = session.requests.build_env(unit)
        Completed.forget(env.root)
        mark_in_use(env.root)
        return env
