"""Runs doit inside rock: gives it the steps as tasks, and turns its reports into events."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from doit import Globals
from doit.cmd_base import TaskLoader2
from doit.doit_cmd import DoitMain
from doit.reporter import ZeroReporter
from doit.task import Task

from tasks.engine.doit_backend import RecordBackend
from tasks.engine.runner import StepRunner
from tasks.steps.events import Planned, StepId
from tasks.steps.step import Step

# A step has a thread while it waits for a job, so these bound how many the jobserver can rank.
_WAITING_THREADS = 64
_MOST_QUEUEING = 256
_DOIT_COULD_NOT_RUN = 3


def _reporter_class(runner: StepRunner, steps: Mapping[str, StepId]) -> type:
    """doit takes a reporter as a class, and creates it with no argument of rock's."""

    class EventReporter(ZeroReporter):  # type: ignore[misc]
        def _ended(self, task: Task, _failure: object = None) -> None:
            runner.report(steps[task.name])

        add_success = skip_uptodate = add_failure = _ended

    return EventReporter


def run_steps(runner: StepRunner, jobs: int, threads: int) -> None:
    """Give every step an outcome in `runner.outcomes`, even if the run is interrupted."""
    runner.emit(Planned(runner.needs, runner.estimates, jobs))
    for step in runner.outcomes:
        runner.report(step)
    backends = {"rock": f"{RecordBackend.__module__}:{RecordBackend.__name__}"}
    loader = StepLoader(runner, threads)
    doit = DoitMain(loader, config_filenames=(), extra_config={"BACKEND": backends})
    first_pass = interrupted = True
    try:
        while runner.steps and (first_pass or runner.must_restart):
            runner.start()
            if doit.run(["run"]) == _DOIT_COULD_NOT_RUN:
                raise RuntimeError("doit could not run the steps")
            if runner.crash:
                raise runner.crash
            first_pass = False
        interrupted = False
    finally:
        runner.stop()
        runner.outcomes |= runner.skipped(interrupted)
        for step in runner.needs:
            runner.report(step)


class StepLoader(TaskLoader2):  # type: ignore[misc]
    def __init__(self, runner: StepRunner, threads: int) -> None:
        super().__init__()
        self._runner = runner
        self._threads = threads

    def load_doit_config(self) -> dict[str, Any]:
        self._names = task_names(self._runner.steps)
        steps = {name: step for step, name in self._names.items()}
        return doit_config(self._runner.steps, self._threads) | {
            "dep_file": "",
            "reporter": _reporter_class(self._runner, steps),
            # The runner decides what may still start after a failure.
            "continue": True,
        }

    def load_tasks(self, cmd: object, pos_args: list[str]) -> list[Task]:
        runner = self._runner
        # doit starts tasks in this order, which is also topological.
        steps = sorted(runner.steps, key=lambda step: -runner.priorities[step.id])
        attach_records(steps, self._names, may_withdraw=False)
        return [
            step_task(step, self._names, runner.execute, UpToDate(step, runner.is_up_to_date))
            for step in steps
        ]


class UpToDate:
    """A task's `uptodate`. `doit info` prints it as the reason why the task would run."""

    def __init__(self, step: Step, check: Callable[[Step], bool]) -> None:
        self._step = step
        self._check = check

    def __call__(self) -> bool:
        return self._check(self._step)

    def __repr__(self) -> str:
        return self._step.dry_run().reason if self._step.dry_run else "it always runs"


def doit_config(steps: Sequence[Step], threads: int) -> dict[str, Any]:
    """doit wakes every idle thread after each task, so it gets no more than can be busy."""
    queueing = min(sum(step.queues for step in steps), _MOST_QUEUEING)
    count = min(_width(steps), threads + queueing + _WAITING_THREADS)
    return {"backend": "rock", "par_type": "thread", "num_process": max(1, count)}


def step_task(
    step: Step,
    names: Mapping[StepId, str],
    action: Callable[[Step], object],
    up_to_date: UpToDate,
    **options: Any,
) -> Task:
    return Task(
        names[step.id],
        [partial(action, step)],
        task_dep=[names[each] for each in step.needs],
        uptodate=[up_to_date],
        # Capturing replaces `sys.stdout`, which threads share.
        io={"capture": False},
        **options,
    )


def attach_records(steps: Sequence[Step], names: Mapping[StepId, str], may_withdraw: bool) -> None:
    if isinstance(backend := Globals.dep_manager.backend, RecordBackend):
        backend.attach({names[step.id]: step.record for step in steps}, may_withdraw)


def task_names(steps: Sequence[Step]) -> dict[StepId, str]:
    """Such as `build:hwloc@gfx942`. doit refuses `=` in a name, and takes `*` for a wildcard."""
    escapes = {ord(each): f"%{ord(each):02X}" for each in "%=*"}
    return {
        step.id: ":".join(filter(None, [kind, str(unit), part])).translate(escapes)
        for step in steps
        for unit, kind, part in [step.id]
    }


def _width(steps: Sequence[Step]) -> int:
    """A bound on how many steps can run at once: the number of chains that cover them."""
    chain_ends: set[StepId] = set()
    for step in steps:
        if continued := next((each for each in step.needs if each in chain_ends), None):
            chain_ends.remove(continued)
        chain_ends.add(step.id)
    return len(chain_ends)
