"""Build artifacts, and what they need."""

import click

from rock.options.request import Request, with_request
from rock.options.scope import Scope, with_scope
from rock.session.repeat import build_what_changed
from rock.session.running import RunOptions, cluster_option, running, with_run_options


@click.command()
@with_scope
@click.option("-n", "--dry-run", is_flag=True, help="Say what would be done, and why.")
@click.option("--verify", is_flag=True, help="Also make a clean build, and list what differs.")
@cluster_option
@with_run_options
@with_request(planning=False)
def command(
    request: Request, options: RunOptions, scope: Scope, dry_run: bool, verify: bool
) -> int:
    if verify and (dry_run or options.given or options.push or options.cluster):
        raise click.UsageError("--verify goes with none of --dry-run, --from, --push and --cluster")
    with running(request, options, scope.names(request), lock=not dry_run) as run:
        session = run.session
        run.terminal.introduce(session.selection)
        if options.repeatable and not (dry_run or verify or scope.affected):
            build_what_changed(run, options.verbose)
            return run.report()
        session.check(warn_of_host=dry_run)
        if dry_run:
            session.dry_run(session.build_steps())
        elif verify:
            run.perform([*session.build_steps(), *session.verify_steps()])
        else:
            run.perform(session.build_steps())
        return run.report()
