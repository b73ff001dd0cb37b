"""Reuses objects and links of the last Ninja build in a freshly configured build directory.

An output is put back only if its command and all that it was made from are the same. Ninja then
finds it up to date, and makes everything else as in a clean build.
"""

import filecmp
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from tasks.build.incremental.evidence import (
    LINK_RULE,
    Action,
    PreviousBuild,
    UnitFiles,
    collect_evidence,
)
from tasks.build.incremental.hidden_inputs import HiddenInputs
from tasks.build.incremental.ninja import Deps, LogEntry, NinjaDirectory, Unreadable
from tasks.build.incremental.state import Saved
from tasks.fs.files import empty_folder, remove
from tasks.recipes.build_env import BuildEnv
from tasks.steps.step import StepFailed

PREVIOUS = "previous"
_WRITTEN_BESIDE_OBJECT = (".dwo", ".gcno", ".su")
_THIN_ARCHIVE = b"!<thin>\n"
_ALWAYS_STALE = "PHONY"
"""Meson's rules that always run depend on this target, which is stale while it is no file."""


@dataclass(frozen=True)
class Placement(Saved):
    """How far a build has got with reusing the folder `previous`."""

    FILE = "placement.state"
    mtimes: tuple[int, ...] = ()
    """The times that were given to reused outputs. Hard links in `previous` share them."""
    done: bool = False
    """Whether the build directory now has every object that is worth keeping."""


def retire_build(env: BuildEnv, ninja: NinjaDirectory, files: UnitFiles) -> PreviousBuild | None:
    """Move the last build to `previous`, with its evidence. Call this before staging sources.

    If the last build stopped before it had reused anything, the one before it stays there.
    """
    root = env.root
    previous, placement = PreviousBuild.load(root), Placement.load(root)
    if previous and not (placement and placement.done):
        return previous
    evidence = None
    if previous or not placement:  # Otherwise this very function was cut off.
        with suppress(Unreadable):
            evidence = collect_evidence(env, ninja, files, previous)
    PreviousBuild.forget(root)
    empty_folder(root / PREVIOUS)
    if evidence:
        for path in env.build.iterdir():
            path.rename(root / PREVIOUS / path.name)
        Placement().save(root)
        evidence.save(root)
    return evidence


def discard_previous(root: Path) -> None:
    Placement.forget(root)
    PreviousBuild.forget(root)
    remove(root / PREVIOUS)


