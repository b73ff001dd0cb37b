"""Run the suites, and report which lines of the stack they reach.

It needs a profile with coverage = true, and gcovr.
"""

from pathlib import Path

import click

from rock.options.request import Request, names_option, only_option, with_request
from rock.session.keep_current import views_of
from rock.session.running import RunOptions, running, with_run_options
from rock.ui.steps import Line
from tasks.engine.testing import TestSteps, planned_suites
from tasks.ide.coverage import CoverageReport, instrumented_units
from tasks.test.shards import TestOptions
from tasks.workspace.paths import STATE
from topology.graph.flags import COUNTS


@click.command()
@only_option
@names_option("--suite", "suites", help="Only the suites of these names.")
@with_run_options
@with_request(planning=False)
def command(
    request: Request, options: RunOptions, only: tuple[str, ...], suites: tuple[str, ...]
) -> int:
    if options.given:
        raise click.UsageError("rock coverage reads the sources, so it cannot go with --from")
    with running(request, options, list(only) or None, testing=True) as run:
        session = run.session
        units = instrumented_units(session.selection)
        plans = planned_suites(session, run.roots, None, suites, narrowed=False)
        plans = [plan for plan in plans if plan.suite.kind != "install"]
        # A recorded pass has no counts.
        tests = TestSteps(session, plans, TestOptions(rerun=True))
        run.begin()
        try:
            run.perform(session.build_steps() + tests.steps())
        finally:
            tests.close()
        if not all(unit in session.installed.results for unit in units):
            return run.report()

        views_of(session).update(session.selection.units)
        logs = {each.log for step, each in session.outcomes.items() if step.kind == "test"}
        counts = [Path(log).parent / "scratch" / COUNTS for log in sorted(logs) if log]
        output = session.topology.root / STATE / "coverage"
        results = session.installed.results
        report = CoverageReport(session.workspace, results, session.requests, session.store, output)
        summary = report.write(units, counts)
        files = [
            {"file": each["filename"], "lines": each["line_total"], "covered": each["line_covered"]}
            for each in summary["files"]
        ]
        code = run.report(files=files, report=str(output / "index.html"))
        run.terminal.write([_summary(summary["line_covered"], summary["line_total"], output)])
        return code


def _summary(covered: int, lines: int, output: Path) -> Line:
    share = f"{covered / lines:.1%}" if lines else "none"
    return [(f"{covered} of {lines} lines ran ({share}): ", "bold"), (f"{output}/index.html", "")]
