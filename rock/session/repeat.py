"""Runs `rock build` so that the same command line has less to do next time."""

import io

from rock.session.running import CommandRun, command_line
from rock.ui.output import json_text
from rock.ui.steps import steps_as_json
from rock.ui.terminal import Terminal
from tasks.engine.last_build import LastBuild, up_to_date
from tasks.steps.events import Finished
from tasks.workspace.history import idle_record


def build_what_changed(run: CommandRun, verbose: bool) -> int:
    """Gives the exit code."""
    session = run.session
    last = LastBuild(session, run.invocation.arguments, run.invocation.folder)
    run.begin(skipped=last.skip_unreached())
    run.perform([last.with_known_outcome(step) for step in session.build_steps()])
    code = run.report()
    if not session.failed and session.workspace.stat_cache.complete:
        profile = session.selection.choices.profile_name
        record = idle_record(session.workspace.paths, command_line(), profile)
        last.save((*_next_output(run, verbose), *record))
    return code


def _next_output(run: CommandRun, verbose: bool) -> tuple[str, str]:
    """What the same command prints on stdout and stderr if nothing changes."""
    session, text = run.session, io.StringIO()
    outcomes = {step: up_to_date(step, done) for step, done in session.outcomes.items()}
    terminal = Terminal(text, verbose)
    terminal.introduce(session.selection)
    for step, outcome in outcomes.items():
        terminal(Finished(step, outcome))
    terminal.conclude(outcomes, None)
    warnings = "".join(f"{each}\n" for each in session.topology.warnings)
    if run.request.json:
        return json_text(steps_as_json(outcomes, session.selection)), warnings + text.getvalue()
    return text.getvalue(), warnings
