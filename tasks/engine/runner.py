"""Runs steps with doit. This is the only module that knows doit.

doit orders the tasks and runs them on threads. It keeps no state for rock: it saves its database
only when a run ends and checks `uptodate` on its scheduling thread, so each action compares its
own key with its own durable record.
"""

import heapq
import itertools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from doit.control import TaskControl
from doit.dependency import DependencyStatus
from doit.runner import MThreadRunner
from doit.task import Task
from msgspec.structs import replace

from tasks.steps.events import Emit, Finished, Note, Outcome, Planned, StepId
from tasks.steps.priority import priorities
from tasks.steps.step import Context, Control, Replan, Step, StepFailed, Stopped
from topology.errors import RockError

# Beyond one for each job, so that hashing, fetching and cache hits need not wait for compilers.
_SPARE_THREADS = 4
_MOST_QUEUEING = 256


def run(
    steps: Sequence[Step],
    *,
    jobs: int,
    keep_going: bool,
    estimates: Mapping[StepId, float],
    emit: Emit,
    outcomes: dict[StepId, Outcome],
    spare_threads: int = 0,
) -> None:
    """Run steps, which come dependencies first. `outcomes` is filled even if interrupted."""
    needs = {step.id: step.needs for step in steps}
    emit(Planned(needs, {each: estimates[each] for each in needs if each in estimates}, jobs))
    attempt = _Run(steps, priorities(needs, estimates), keep_going, emit, outcomes)
    spare_threads += min(sum(step.queues for step in steps), _MOST_QUEUEING)
    try:
        while attempt.once(min(jobs + spare_threads, len(steps)) + _SPARE_THREADS):
            pass
    finally:
        attempt.account_for_the_rest()


class _Run:
    def __init__(
        self,
        steps: Sequence[Step],
        priority: Mapping[StepId, float],
        keep_going: bool,
        emit: Emit,
        outcomes: dict[StepId, Outcome],
    ) -> None:
        self._steps = steps
        self._priority = priority
        self._keep_going = keep_going
        self._emit = emit
        self._outcomes = outcomes
        self._control = Control.new()
        self._origin = time.monotonic()
        self._idle = threading.Condition()
        self._active = 0
        self._again = False
        self._crash: Exception | None = None

    def once(self, threads: int) -> bool:
        """Go through all the steps. True if they must be gone through again."""
        self._again = False
        self._control.draining.clear()
        order = sorted(self._steps, key=lambda step: -self._priority[step.id])
        names = {step.id: str(index) for index, step in enumerate(order)}
        tasks = [
            Task(
                names[step.id],
                [(self._perform, [step])],
                task_dep=[names[each] for each in step.needs],
                io={"capture": False},
            )
            for step in order
        ]
        control = TaskControl(tasks)
        control.process(None)
        dispatcher = control.task_dispatcher()
        dispatcher.ready = _ByPriority()
        runner = MThreadRunner(_Nothing(), _Nothing(), continue_=True, num_process=threads)
        try:
            runner.run_all(dispatcher)
        except BaseException:
            self._control.draining.set()
            self._control.interrupted.set()
            self._wait_until_idle()
            raise
        if self._crash:
            raise self._crash
        return self._again

    def _wait_until_idle(self) -> None:
        while True:
            try:
                with self._idle:
                    self._idle.wait_for(lambda: not self._active)
                return
            except KeyboardInterrupt:
                continue  # Leaving now would leave compilers running.

    def _perform(self, step: Step) -> bool:
        earlier = self._outcomes.get(step.id)
        with self._idle:
            if self._control.draining.is_set() or (earlier and earlier.status == "failed"):
                return False
            self._active += 1
        try:
            context = Context(step.id, self._emit, self._control, self._priority[step.id])
            asked = time.monotonic()
            if (outcome := self._outcome(step, context)) is None:
                return False
            began = context.began or asked
            seconds = round(time.monotonic() - began, 3)
            outcome = replace(outcome, start=round(began - self._origin, 3), seconds=seconds)
            outcome = replace(outcome, details=outcome.details | context.details)
            if (
                earlier is None
                or outcome.key != earlier.key
                or outcome.status in ("built", "failed")
            ):
                self._finish(step.id, outcome)
            if outcome.status == "failed" and not self._keep_going and step.id.kind != "test":
                self._control.draining.set()
            return outcome.status != "failed"
        except Exception as error:
            self._crash = error
            self._control.draining.set()
            return False
        finally:
            with self._idle:
                self._active -= 1
                self._idle.notify_all()

    def _outcome(self, step: Step, context: Context) -> Outcome | None:
        try:
            return step.action(context)
        except Stopped:
            return None
        except Replan as lost:
            self._emit(Note(str(lost), warning=True))
            self._again = True
            self._control.draining.set()
            return None
        except StepFailed as error:
            return Outcome(
                status="failed",
                reason=error.message,
                hint=error.hint,
                excerpt=error.excerpt,
                log=error.log,
            )
        except RockError as error:
            return Outcome(status="failed", reason=error.message, hint=error.hint)
        except OSError as error:
            return Outcome(status="failed", reason=str(error))

    def _finish(self, step: StepId, outcome: Outcome) -> None:
        self._outcomes[step] = outcome
        self._emit(Finished(step, outcome))

    def account_for_the_rest(self) -> None:
        blamed = {step: step for step, each in self._outcomes.items() if each.status == "failed"}
        first = next(iter(blamed), None)
        for step in self._steps:
            if step.id in self._outcomes:
                continue
            if cause := next((blamed[each] for each in step.needs if each in blamed), None):
                blamed[step.id] = cause
                reason = f"it needs {cause.unit}, whose {cause.kind} failed"
            elif first and not self._control.interrupted.is_set():
                reason = f"the run stopped when {first} failed; -k would go on"
            else:
                reason = "the run was interrupted"
            self._finish(step.id, Outcome(status="skipped", reason=reason))


class _ByPriority:
    """Stands in for the dispatcher's queue. A task's name is its rank."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Any]] = []
        self._arrivals = itertools.count()

    def append(self, node: Any) -> None:
        heapq.heappush(self._heap, (int(node.task.name), next(self._arrivals), node))

    def popleft(self) -> Any:
        return heapq.heappop(self._heap)[-1]

    def __len__(self) -> int:
        return len(self._heap)


class _Nothing:
    """doit's database and reporter: every task is to run, and rock does its own reporting."""

    def get_status(self, *_: object) -> Any:
        status = DependencyStatus(get_log=False)
        status.status = "run"
        return status

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *_: None
