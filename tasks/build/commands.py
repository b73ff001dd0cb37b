"""Runs a recipe's commands in a unit's environment, and explains a failure in the user's terms."""

import time
from collections.abc import Iterable
from pathlib import Path

from tasks.build.sandbox import confined, what_to_declare
from tasks.process.commands import Commands, TimedOut, describe_exit
from tasks.recipes.base import Command
from tasks.recipes.build_env import BuildEnv
from tasks.sources.scan import WORKSPACE
from tasks.steps import logs
from tasks.steps.step import Context, StepFailed
from topology.model.fields import seconds


class OutOfMemory(StepFailed):
    """A compiler was killed, or could not allocate."""


class RecipeCommands:
    def __init__(
        self,
        env: BuildEnv,
        commands: Commands,
        context: Context,
        workspace: Path,
        bubblewrap: str | None,
        use_alias: bool,
    ) -> None:
        """`use_alias` has the commands see the unit's folder by its alias, where it has one."""
        self._env = env
        self._commands = commands
        self._context = context
        self._workspace = workspace
        self._bubblewrap = bubblewrap
        self._use_alias = use_alias
        timeout = env.table.build.timeout
        self._deadline = time.monotonic() + seconds(timeout) if timeout else None

    def run(self, phase: str, commands: Iterable[Command]) -> None:
        env, log = self._env, self._commands.log

        def tick() -> None:
            text, done, total = logs.progress(log, self._commands.offset)
            self._context.progress(text if total else f"{phase}: {text}", done, total)

        for command in commands:
            own = {k: v for k, v in command.variables.items() if k not in env.table.build.env}
            folder, environment = command.folder or env.build, env.environment | own
            environment["PWD"] = str(folder)
            arguments = command.arguments
            if env.alias and self._use_alias:
                arguments = list(map(env.by_alias, arguments))
                environment = {name: env.by_alias(text) for name, text in environment.items()}
            if self._bubblewrap:
                start, fifo = Path(environment["PWD"]), self._commands.jobserver_folder
                arguments = (
                    confined(self._bubblewrap, env, self._workspace, start, fifo) + arguments
                )
            try:
                status = self._commands.run(arguments, folder, environment, self._deadline, tick)
            except TimedOut:
                message = f"it was still {phase} after its timeout of {env.table.build.timeout}"
                raise StepFailed(message, "raise build.timeout", log=str(log)) from None
            if status:
                raise self._failure(f"{phase} failed with {describe_exit(status)}", status)

    def _failure(self, message: str, status: int) -> StepFailed:
        env, log, offset = self._env, self._commands.log, self._commands.offset
        excerpt = logs.first_error(log, offset)
        if env.alias:
            excerpt = excerpt.replace(str(env.alias), str(env.root))
        hint = what_to_declare(excerpt, env, self._workspace, bool(self._bubblewrap))
        for copy in (f"{env.root}/{WORKSPACE}/", f"../{WORKSPACE}/"):
            excerpt = excerpt.replace(copy, f"{self._workspace}/")
        if status in (-9, 137) or logs.ran_out_of_memory(log, offset):
            message += "; a process was killed, most likely for want of memory"
            return OutOfMemory(message, "set build.memory_per_job", excerpt, str(log))
        return StepFailed(message, hint, excerpt, str(log))
