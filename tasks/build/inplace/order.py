"""Says whether a project declares that one command comes before another."""

import os
from collections.abc import Sequence
from functools import cached_property

from tasks.build.inplace.log import NINJA, Command, CommandLog, child_name
from tasks.build.inplace.ninja import NinjaDirectory


class DeclaredOrder:
    def __init__(
        self, log: CommandLog, ninja: NinjaDirectory | None, goals: Sequence[str], root: str
    ) -> None:
        """make does not give its graph, so without `ninja` no order is known."""
        self._log = log
        self._ninja = ninja
        self._goals = goals
        self._root = root
        self._later: dict[str, set[str]] = {}
        self._nodes_of: dict[str, set[str]] = {}

    def forget_commands(self) -> None:
        """Their outputs may have changed."""
        self._later.clear()
        self._nodes_of.clear()

    def top(self, command: Command) -> Command | None:
        """The command of Ninja's graph that a command is, or is a part of."""
        if command.parent == NINJA:
            return command
        chain = self._log.ancestors(command)
        return next((each for each in chain if each.parent == NINJA), None)

    def puts_first(self, first: Command, second: Command) -> bool:
        one, other = self.top(first), self.top(second)
        if not (self._ninja and one and other) or one is other:
            return False
        starts, ends, following = self._nodes(one), self._nodes(other), self._graph[1]
        # Most often one is a direct input of the other. An edge with several inputs is a node too.
        near = {second for node in starts for second in following.get(node, ())}
        if len(near) < 8 and any(not ends.isdisjoint((n, *following.get(n, ()))) for n in near):
            return True
        if one.name not in self._later:
            reached = self._later[one.name] = set(near)
            while near := {n for node in near for n in following.get(node, ())} - reached:
                reached |= near
        return not ends.isdisjoint(self._later[one.name])

    def _nodes(self, command: Command) -> set[str]:
        if command.name not in self._nodes_of:
            by_path = self._graph[0]
            paths = (*command.outputs, *command.earlier)
            nodes = {node for path in paths for node in by_path.get(path, ())}
            self._nodes_of[command.name] = nodes or self._by_line.get(command.name, set())
        return self._nodes_of[command.name]

    @cached_property
    def _graph(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        assert self._ninja
        labels, following = self._ninja.graph(self._goals)
        by_path: dict[str, list[str]] = {}
        for node, label in labels.items():
            by_path.setdefault(self.path_of(label), []).append(node)
        return by_path, following

    @cached_property
    def _by_line(self) -> dict[str, set[str]]:
        """For commands that write none of their declared outputs, as a custom target does."""
        assert self._ninja
        by_path = self._graph[0]
        return {
            child_name(NINJA, each["command"]): set(by_path.get(self.path_of(each["output"]), ()))
            for each in self._ninja.database
        }

    def path_of(self, target: str) -> str:
        """From the unit's folder, in place of Ninja's name for it."""
        assert self._ninja
        if target.startswith(("/", ".")):
            path = os.path.normpath(os.path.join(self._ninja.path, target))
            return path.removeprefix(f"{self._ninja.path.parent}/").removeprefix(f"{self._root}/")
        return f"build/{target}"
