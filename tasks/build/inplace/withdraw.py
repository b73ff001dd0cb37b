"""Has Ninja or make run commands again, with all that those take with them."""

import os
from collections.abc import Collection, Mapping

from tasks.build.inplace.files import UnitFiles
from tasks.build.inplace.log import DONE, NINJA, OPEN, STALE, Command, CommandLog
from tasks.build.inplace.ninja import NinjaDirectory
from tasks.keys.footprint import display

Stale = Mapping[Command, str]
"""Commands that must run again, each with the reason."""


class StartOver(Exception):
    """Only a clean build will do. The argument says why."""


class Withdrawal:
    """Lasts for one build."""

    def __init__(
        self, log: CommandLog, files: UnitFiles, ninja: NinjaDirectory | None, must_stay_clean: bool
    ) -> None:
        self.reasons: dict[str, str] = {}
        """By the name of a command."""
        self.has_replaced = False
        """Whether a command that had finished is not kept."""
        self._log, self._files, self._ninja = log, files, ninja
        self._must_stay_clean = must_stay_clean
        self._marked: set[Command] = set()

    def withdraw(self, stale: Stale, at_once: Collection[Command] = ()) -> None:
        """The outputs of Ninja's commands stay until each starts, but for those of `at_once`."""
        if not stale:
            return
        log, pending, at_once, seen = self._log, list(stale.items()), set(at_once), set[Command]()
        parents, readers = {each.parent for each in log.commands.values()}, self._readers()
        for command, why in pending:
            is_due = command not in seen or (command.state != OPEN and command in at_once)
            if not (is_due and command.name in log.commands):
                continue
            seen.add(command)
            self.note_replaced(command)
            self.reasons.setdefault(command.name, why)
            if command.driver:
                command.inputs, command.line = b"", ""
            if command.name == NINJA:  # Its graph is compared with the commands.
                continue
            if command.name in parents:
                pending += self.remove(
                    log.descendants(command), f"{why}, which {command.label} used"
                )
            taken = self._reopen(command, at_once)
            at_once.update(each for each, _ in taken)
            pending += taken
            if command.state == OPEN:
                pending += (
                    (e, f"{display(p)} is made again") for e, p in readers.get(command.name, ())
                )
        log.save(*(each for each in seen if each.name in log.commands))

    def remove(self, commands: list[Command], why: str) -> list[tuple[Command, str]]:
        """Forget commands. Gives the others that have lost an output with them."""
        for command in commands:
            self.note_replaced(command)
            self.reasons.setdefault(command.name, why)
        return [(each, why) for each in self._files.remove_commands(commands)]

    def prepare_round(self) -> None:
        """A command that runs in every build must start as it does in a clean one."""
        for command in self._log.compiling():
            if command.state == STALE and command not in self._marked:
                self._mark_dirty(command)
            repeats = command.repeats and command.state == DONE and not command.driver
            if repeats and (command.before or self._shares_an_output(command)):
                taken = dict(self._reopen(command, {command}))
                self.withdraw(taken, at_once=taken)

    def note_replaced(self, command: Command) -> None:
        if command.state == DONE or (command.driver and command.line):
            if self._must_stay_clean:
                raise StartOver("only a clean build is shared")
            self.has_replaced = True
            if self._log.summary.clean:
                self._log.summary.clean = False
                self._log.save_summary()

    def _reopen(self, command: Command, at_once: set[Command]) -> list[tuple[Command, str]]:
        """Have a command and its ancestors run. Gives the commands that must run with them."""
        log, taken = self._log, list[tuple[Command, str]]()
        for each in (command, *log.ancestors(command)):
            if each is not command and each.state != DONE:
                break
            can_wait = not (each in at_once or each in self._marked or self._shares_an_output(each))
            if each.parent == NINJA and can_wait:
                self._mark_dirty(each)
            else:
                why = f"{each.label} writes one of its outputs too"
                taken += ((other, why) for other in self._files.undo(each)[1:])
            # A driver that is only started again keeps the facts of its first run.
            if each is command or not each.driver:
                why = f"{each.label} runs again, and must not find its output"
                taken += ((log.commands[name], why) for name in each.before & log.commands.keys())
                each.before = set()
        return taken

    def _shares_an_output(self, command: Command) -> bool:
        return any(self._files.writers[path][1:] for path in command.outputs)

    def _mark_dirty(self, command: Command) -> None:
        assert self._ninja
        command.state = STALE
        self._marked.add(command)
        paths = [f"{self._ninja.path.parent}/{path}" for path in command.outputs]
        self._ninja.mark_dirty([*paths, *(os.path.relpath(p, self._ninja.path) for p in paths)])

    def _readers(self) -> dict[str, list[tuple[Command, str]]]:
        """Under make these go with a command, or `ar rc $@ $?` would lose members."""
        readers: dict[str, list[tuple[Command, str]]] = {}
        for command in self._log.compiling():
            if not command.driver and command.parent != NINJA:
                for name, path in command.after.items():
                    if path and not name.startswith(f"{command.name} "):
                        readers.setdefault(name, []).append((command, path))
        return readers
