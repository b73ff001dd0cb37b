"""The record of each run that did something, and what the runs have measured."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from tasks.fs import state_file
from tasks.steps.events import Outcome, StepId
from tasks.workspace.paths import WorkspacePaths
from topology.errors import RockError
from topology.graph.units import Unit

VERSION = 1
KEPT_RUNS = 200


class StepRecord(msgspec.Struct, frozen=True, kw_only=True):
    artifact: str
    variant: str
    target: str | None
    kind: str
    part: str = ""
    needs: tuple[int, ...] = ()
    """Indices of earlier steps of the run."""
    outcome: Outcome

    @property
    def id(self) -> StepId:
        return StepId(Unit(self.artifact, self.variant, self.target), self.kind, self.part)


class Run(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    name: str
    began: float
    """In seconds since 1970."""
    seconds: float
    command: str
    profile: str
    jobs: int
    steps: tuple[StepRecord, ...]


def records(
    needs: Mapping[StepId, tuple[StepId, ...]], outcomes: Mapping[StepId, Outcome]
) -> tuple[StepRecord, ...]:
    index = {step: number for number, step in enumerate(needs)}
    return tuple(
        StepRecord(
            artifact=step.unit.name,
            variant=step.unit.variant,
            target=step.unit.target,
            kind=step.kind,
            part=step.part,
            needs=tuple(index[each] for each in needs[step]),
            outcome=outcomes[step],
        )
        for step in needs
    )


def run_name(began: float) -> str:
    return time.strftime("%Y%m%d-%H%M%S", time.gmtime(began)) + f"-{int(began % 1 * 1000):03}"


def save_run(layout: WorkspacePaths, run: Run) -> None:
    content = json.dumps(msgspec.to_builtins(run)).encode()
    state_file.write_atomically(layout.root / "runs" / f"{run.name}.json", content)
    for old in run_files(layout)[:-KEPT_RUNS]:
        old.unlink(missing_ok=True)


def run_files(layout: WorkspacePaths) -> list[Path]:
    """Oldest first. A file's stem is the run's name."""
    return sorted((layout.root / "runs").glob("*.json"))


def load_run(file: Path) -> Run:
    try:
        run = msgspec.convert(json.loads(file.read_bytes()), Run)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise RockError(f"{file} is not the record of a run: {error}") from None
    if run.version > VERSION:
        raise RockError(f"{file} was written by a newer rock", "upgrade rock")
    return run


class Measures:
    """How long each step took and how much memory it needed, when it last had work to do."""

    def __init__(self, layout: WorkspacePaths) -> None:
        self._file = layout.root / "measures"
        stored = state_file.load(self._file) or {}
        self._steps = {StepId(Unit(*key[:3]), *key[3:]): value for key, value in stored.items()}

    def seconds(self, clean: bool = False) -> dict[StepId, float]:
        """With `clean`, a build's time from nothing rather than that of its last increment."""
        return {step: each["clean" if clean else "last"] for step, each in self._steps.items()}

    def peak_memory(self, step: StepId) -> int:
        return int(self._steps[step]["memory"]) if step in self._steps else 0

    def learn(self, outcomes: Mapping[StepId, Outcome]) -> None:
        for step, outcome in outcomes.items():
            if outcome.status in ("built", "passed"):
                known = self._steps.get(step) if outcome.mode == "incremental" else None
                self._steps[step] = {
                    "last": outcome.seconds,
                    "clean": known["clean"] if known else outcome.seconds,
                    "memory": max(outcome.peak_memory, known["memory"] if known else 0),
                }
            elif outcome.saved and step not in self._steps:
                self._steps[step] = {"last": outcome.saved, "clean": outcome.saved, "memory": 0}
        with suppress(OSError):
            state_file.save(
                self._file, {(*s.unit, s.kind, s.part): v for s, v in self._steps.items()}
            )
