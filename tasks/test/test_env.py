"""The world as a shard's commands see it: nothing of the caller's, unless it is in the key."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tasks.fs.manifests import Manifest
from tasks.host.gpus import Gpu, showing
from tasks.process.commands import Commands, TimedOut, describe_exit
from tasks.recipes.aliases import alias_for
from tasks.recipes.build_env import FIXED_ENVIRONMENT, SYSTEM_PATH, expand_variables
from tasks.recipes.prefix import search_paths
from tasks.sources.scan import WORKSPACE
from tasks.steps import logs
from tasks.steps.step import Context, StepFailed
from tasks.test.cases import Absent, Case, CaseResult
from topology.model.fields import seconds
from topology.model.suites import Rule, Suite

LOG = "test.log"
_LINE_BYTES = 1 << 20
_OUTPUT_BYTES = 4000


@dataclass(frozen=True)
class Shard:
    """All that a shard's results are a function of. It pickles, and names no path of a machine."""

    artifact: str
    name: str
    suite: Suite
    target: str | None
    trees: Mapping[str, str]
    """The digest of each tree in its prefix, by artifact."""
    files: Manifest
    """Its `inputs`, and the source if it reads that, by place."""
    source: str
    """The source's place."""
    passed: Mapping[str, str]
    expected: tuple[Rule, ...] = ()
    cases: tuple[Case, ...] = ()


@dataclass(frozen=True)
class Place:
    """Where a shard runs."""

    folder: Path
    """The shard's own. `shard.set_up` has put its prefix and files there."""
    own: Manifest
    """The artifact's own part of the prefix."""
    locks: Path
    """A folder that every shard of the machine shares."""
    gpus: tuple[Gpu, ...] = ()
    building: Mapping[str, str] | None = None
    """For a suite of the build tree, the environment of the build."""

    @property
    def prefix(self) -> Path:
        return self.folder / "prefix"

    @property
    def files(self) -> Path:
        return self.folder / "files"

    @property
    def scratch(self) -> Path:
        return self.folder / "scratch"

    @property
    def log(self) -> Path:
        return self.folder / LOG


class Ending(NamedTuple):
    status: int | None
    """None if it ran out of time."""
    words: str
    """Such as "ended with exit status 3"."""


