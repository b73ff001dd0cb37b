"""Download pinned sources, so that builds work offline."""

import click

from rock.options.request import Request, only_option, with_request
from rock.session.running import RunOptions, running, with_run_options
from tasks.doctor.preflight import refuse_absent_files


@click.command()
@only_option
@with_run_options
@with_request(planning=False)
def command(request: Request, options: RunOptions, only: tuple[str, ...]) -> int:
    with running(request, options, only or None) as run:
        run.terminal.introduce(run.session.selection)
        refuse_absent_files(run.session.topology.root, run.session.selection)
        run.perform(run.session.fetch_steps())
        return run.report()
