"""Turns doit's reports into rock's events."""

from collections.abc import Mapping

from doit.reporter import ZeroReporter
from doit.task import Task

from tasks.engine.runner import StepRunner
from tasks.steps.events import Finished, Outcome, StepId


class FinishedEvents:
    """Emits each outcome once, however many passes the run takes."""

    def __init__(self, runner: StepRunner) -> None:
        self._runner = runner
        self._emitted: dict[StepId, Outcome] = {}

    def emit(self, step: StepId) -> None:
        outcome = self._runner.outcomes.get(step)
        if outcome and outcome is not self._emitted.get(step):
            self._emitted[step] = outcome
            self._runner.emit(Finished(step, outcome))


def reporter_class(events: FinishedEvents, steps: Mapping[str, StepId]) -> type:
    """doit takes a reporter as a class, and creates it with no argument of rock's."""

    class EventReporter(ZeroReporter):  # type: ignore[misc]
        def add_success(self, task: Task) -> None:
            events.emit(steps[task.name])

        def skip_uptodate(self, task: Task) -> None:
            events.emit(steps[task.name])

        def add_failure(self, task: Task, _failure: object) -> None:
            events.emit(steps[task.name])

    return EventReporter