class Venue:
    def __init__(self, shard: Shard, place: Place, commands: Commands, context: Context) -> None:
        self.shard = shard
        self.suite = suite = shard.suite
        self.place = place
        self.commands = commands
        self.context = context
        self.deadline = time.monotonic() + seconds(suite.timeout) if suite.timeout else None
        self.tree = Path(place.building["ROCK_BUILD"]) if place.building else place.prefix
        self.done = 0

    @property
    def expired(self) -> bool:
        return self.deadline is not None and time.monotonic() > self.deadline

    @cached_property
    def variables(self) -> dict[str, str]:
        place = self.place
        of_build = {k: v for k, v in (place.building or {}).items() if k.startswith("ROCK_")}
        return {
            "ROCK_SOURCE": str(place.files / self.shard.source),
            **of_build,
            "ROCK_WORKSPACE": str(place.files / WORKSPACE),
            "ROCK_PREFIX": str(place.prefix),
            "ROCK_TARGET": self.shard.target or "",
            **self.shard.passed,
        }

    def expand(self, text: str) -> str:
        return expand_variables(text, self.variables, self.suite.pass_env)

    @cached_property
    def environment(self) -> dict[str, str]:
        """No `LD_LIBRARY_PATH` for an installed tree: a user's shell has none either."""
        place = self.place
        environment = dict(place.building or FIXED_ENVIRONMENT, PATH=os.pathsep.join(SYSTEM_PATH))
        environment |= place.building or {}
        for name, folders in search_paths(place.prefix).items():
            environment[name] = os.pathsep.join([*folders, *filter(None, [environment.get(name)])])
        environment |= {
            "HOME": str(place.scratch / "home"),
            "TMPDIR": str((alias_for(place.scratch) or place.scratch) / "tmp"),
            "GIT_CEILING_DIRECTORIES": str(place.folder),
            **self.variables,
            **showing(place.gpus),
        }
        return environment | {name: self.expand(text) for name, text in self.suite.env.items()}

    @property
    def arguments(self) -> list[str]:
        return list(map(self.expand, self.suite.args))

    def directory(self, default: Path | None = None) -> Path:
        """Where the runner starts: unless told, in the build tree or else an empty folder."""
        if self.suite.directory is None:
            return self.tree if self.place.building else default or self.place.scratch / "work"
        folder = Path(os.path.normpath(self.tree / self.expand(self.suite.directory)))
        if not folder.is_dir():
            raise Absent(
                f'its directory "{self.suite.directory}" does not exist',
                "it is relative to the tree, unless it starts with ${ROCK_SOURCE} or its like",
            )
        return folder

    def fresh_file(self, name: str) -> Path:
        """A path for a report, with none that an earlier command left."""
        (self.place.scratch / name).unlink(missing_ok=True)
        return self.place.scratch / name

    def run(
        self,
        arguments: Sequence[str],
        folder: Path,
        variables: Mapping[str, str] = {},
        running: Callable[[], str | None] = lambda: None,
    ) -> Ending:
        """`running` names the case that is running, which is then held to its timeout."""
        limit = seconds(self.suite.case_timeout) if self.suite.case_timeout else None
        current: tuple[str | None, float] = (None, 0.0)

        def tick() -> bool:
            nonlocal current
            if (case := running()) != current[0]:
                current = (case, time.monotonic())
            self.context.progress(case or "running", self.done, len(self.shard.cases))
            return bool(case and limit and time.monotonic() - current[1] > limit)

        environment = self.environment | dict(variables)
        try:
            status = self.commands.run(arguments, folder, environment, self.deadline, tick)
        except TimedOut:
            if self.expired:
                return Ending(None, f"was killed at the suite's timeout of {self.suite.timeout}")
            return Ending(None, f"was killed at the case's timeout of {self.suite.case_timeout}")
        return Ending(status, f"ended with {describe_exit(status)}")

    def ask(self, arguments: Sequence[str], folder: Path, what: str) -> bytes:
        """What a command that lists cases prints on standard output alone."""
        answer = self.fresh_file("answer")
        ending = self.run(["/bin/sh", "-c", 'exec "$@" >"$0"', str(answer), *arguments], folder)
        if ending.status != 0:
            raise StepFailed(f"{what} {ending.words} while listing its cases", "", self.output())
        return answer.read_bytes()

    def output(self) -> str:
        """The end of what the last command printed."""
        with self.commands.log.open("rb") as file:
            file.seek(max(self.commands.offset, file.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
            return ending_of(file.read())

    def failure(self, name: str, message: str, seconds: float = 0.0) -> CaseResult:
        return CaseResult(name, "failed", seconds, message, self.output())


def ending_of(output: bytes) -> str:
    return logs.printable(output[-_OUTPUT_BYTES:]).strip("\n")


class Tail:
    """Follows a file that a command writes. Once that has ended, `finish` takes the rest."""

    def __init__(self, file: Path, offset: int | None = None) -> None:
        """Without an offset, it starts at the present end."""
        self._file = file
        self._offset = offset or (file.stat().st_size if file.exists() else 0)
        self.running: str | None = None

    def take(self, line: bytes) -> None:
        raise NotImplementedError

    def poll(self) -> str | None:
        for line in self._lines(whole=True):
            self.take(line)
        return self.running

    def finish(self) -> None:
        for line in self._lines(whole=False):
            self.take(line)

    def _lines(self, whole: bool) -> Iterator[bytes]:
        if self._file.exists():
            with self._file.open("rb") as file:
                file.seek(self._offset)
                for line in iter(lambda: file.readline(_LINE_BYTES), b""):
                    if whole and not line.endswith(b"\n") and len(line) < _LINE_BYTES:
                        break
                    self._offset += len(line)
                    yield line


class Runner:
    """One way of running cases."""

    reports_its_own = False
    """Whether results come under other names than those that were listed."""

    def __init__(self, venue: Venue) -> None:
        self.venue = venue

    def cases(self) -> list[Case]:
        """Raises `StepFailed` if they cannot be listed."""
        raise NotImplementedError

    def batches(self, names: list[str]) -> Iterable[list[str]]:
        """The cases that one call of `run` can take."""
        return [names]

    def run(self, names: list[str]) -> list[CaseResult]:
        """Leaves out the cases that it did not reach, which it is then given again."""
        raise NotImplementedError
