"""Print the log of an artifact's last build."""

import shutil
import sys

import click

from rock.options.request import Request, name_argument, with_request
from rock.session.running import RunOptions, running
from rock.session.using import the_unit
from rock.ui.output import print_json
from tasks.workspace.paths import LOG
from topology.errors import RockError
from topology.wording import few


@click.command()
@name_argument
@with_request(planning=False)
def command(request: Request, name: str) -> None:
    with running(request, RunOptions(), [name], lock=False) as run:
        unit, _ = the_unit(run.session.selection)
        log = run.session.workspace.folder(unit) / LOG
    if not log.is_file():
        hint = "it has not been built, or its result came from a cache"
        if others := sorted(each.parent.name for each in log.parents[1].glob(f"*/{LOG}")):
            hint = f"there are logs of {few(others)}; choose with --variant, --target or --profile"
        raise RockError(f"{unit} has no log here", hint)
    if request.json:
        print_json({"log": str(log), "text": log.read_bytes().decode(errors="replace")})
    else:
        with log.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
