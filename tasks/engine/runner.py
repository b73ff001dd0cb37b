"""Runs one step at a time for doit, which decides the order, and keeps the outcomes.

doit turns an exception into a traceback and stops no child on Ctrl-C, so both are handled here.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from tasks.fs.os_errors import describe_os_error
from tasks.process.jobserver import Jobserver
from tasks.steps.events import CUT_OFF, INTERRUPTED, Emit, Finished, Note, Outcome, StepId
from tasks.steps.priority import priorities
from tasks.steps.progress import show_downloads_in
from tasks.steps.step import Context, Control, Replan, Step, StepFailed, Stopped
from topology.errors import RockError

_STOPPING_SECONDS = 0.7
"""Long enough for a command that ignores SIGTERM to be killed."""


class StepRunner:
    def __init__(
        self,
        steps: Sequence[Step],
        jobserver: Jobserver,
        estimates: Mapping[StepId, float],
        emit: Emit,
        keep_going: bool = False,
        written_folders: Sequence[Path] = (),
    ) -> None:
        """`steps` are in topological order. `written_folders` are named if a disk is full."""
        self._all_steps = steps
        self.steps = [step for step in steps if not step.known_outcome]
        self.needs = {step.id: step.needs for step in steps}
        self.estimates = {step: estimates[step] for step in self.needs if step in estimates}
        self.priorities = priorities(self.needs, estimates)
        self.emit = emit
        self.outcomes = {step.id: step.known_outcome for step in steps if step.known_outcome}
        self.must_restart = False
        """Set when a step raised `Replan`."""
        self.crash: Exception | None = None
        """A bug in a step, to be raised again once doit has returned."""
        self._jobserver = jobserver
        self._keep_going = keep_going
        self._written_folders = written_folders
        self._control = Control()
        self._origin = time.monotonic()
        self._changed = threading.Condition()
        self._active: dict[StepId, Context] = {}
        self._reported: dict[StepId, Outcome] = {}
        self._unmet: dict[StepId, set[StepId]] = {}
        self._dependents: dict[StepId, list[StepId]] = defaultdict(list)

    def start(self) -> None:
        """Call this before each pass over the steps."""
        if self.must_restart:
            # The lost result may be rebuilt differently, so no outcome is known in advance.
            self.steps = list(self._all_steps)
        self.must_restart = False
        self._control.draining.clear()
        self._dependents.clear()
        self._unmet = {step.id: set(step.needs) for step in self.steps}
        for step, needs in self._unmet.items():
            for need in needs:
                self._dependents[need].append(step)
            if not needs:
                self._became_ready(step)

    def stop(self) -> None:
        """Terminate the steps that an interrupt has left running.

        One that is stuck, as in a download, is given up: its thread ends with the process.
        """
        with self._changed:
            self._control.draining.set()
            if self._active:
                self._control.interrupted.set()
        deadline = time.monotonic() + _STOPPING_SECONDS
        while self._active and (left := deadline - time.monotonic()) > 0:
            # Returning on a second Ctrl-C would not let commands clean up.
            with suppress(KeyboardInterrupt), self._changed:
                self._changed.wait_for(lambda: not self._active, left)
        with self._changed:
            for step, context in self._active.items():
                self._finish(step, self._cut_off(context))
            self._active.clear()

    def is_up_to_date(self, step: Step) -> bool:
        """True if a step has nothing to do. It is then finished, without taking a thread."""
        if not (step.record and self._may_start(step.id)):
            return False
        began = time.monotonic()
        try:
            outcome = step.record.reuse()
        except Exception:
            return False  # The step's action meets the same error, and reports it.
        if outcome:
            self._finish(step.id, self._timed(outcome, began))
        return bool(outcome)

    def execute(self, step: Step) -> bool:
        """Run a step's action. True if it succeeded."""
        with self._changed:
            if not self._may_start(step.id):
                self._jobserver.cancel_reservation(step.id)
                return False
            context = Context(step.id, self.emit, self._control, self.priorities[step.id])
            self._active[step.id] = context
        dispatched, outcome = time.monotonic(), None
        try:
            outcome = self._completed(self._outcome(step, context), context, dispatched)
        except Stopped:
            outcome = self._cut_off(context)
        except Replan as lost:
            self.emit(Note(str(lost), warning=True))
            self.must_restart = True
            self._control.draining.set()
        except Exception as error:
            self.crash = error
            self._control.draining.set()
        finally:
            with self._changed:
                is_awaited = bool(self._active.pop(step.id, None))
                succeeded = is_awaited and self._finish(step.id, outcome)
                self._changed.notify_all()
        return succeeded

    def report(self, step: StepId) -> None:
        """Emit a step's outcome once, however many passes the run takes."""
        outcome = self.outcomes.get(step)
        if outcome and outcome is not self._reported.get(step):
            self._reported[step] = outcome
            self.emit(Finished(step, outcome))

    def _cut_off(self, context: Context) -> Outcome | None:
        if not (context.began and self._control.interrupted.is_set()):
            return None
        cut_off = Outcome(status="skipped", reason=CUT_OFF, log=context.log)
        return self._completed(cut_off, context, context.began)

    def _may_start(self, step: StepId) -> bool:
        has_failed = step in self.outcomes and self.outcomes[step].status == "failed"
        return not (self._control.draining.is_set() or self._unmet[step] or has_failed)

    def _finish(self, step: StepId, outcome: Outcome | None) -> bool:
        """Keep a step's outcome, and pass its reservation to its dependents if it succeeded."""
        succeeded = bool(outcome and outcome.status not in ("failed", "skipped"))
        with self._changed:
            if outcome:
                # After a restart, a step that finds its own work done keeps its first outcome.
                earlier = self.outcomes.get(step)
                if (
                    not earlier
                    or outcome.key != earlier.key
                    or outcome.status in ("built", "failed")
                ):
                    self.outcomes[step] = outcome
                if outcome.status == "failed" and not self._keep_going and step.kind != "test":
                    self._control.draining.set()
            for dependent in self._dependents[step] if succeeded else ():
                self._unmet[dependent].discard(step)
                if not self._unmet[dependent]:
                    self._became_ready(dependent)
            self._jobserver.cancel_reservation(step)
        return succeeded

    def _became_ready(self, step: StepId) -> None:
        if step.kind == "build":
            self._jobserver.reserve(step, self.priorities[step])

    def _completed(self, outcome: Outcome, context: Context, dispatched: float) -> Outcome:
        """The outcome, with what the step told its context while it ran."""
        return replace(
            self._timed(outcome, context.began or dispatched),
            ran_because="" if context.reason in outcome.reason else context.reason,
            details=outcome.details | context.details,
        )

    def _timed(self, outcome: Outcome, began: float) -> Outcome:
        seconds = round(time.monotonic() - began, 3)
        return replace(outcome, start=round(began - self._origin, 3), seconds=seconds)

    def _outcome(self, step: Step, context: Context) -> Outcome:
        show_downloads_in(context)
        try:
            return step.action(context)
        except StepFailed as error:
            return Outcome(
                status="failed",
                reason=error.message,
                hint=error.hint,
                excerpt=error.excerpt,
                log=error.log,
                rerun_flags=error.rerun_flags,
            )
        except RockError as error:
            return Outcome(status="failed", reason=error.message, hint=error.hint)
        except OSError as error:
            return Outcome(status="failed", reason=describe_os_error(error, self._written_folders))

    def skipped(self, interrupted: bool) -> dict[StepId, Outcome]:
        """An outcome for each step that has none, which says why it did not run."""
        blamed = {step: step for step, each in self.outcomes.items() if each.status == "failed"}
        first = next(iter(blamed), None)
        skipped = {}
        for step, needs in self.needs.items():
            if step in self.outcomes:
                continue
            if cause := next((blamed[each] for each in needs if each in blamed), None):
                blamed[step] = cause
                reason = f"it needs {cause.unit}, whose {cause.kind} failed"
            elif first and not interrupted:
                reason = f"the run stopped when {first} failed; -k would go on"
            else:
                reason = INTERRUPTED
            skipped[step] = Outcome(status="skipped", reason=reason)
        return skipped
