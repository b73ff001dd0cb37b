"""Leaves what the same `rock build` should print next time, if nothing has changed by then."""

import io

from rock.session.running import Run, as_json
from rock.ui.output import json_text
from rock.ui.terminal import Terminal
from tasks.build.lookup import UNCHANGED
from tasks.build.records import RECORD
from tasks.engine.plan import NO_FETCH
from tasks.statcache import noop
from tasks.statcache.stat_set import StatSet
from tasks.steps.events import Finished, Outcome


def remember_answer(run: Run, verbose: bool) -> None:
    session, workspace = run.session, run.session.workspace
    if session.failed or not workspace.stat_cache.complete:
        return
    outcomes = {
        step: Outcome(status="up-to-date", reason=NO_FETCH)
        if step.kind == "fetch"
        else Outcome(
            status="up-to-date",
            reason=UNCHANGED,
            key=done.key,
            digest=done.digest,
            details={"clean": done.details["clean"]},
        )
        for step, done in session.outcomes.items()
    }
    text = io.StringIO()
    terminal = Terminal(text, verbose)
    terminal.introduce(session.selection)
    for step, outcome in outcomes.items():
        terminal(Finished(step, outcome))
    terminal.conclude(outcomes, None)
    warnings = "".join(f"{each}\n" for each in session.topology.warnings)
    output = (text.getvalue(), warnings)
    if run.request.json:
        output = (json_text(as_json(outcomes, session.selection)), warnings + text.getvalue())

    # rock wrote these itself, under the workspace's lock, so their marks need not have settled.
    own = StatSet(since=None)
    for unit in session.selection.units:
        own.stat(workspace.folder(unit) / RECORD)
        if unit in session.selection.wanted:
            tree = session.installed.tree(unit)
            for path in ("", *tree.marks):
                own.stat(f"{tree.path}/{path}")
    stat_sets = [own.freeze(), *workspace.stat_cache.stat_sets]
    root, variables = str(session.topology.root), workspace.stat_cache.variables
    noop.remember(
        run.invocation.arguments, run.invocation.folder, root, variables, stat_sets, output
    )