class Reuse:
    def __init__(
        self, env: BuildEnv, ninja: NinjaDirectory, files: UnitFiles, previous: PreviousBuild
    ) -> None:
        self.placed: dict[str, Action] = {}
        self._env = env
        self._ninja = ninja
        self._files = files
        self._previous = previous
        self._placement = Placement.load(env.root) or Placement()
        self._mtime_of: dict[str, int] = {}
        self._placeholders: list[Path] = []
        self._ran_goals = False

        # A build that stops early leaves programs unlinked. No search for a header or a library
        # finds one, though it is often named like a folder that every command mentions.
        self._programs = {
            f"build/{output}"
            for output, rule in ninja.rules.items()
            if LINK_RULE.match(rule) and "." not in os.path.basename(output)
        }
        given = files.given()
        targets = {f"build/{name}" for name in ninja.outputs ^ previous.targets}
        self._foreseen = targets | (files.generated() - previous.generated)
        appeared = (given.keys() ^ previous.given.keys()) | self._foreseen
        edited = (path for path, digest in given.items() if previous.given.get(path) != digest)
        self._hidden = HiddenInputs(
            env.build, appeared | (previous.unchecked - self._programs), edited
        )
        actions = {output: Action._make(each) for output, each in previous.actions.items()}
        self._pending = {out: each for out, each in actions.items() if self._is_intact(out, each)}

    def place_outputs(self, make: Callable[[Sequence[str]], None]) -> None:
        """`make` has Ninja build some targets: generated inputs must exist to be compared."""
        rules = self._ninja.rules
        try:
            if waiting := self._place_ready(links=False):
                goals = {p for each in waiting for p in (*each.order_only, *self._missing(each))}
                self._make(make, (goals & rules.keys()) - self._previous.actions.keys())
                self._place_ready(links=False)
            self._placement = replace(self._placement, done=True)
            self._placement.save(self._env.root)
            tried: set[str] = set()
            while goals := self._archives_to_remake(self._place_ready(links=True)) - tried:
                self._make(make, goals)
                tried |= goals
        except (StepFailed, Unreadable):
            # The project may need an order that it does not declare. The full build will tell.
            pass

    def why_unsound(self, finished: bool) -> str:
        """After the build: has it changed what a reused output rests on? Empty if not.

        A build of some goals is not `finished`, so a file that it lacks may still be generated.
        """
        if self._ran_goals:
            runs = Counter(entry.output for entry in self._ninja.log())
            for output in (output for output, count in runs.items() if count > 1):
                if self._ninja.rules.get(output, "").startswith("CUSTOM_COMMAND"):
                    return f"the rule of {output} ran twice"
        surprises = self._surprises()
        surprises -= self._programs if finished else self._programs | self._previous.generated
        hidden = HiddenInputs(self._env.build, surprises, ())
        is_same = cache(lambda path: self._is_on_host(path) or self._is_same(path))
        for output, action in self.placed.items():
            if self._mtime(self._env.build / output) != self._mtime_of[output]:
                continue  # Ninja made it again.
            if not all(map(is_same, action.inputs)) or (surprises and hidden.may_affect(action)):
                return f"the build changed an input of {output}"
        return ""

    def remove_placeholders(self) -> None:
        for path in self._placeholders:
            remove(path)

    def _surprises(self) -> set[str]:
        """The files that this build and the last did not both generate, unknown to the graph."""
        newest = max((action.mtime for action in self.placed.values()), default=0)
        differing = (self._files.generated() ^ self._previous.generated) - self._foreseen
        # What was written after the last reused output, as by the install, was not seen by it.
        return {
            path
            for path in differing
            if not path.startswith("build/")
            or self._mtime(self._env.root / PREVIOUS / path.removeprefix("build/")) <= newest
        }

    def _is_on_host(self, path: str) -> bool:
        """A result's host files are checked by their digests, when it is looked up."""
        return path[0] == "/" and not path.startswith((str(self._env.root), self._files.root))

    def _is_intact(self, output: str, action: Action) -> bool:
        if self._ninja.commands.get(output) != action.command:
            return False
        mtime = self._mtime(self._env.root / PREVIOUS / output)
        return mtime == action.mtime or mtime in self._placement.mtimes

    def _place_ready(self, links: bool) -> list[Action]:
        """Put back each output whose inputs are the same. Gives those that lack an input."""
        while True:
            is_same, ready, waiting = cache(self._is_same), {}, []
            for output, action in list(self._pending.items()):
                if action.is_link != links:
                    continue
                found = set(map(is_same, action.inputs))
                if False in found or os.path.lexists(self._env.build / output):
                    del self._pending[output]
                elif None in found:
                    waiting.append(action)
                elif self._hidden.may_affect(action):
                    del self._pending[output]
                else:
                    ready[output] = action
            if not ready:
                return waiting
            self._place(ready)

    def _place(self, actions: dict[str, Action]) -> None:
        build, previous = self._env.build, self._env.root / PREVIOUS
        (previous / ".clock").touch()
        now = self._mtime(previous / ".clock")
        self._placement = replace(self._placement, mtimes=(*self._placement.mtimes, now))
        self._placement.save(self._env.root)
        for output in actions:
            (build / output).parent.mkdir(parents=True, exist_ok=True)
            os.link(previous / output, build / output)
            os.utime(build / output, ns=(now, now))
            for name in (os.path.splitext(output)[0] + each for each in _WRITTEN_BESIDE_OBJECT):
                with suppress(FileNotFoundError, FileExistsError):
                    os.link(previous / name, build / name)
        self._ninja.append_to_deps({out: Deps(now, each.reported) for out, each in actions.items()})
        self._ninja.append_to_log(
            LogEntry(0, 0, now, o, a.command_hash) for o, a in actions.items()
        )
        self.placed |= actions
        self._pending = {out: each for out, each in self._pending.items() if out not in actions}
        self._mtime_of |= dict.fromkeys(actions, now)

    def _is_same(self, path: str) -> bool | None:
        """None if the file may still be generated."""
        if not (now := self._files.fingerprint(path)):
            remade = path in self._previous.actions and path not in self._pending
            return False if remade or os.path.exists(self._env.build / path) else None
        if (now.real_path, now.content) != self._previous.fingerprints[path]:
            return False
        if now.content:
            return True
        name = os.path.relpath(now.real_path, f"{self._files.root}/build")
        if name in self._previous.actions:
            return self._mtime(now.real_path) == self._mtime_of.get(name)
        with open(now.real_path, "rb") as file:
            if file.read(len(_THIN_ARCHIVE)) == _THIN_ARCHIVE:
                return False  # It holds only the names of its members.
        filecmp.clear_cache()
        return filecmp.cmp(now.real_path, self._env.root / PREVIOUS / name, shallow=False)

    def _missing(self, action: Action) -> list[str]:
        build, own = self._env.build, f"{self._env.build}/"
        inputs = (p.removeprefix(own) for p in action.inputs if p.startswith(own) or p[0] != "/")
        return [os.path.normpath(path) for path in inputs if not os.path.exists(build / path)]

    def _archives_to_remake(self, waiting: Iterable[Action]) -> set[str]:
        """The missing inputs of links that are made of existing files alone."""
        missing = {path for each in waiting for path in self._missing(each)}
        goals = sorted((missing & self._ninja.rules.keys()) - self._previous.actions.keys())
        edges, build = self._ninja.edges(goals).items(), self._env.build
        return {goal for goal, edge in edges if all((build / p).exists() for p in edge.inputs)}

    def _make(self, make: Callable[[Sequence[str]], None], goals: set[str]) -> None:
        """A rule that writes no output always runs. It gets an empty one, so that it runs once."""
        if not goals:
            return
        self._ran_goals = True
        if _ALWAYS_STALE in self._ninja.rules:
            self._add_placeholder(_ALWAYS_STALE, 1)
        try:
            make(sorted(goals))
        finally:
            for entry in self._ninja.log():
                self._add_placeholder(entry.output, entry.mtime)

    def _add_placeholder(self, output: str, mtime: int) -> None:
        if not os.path.lexists(path := self._env.build / output):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            os.utime(path, ns=(mtime, mtime))
            self._placeholders.append(path)

    @staticmethod
    def _mtime(path: str | Path) -> int:
        try:
            return os.lstat(path).st_mtime_ns
        except OSError:
            return -1
