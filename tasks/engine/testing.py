"""Connects the parts of a test run to a session. `tasks/test/pipeline.py` shows a shard's way."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tasks.build.pipeline import BuildPipeline
from tasks.engine.session import Session
from tasks.host import gpus
from tasks.steps.events import Outcome
from tasks.steps.step import Context, Step, StepFailed
from tasks.test.keys import SuiteKeys
from tasks.test.plan import TestSteps
from tasks.test.shards import TestOptions
from topology.graph.units import Unit
from topology.model.suites import Tier
from topology.names import Names
from topology.testing.plan import SuitePlan, expected_to_fail, plan_suites

if TYPE_CHECKING:
    from tasks.test.dispatch import TestDispatcher


def planned_suites(
    session: Session,
    units: tuple[Unit, ...],
    tier: Tier | None,
    suites: tuple[str, ...],
    narrowed: bool,
) -> list[SuitePlan]:
    """`narrowed` says that a change chose the units, which may then lack the named suites."""
    topology, selection = session.topology, session.selection
    tables = [selection.table(unit) for unit in units]
    needs_gpus = any(suite.requires.gpu for table in tables for suite in table.tests.values())
    if cluster := session.settings.cluster:
        plans = plan_suites(topology, selection, tier, cluster.cards(), units, "the cluster")
    else:
        cards = [each.target for each in gpus.of_this_machine()] if needs_gpus else []
        plans = plan_suites(topology, selection, tier, cards, units)
    if not suites:
        return plans
    known = {plan.name for plan in plans}
    if narrowed:
        known |= {"install", *(name for each in topology.artifacts.values() for name in each.tests)}
    chosen = set(map(Names("suite", sorted(known)).resolve, suites))
    return [plan for plan in plans if plan.name in chosen]


def steps_of_suites(
    session: Session, plans: Iterable[SuitePlan], options: TestOptions
) -> TestSteps:
    return TestSteps(
        session.workspace,
        session.store,
        session.installed,
        session.host_files,
        session.manifests.given,
        partial(_dispatcher, session, options),
        plans,
        options,
    )


def _dispatcher(session: Session, options: TestOptions, keys: SuiteKeys) -> "TestDispatcher":
    from tasks.test.dispatch import TestDispatcher

    can_build, workers = not session.manifests.given, None
    if session.workers:
        from tasks.cluster.tests import ClusterTests

        workers = ClusterTests(keys, session.requests, session.workers, can_build)
    return TestDispatcher(keys, session.requests, session.local, can_build, options, workers)


def builds_for_tests(session: Session, tests: TestSteps, narrow: bool) -> list[Step]:
    """With `narrow`, a unit may build only the programs that the filters choose."""
    steps = session.build_steps()
    if narrow and isinstance(session.pipeline, BuildPipeline):
        steps = tests.narrow_builds(steps, session.pipeline, session.local)
    return [_expecting_failure(session, step) for step in steps]


def _expecting_failure(session: Session, step: Step) -> Step:
    """The build of a downstream check that is expected to fail counts as skipped."""
    reason = expected_to_fail(session.topology, session.selection, step.id.unit)

    def action(context: Context) -> Outcome:
        try:
            return step.action(context)
        except StepFailed as error:
            text = f"it failed, as was expected: {reason} ({error.message})"
            return Outcome(status="skipped", reason=text, log=error.log)

    return replace(step, action=action) if reason and step.id.kind == "build" else step
