"""Run a command in an artifact's runtime closure, building what is missing.

For example: rock run hwloc -- lstopo-no-graphics --version
"""

import click

from rock.options.request import Request, name_argument, with_request
from rock.session.running import RunOptions, with_run_options
from rock.session.using import run_in_prefix


@click.command()
@name_argument
@click.argument("arguments", metavar="-- COMMAND...", nargs=-1, required=True)
@with_run_options
@with_request(planning=False)
def command(request: Request, options: RunOptions, name: str, arguments: tuple[str, ...]) -> None:
    run_in_prefix(request, options, name, arguments)
