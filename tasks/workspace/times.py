"""Measured times: those of steps in this workspace, and the timings file, with those of cases.

Shards on different machines read the same timings file, to agree on the split.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from tasks.fs import state_file
from tasks.steps.events import Outcome, StepId
from tasks.workspace.paths import WorkspacePaths
from topology.errors import RockError
from topology.graph.units import Unit
from topology.testing.shards import Timings, longest

_MAX_BYTES = 256 << 20


class Measures:
    """The time and peak memory of each step, from the last run in which it did work."""

    def __init__(self, paths: WorkspacePaths) -> None:
        self._file = paths.root / "measures"
        stored = state_file.load(self._file) or {}
        self._steps = {StepId(Unit(*key[:3]), *key[3:]): value for key, value in stored.items()}

    def seconds(self, clean: bool = False) -> dict[StepId, float]:
        """With `clean`, the time of the last clean build, not of the last incremental one."""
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


class _TimingsFile(msgspec.Struct):
    version: Literal[1]
    suites: dict[str, Timings]


def read_timings(files: Iterable[Path]) -> dict[str, Timings]:
    """Seconds by suite and case."""
    merged: dict[str, Timings] = {}
    for file in files:
        try:
            if file.stat().st_size > _MAX_BYTES:
                raise ValueError(f"it is larger than {_MAX_BYTES >> 20} MiB")
            suites = msgspec.convert(json.loads(file.read_bytes()), _TimingsFile).suites
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            message = f"{file} is not a file of timings: {error}"
            raise RockError(message, "rock test --write-timings FILE writes one") from None
        for suite, cases in suites.items():
            merged[suite] = longest(merged.get(suite, {}), cases)
    return merged


def timings_json(suites: Mapping[str, Timings]) -> bytes:
    text = json.dumps({"version": 1, "suites": suites}, indent=1, sort_keys=True)
    return f"{text}\n".encode()


def write_timings(file: Path, suites: Mapping[str, Timings]) -> None:
    state_file.write_atomically(file.absolute(), timings_json(suites))
