"""Enter a shell in an artifact's runtime closure, or in its build directory."""

import os
import sys

import click

from rock.options.request import Request, name_argument, with_request
from rock.session.running import RunOptions, running, with_run_options
from rock.session.using import become, built_prefix, environment_in, mark_in_use, the_unit
from rock.ui.output import remark
from tasks.build.build_dir import distrust
from tasks.recipes.build_env import BuildEnv
from topology.errors import RockError


@click.command()
@name_argument
@click.option("--build", is_flag=True, help="Enter the last build, with its environment.")
@with_run_options
@with_request(planning=False)
def command(request: Request, options: RunOptions, name: str, build: bool) -> None:
    shell = os.environ.get("SHELL") or "/bin/sh"
    if not build:
        become([shell], environment_in(built_prefix(request, options, name)))
    with running(request, options, [name], stream=sys.stderr) as run:
        session, (unit, _) = run.session, the_unit(run.session.selection)
        inputs, table = session.scanner.inputs(unit), session.selection.table(unit)
        site = BuildEnv(
            session.workspace.folder(unit), table, unit.target, inputs.tools, inputs.passed
        )
        if not site.build.is_dir():
            raise RockError(f"{unit} has no build directory here", "it has not been compiled here")
        distrust(site.root)
        mark_in_use(site.root)
    remark(f"In the build of {unit}. $ROCK_SOURCE is a copy: make lasting edits in the original.")
    os.chdir(site.working_dir)
    become([shell], site.environment | {"TERM": os.environ.get("TERM", "dumb")})
