"""Print the path of an artifact with its runtime closure, building what is missing.

Later builds keep that folder current.
"""

import click

from rock.options.request import Request, name_argument, with_request
from rock.session.running import RunOptions, with_run_options
from rock.session.using import built_prefix
from rock.ui.output import print_json


@click.command()
@name_argument
@with_run_options
@with_request(planning=False)
def command(request: Request, options: RunOptions, name: str) -> None:
    prefix = built_prefix(request, options, name, track=True)
    if request.json:
        print_json({"prefix": str(prefix)})
    else:
        print(prefix)
