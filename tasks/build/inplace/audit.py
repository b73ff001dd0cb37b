"""Checks that each command, kept or run, has seen what it would see in a clean build.

That is its inputs as their makers left them, and no leftover, no earlier output of its own, and
nothing that a later command makes. One command counts as coming before another if it did so in an
earlier audit, if both ran in one generation, or if the project declares it.
"""

import os
from collections.abc import Collection, Iterable

from tasks.build.inplace.log import DONE, NINJA, Command, facts_of
from tasks.build.inplace.order import DeclaredOrder
from tasks.build.inplace.recorder import Scene
from tasks.fs.manifests import LINK, parents
from tasks.keys.footprint import ABSENT, KIND, NAMES, UNSETTLED, aspect_of, change, display, split

_Edge = tuple[bool, Command, str]
"""Whether a fact saw a command's output or came before it; that command; the file, if read."""


def is_on_host(name: str) -> bool:
    return name[0] in "/<"


class Audit:
    def __init__(self, scene: Scene, order: DeclaredOrder, commands: Collection[Command]) -> None:
        self.stale: dict[Command, str] = {}
        """The commands that must run again, each with the reason."""
        self.misordered: set[Command] = set()
        """Those of them whose outputs must be gone before any runs."""
        self.proven: set[Command] = set()
        """The commands whose place in the order has been added to."""
        self._scene, self._files, self._order = scene, scene.files, order
        self._awaited = {p: each for each in scene.log.compiling() for p in each.earlier}
        """Outputs that are removed, and that a command is still to make."""
        self._linked_folders = {
            path
            for path, writers in scene.files.writers.items()
            if writers[-1].outputs[path][0].startswith(LINK)
            and os.path.isdir(f"{scene.files.root}/{path}")
        }
        self._broken: dict[int, str] = {}
        self._edges: dict[int, list[_Edge]] = {}
        self._judge(facts_of(commands))
        notable = self._broken.keys() | self._edges.keys()
        for command in commands:
            if numbers := notable.intersection(command.facts):
                self._check(command, sorted(numbers))

    def _judge(self, numbers: set[int]) -> None:
        facts, files = self._scene.log.facts, self._files
        on_host = [number for number in numbers if is_on_host(facts[number][0])]
        present = self._scene.host.describe([facts[number][0] for number in on_host])
        for number, now in zip(on_host, present, strict=True):
            if now != facts[number][1]:
                self._broken[number] = change(*facts[number], now)
        for number in numbers.difference(on_host):
            name, seen = facts[number]
            path, aspect = split(name)
            if aspect == NAMES:
                self._judge_listing(number, path, set(filter(None, seen.split("/"))))
                continue
            if seen == ABSENT and self._linked_folders:
                path = next((p for p in parents(path) if p in self._linked_folders), path)
            if path in files.writers:
                self._judge_output(number, path, aspect, seen)
            elif path not in self._awaited:
                now = aspect_of(files.base.value(path), aspect)
                if now != seen:
                    self._broken[number] = change(name, seen, now)

    def _judge_output(self, number: int, path: str, aspect: str, seen: str) -> None:
        writers = self._files.writers[path]
        versions = [self._files.base.value(path), *(each.outputs[path][0] for each in writers)]
        matches = [i for i, value in enumerate(versions) if aspect_of(value, aspect) == seen]
        if not matches:
            self._broken[number] = change(path, seen, versions[-1])
            return
        edges = self._edges[number] = []
        if matches[0]:
            edges.append((True, writers[matches[0] - 1], "" if aspect == KIND else path))
        if matches[-1] < len(writers):
            edges.append((False, writers[matches[-1]], path))

    def _judge_listing(self, number: int, folder: str, seen: set[str]) -> None:
        files, edges = self._files, self._edges.setdefault(number, [])
        base, made = files.base.names(folder), files.made_names.get(folder, set())
        for name in (seen ^ base) | made:
            if writers := files.writers.get(path := f"{folder}/{name}"):
                is_there = writers[-1].outputs[path][1] is not None
                if is_there != (name in base):
                    saw_it = (name in seen) == is_there
                    edges.append((saw_it, writers[0], "" if saw_it else path))
            elif name not in base and (below := list(files.outputs_below(path))):
                edges += ((False, files.writers[p][0], p) for p in below if name not in seen)
            elif (name in seen) != (name in base) and not self._awaits(path):
                self._broken[number] = (
                    f"{display(path)} was {'removed' if name in seen else 'added'}"
                )

    def _awaits(self, path: str) -> bool:
        return path in self._awaited or any(p.startswith(f"{path}/") for p in self._awaited)

    def _check(self, command: Command, numbers: list[int]) -> None:
        for number in numbers:
            if number in self._broken and not self._is_excused(command, number):
                self.stale.setdefault(command, self._broken[number])
        if command in self.stale or command.name == NINJA:
            return
        edges = {edge for number in numbers for edge in self._edges.get(number, ())}
        for saw_it, maker, path in sorted(edges, key=lambda edge: edge[2], reverse=True):
            if maker is not command:
                (self._check_after if saw_it else self._check_before)(command, maker, path)

    def _is_excused(self, command: Command, number: int) -> bool:
        name, seen = self._scene.log.facts[number]
        summary, writers = self._scene.log.summary, self._files.writers.get(split(name)[0], ())
        if seen == UNSETTLED and not is_on_host(name) and summary.clean and not summary.finished:
            return True  # Two commands of a clean build have raced, as they may under any tool.
        # It runs again whenever one of its own commands does.
        is_own = any(each.name.startswith(f"{command.name} ") for each in writers)
        return bool(writers) and (command.name == NINJA or (is_own and command.state != DONE))

    def _check_after(self, command: Command, maker: Command, path: str) -> None:
        if maker.name in command.after:
            command.after[maker.name] = command.after[maker.name] or path
            return
        ran_together = maker.generation == command.generation and maker.name not in command.unproven
        if ran_together or _are_related(command, maker) or self._order.puts_first(maker, command):
            command.after[maker.name] = path
            self.proven.add(command)
        else:
            what = display(path) if path else f"an output of {maker.label}"
            self._reorder(
                command, maker, f"{command.label} used {what}, and may run before it is made"
            )

    def _check_before(self, command: Command, maker: Command, path: str) -> None:
        if maker.name in command.before:
            return
        ran_together = maker.generation == command.generation and maker.name not in command.after
        if ran_together or _are_related(command, maker) or self._order.puts_first(command, maker):
            command.before.add(maker.name)
            self.proven.add(command)
        elif maker.name in command.after or self._order.puts_first(maker, command):
            self.stale.setdefault(command, f"{display(path)} was added")
        else:
            why = f"{command.label} looked for {display(path)}, and may run after it is made"
            self._reorder(command, maker, why)

    def _reorder(self, command: Command, maker: Command, why: str) -> None:
        for each in (command, maker):
            self.stale.setdefault(each, why)
            self.misordered.add(each)

    def awaited_by(self, failed: Command) -> str:
        """A file that a failed command lacked, and that it had in its last run."""
        for name, seen in map(self._scene.log.facts.__getitem__, failed.facts):
            maker = self._awaited.get(path := split(name)[0])
            if maker and seen == ABSENT and failed.after.get(maker.name):
                return path
        return ""


def _are_related(one: Command, other: Command) -> bool:
    return one.name.startswith(f"{other.name} ") or other.name.startswith(f"{one.name} ")


def upstream(commands: Iterable[Command], all_commands: dict[str, Command]) -> set[Command]:
    """The commands, with all whose outputs they depend on."""
    reached = set(pending := list(commands))
    for command in pending:
        for maker in filter(None, map(all_commands.get, (*command.after, *command.unproven))):
            if maker not in reached:
                reached.add(maker)
                pending.append(maker)
    return reached
