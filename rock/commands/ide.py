"""Write compile_commands.json for an editor, building what is missing.

It names the workspace's own files, and later builds keep it current.
"""

import sys
from dataclasses import replace

import click

from rock.options.request import Request, only_option, with_request
from rock.session.keep_current import views_of
from rock.session.running import RunOptions, running, with_run_options
from rock.ui.output import counted
from tasks.engine.session import Session
from tasks.ide import links
from tasks.steps.step import Step


@click.command()
@only_option
@click.option(
    "--configure-only",
    is_flag=True,
    help="Do not compile the artifacts that no other needs. Their generated code may be missing.",
)
@with_run_options
@with_request(planning=False)
def command(
    request: Request, options: RunOptions, only: tuple[str, ...], configure_only: bool
) -> int:
    if options.given:
        raise click.UsageError("rock ide reads the sources, so it cannot go with --from")
    # An editor is needed most for an artifact that does not compile.
    with running(request, replace(options, keep_going=True), only or None) as run:
        session = run.session
        links.refuse_foreign_database(session.topology.root)
        run.begin()
        run.perform(_configuring_steps(session) if configure_only else session.build_steps())
        database = links.link_into_workspace(session.topology.root)
        tried = {
            step.unit
            for step, outcome in session.outcomes.items()
            if step.kind != "fetch" and outcome.status != "skipped"
        }
        views = views_of(session)
        views.update((unit for unit in session.selection.units if unit in tried), thorough=True)
        files = views.count_entries()
        code = run.report(database=str(database), files=files)
        print(f"{database}: {counted(files, 'file')}", file=sys.stderr if request.json else None)
        return code


def _configuring_steps(session: Session) -> list[Step]:
    selection, steps = session.selection, session.build_steps()
    needed = {each for unit in selection.units for each in selection.needs(unit)}
    leaves = [
        unit
        for unit in selection.units
        if unit not in needed and session.finder.dry_run(unit).status == "pending"
    ]
    kept = [step for step in steps if step.id.kind != "build" or step.id.unit not in leaves]
    return kept + [step for step in session.goals.steps(leaves, steps) if step.id.kind == "goal"]
