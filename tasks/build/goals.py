"""Brings a unit's build directory up to its current source, and compiles only some of it.

This takes the same way as a build, and stops before the install. It records no result.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from tasks.build.execute import LocalExecutor
from tasks.build.pipeline import explain, replanning_on_loss, until_sources_settle
from tasks.build.request import BuildRequest, RequestFactory
from tasks.steps.events import Outcome, StepId
from tasks.steps.step import Context, Step
from topology.graph.units import Unit, walk
from topology.wording import few

GOAL = "goal"
"""The kind of the step."""


@dataclass(frozen=True)
class GoalBuilder:
    requests: RequestFactory
    executor: LocalExecutor
    goals: tuple[str, ...]
    """Targets of the inner build, or source files. With none, it only configures."""

    def steps(self, units: Sequence[Unit], build_steps: Sequence[Step]) -> list[Step]:
        """A step for each unit, after the steps that its build would wait for."""
        needs = {step.id: step.needs for step in build_steps}
        own = [
            Step(StepId(unit, GOAL), needs[StepId(unit, "build")], partial(self.build, unit))
            for unit in units
        ]
        needed = set(walk([need for step in own for need in step.needs], needs.__getitem__))
        return [step for step in build_steps if step.id in needed] + own

    def build(self, unit: Unit, context: Context) -> Outcome:
        return until_sources_settle(
            self.requests.scanner, unit, lambda: self._build_once(unit, context)
        )

    def _build_once(self, unit: Unit, context: Context) -> Outcome:
        request = self._request(unit, context)
        with replanning_on_loss(request, self.requests.installed):
            job = self.executor.prepare(request)
            if not self.goals and self.executor.is_current(job):
                job.stage_prefix()
                return Outcome(status="up-to-date", reason="its build directory is current")
            stats = self.executor.compile(job, context).stats
        return Outcome(
            status="built",
            reason=request.reason + (f"; {stats.summary}" if stats.summary else ""),
            mode="clean" if stats.is_from_nothing else "incremental",
            details=explain(stats),
            compiler_warnings=stats.compiler_warnings,
        )

    def _request(self, unit: Unit, context: Context) -> BuildRequest:
        key = self.requests.scanner.key(unit, self.requests.installed.results)
        reason = f"only {few(self.goals)}" if self.goals else "only its configuration"
        return replace(self.requests.request(unit, key, reason, context), goals=self.goals)
