"""The loader for the `doit` command: a workspace's steps, then the tasks of its `dodo.py`."""

import atexit
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from fnmatch import fnmatch
from functools import cached_property
from typing import Any

from doit.cmd_base import DodoTaskLoader
from doit.exceptions import InvalidCommand, TaskFailed
from doit.task import Task

from tasks.engine import doit_loader
from tasks.engine.checks import check
from tasks.engine.runner import StepRunner
from tasks.engine.runs import recorded_run
from tasks.engine.session import Session
from tasks.steps.step import Step
from topology.errors import RockError
from topology.graph.units import walk

_GROUPS = {"build": "Build the profile's artifacts.", "fetch": "Download the pinned sources."}
_FINISH = "_rock"


def _option(name: str, kind: type, help: str) -> dict[str, Any]:
    return {
        "section": "rock",
        "name": name,
        "long": name,
        "type": kind,
        "default": kind(),
        "help": help,
    }


class WorkspaceLoader(DodoTaskLoader):  # type: ignore[misc]
    cmd_options = (
        *DodoTaskLoader.cmd_options,
        _option("profile", str, "a profile of the topology"),
        _option("target", str, "GPU targets or families, separated by commas"),
        _option("jobs", int, "compilers at once, in all inner builds together"),
    )

    def __init__(
        self, open_session: Callable[[Mapping[str, Any]], AbstractContextManager[Session]]
    ) -> None:
        """`open_session` takes the options above, and does not lock the workspace."""
        super().__init__()
        self._open_session = open_session
        self._default_tasks: list[str] = []
        self._finished = False
        # doit tells a loader nothing when it ends.
        self._cleanup = ExitStack()
        atexit.register(self._cleanup.close)

    def setup(self, opt_values: Mapping[str, Any]) -> None:
        self._options = opt_values
        dodo = opt_values["dodoFile"]
        if dodo != "dodo.py" or opt_values["seek_file"] or os.path.exists(dodo):
            super().setup(opt_values)
        else:
            self.namespace: dict[str, Any] = {}
            os.chdir(opt_values["cwdPath"] or ".")
        with _as_doit_error():
            self._session = self._cleanup.enter_context(self._open_session(opt_values))
            self._steps = self._session.build_steps()
        self._names = doit_loader.task_names(self._steps)

    def load_doit_config(self) -> dict[str, Any]:
        defaults = doit_loader.doit_config(self._steps, self._session.jobs.count)
        defaults |= {"default_tasks": self._default_tasks, "subtasks": True}
        database = {
            "backend": "rock",
            "dep_file": str(self._session.workspace.paths.root / "doit.json"),
        }
        return defaults | dict(super().load_doit_config()) | database

    def load_tasks(self, cmd: Any, pos_args: list[str]) -> list[Task]:
        if (
            cmd.execute_tasks
            and self._options["num_process"]
            and self._options["par_type"] != "thread"
        ):
            raise InvalidCommand("rock's tasks share a jobserver, so they need -P thread")
        if cmd.get_name() == "forget":
            self._cleanup.enter_context(self._session.workspace.paths.locked(self._session.emit))
        doit_loader.attach_records(self._steps, self._names, cmd.get_name() == "forget")

        ours = self._step_tasks(self._is_up_to_date if cmd.execute_tasks else _would_be_skipped)
        theirs = super().load_tasks(cmd, pos_args)
        self._default_tasks += ["build", *(each.name for each in theirs if not each.subtask_of)]
        # The project's tasks may run rock themselves, so they wait until the lock is released.
        selected = _selected([*ours, *theirs], pos_args or self._options["default_tasks"])
        last = [each.name for each in ours if each.name in selected]
        for task in theirs:
            task.task_dep.append(_FINISH)
        finish = Task(_FINISH, [self._finish], task_dep=last, io={"capture": False})
        return [*ours, finish, *theirs]

    def _step_tasks(self, is_up_to_date: Callable[[Step], bool]) -> list[Task]:
        tasks = [
            doit_loader.step_task(
                step,
                self._names,
                self._execute,
                doit_loader.UpToDate(step, is_up_to_date),
                subtask_of=step.id.kind,
                doc=self._session.selection.table(step.id.unit).description,
            )
            for step in self._steps
        ]
        for kind, doc in _GROUPS.items():
            if members := [each.name for each in tasks if each.subtask_of == kind]:
                tasks.append(Task(kind, None, task_dep=members, has_subtask=True, doc=doc))
        return tasks

    @cached_property
    def _runner(self) -> StepRunner:
        """Created, with the workspace's lock, when doit reaches the first of rock's tasks."""
        session = self._session
        with _as_doit_error():
            self._cleanup.enter_context(session.workspace.paths.locked(session.emit))
            check(session)
            run = recorded_run(session, self._steps, session.jobs.count, "doit")
            runner = self._cleanup.enter_context(run)
        self._cleanup.callback(runner.stop)
        runner.start()
        return runner

    def _is_up_to_date(self, step: Step) -> bool:
        return not self._finished and self._runner.is_up_to_date(step)

    def _execute(self, step: Step) -> TaskFailed | None:
        if self._finished:
            return TaskFailed(
                "a task named it too late: name it in task_dep or on the command line"
            )
        if self._runner.execute(step):
            return None
        if self._runner.crash:
            raise self._runner.crash
        if failure := self._runner.outcomes.get(step.id):
            return TaskFailed(
                "\n".join(
                    filter(None, [failure.reason, failure.excerpt, failure.hint, failure.log])
                )
            )
        if self._runner.must_restart:
            return TaskFailed("a cached result is damaged; `rock build` rebuilds it")
        return TaskFailed("the steps that it needs have not run")

    def _finish(self) -> None:
        self._finished = True
        self._cleanup.close()


def _would_be_skipped(step: Step) -> bool:
    with _as_doit_error():
        return bool(step.dry_run and step.dry_run().status == "up-to-date")


def _selected(tasks: list[Task], patterns: list[str]) -> set[str]:
    """The tasks that doit will run for these names, targets and wildcards."""
    by_name = {task.name: task for task in tasks}
    by_target = {target: task.name for task in tasks for target in task.targets}

    def matching(pattern: str) -> list[str]:
        if "*" in pattern:
            return [name for name in by_name if fnmatch(name, pattern)]
        return [name for name in (pattern, by_target.get(pattern, "")) if name in by_name]

    def needs(name: str) -> Iterator[str]:
        task = by_name[name]
        for each in (
            *task.task_dep,
            *task.wild_dep,
            *task.setup_tasks,
            *task.calc_dep,
            *task.file_dep,
        ):
            yield from matching(each)

    return set(walk([name for each in patterns for name in matching(each)], needs))


@contextmanager
def _as_doit_error() -> Iterator[None]:
    try:
        yield
    except RockError as error:
        raise InvalidCommand(str(error)) from None
