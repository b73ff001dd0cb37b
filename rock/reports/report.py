"""The contents of a report, which every format renders."""

from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from rock.reports import timing
from rock.reports.alarm import Alarm, BaselineComparison
from rock.ui.output import counted
from tasks.workspace.history import RecordedRun, RecordedStep
from topology.graph.units import walk

_MAX_SLOWEST = 50
_WORST_FIRST = ("failed", "cut off", "skipped")


class Failure(NamedTuple):
    step: RecordedStep
    blocked: list[str]
    """The steps that were skipped and need this one, directly or not."""
    rerun: str
    """A record from an older rock has only the command of the whole run."""


@dataclass(frozen=True)
class RunReport:
    run: RecordedRun
    alarms: list[Alarm]
    comparison: BaselineComparison | None = None
    workers: tuple[int, ...] = ()
    """The numbers of workers to simulate."""

    @cached_property
    def counts(self) -> str:
        """The steps by status, the worst first: "6 steps: 1 failed, 2 skipped, 3 built"."""
        if not self.run.steps:
            return "nothing to do" if self.run.status == "passed" else "no step is on record"
        counts = Counter(step.label for step in self.run.steps)
        labels = [*(each for each in _WORST_FIRST if each in counts), *sorted(counts)]
        each = ", ".join(f"{counts[label]:,} {label}" for label in dict.fromkeys(labels))
        return f"{counted(counts.total(), 'step')}: {each}"

    @cached_property
    def failures(self) -> list[Failure]:
        """In the order in which they happened."""
        waiting: dict[str, list[str]] = defaultdict(list)
        for step in self.run.steps:
            for need in step.needs if step.status == "skipped" else ():
                waiting[need].append(step.id)
        command = self.run.command
        failed = (step for step in self.run.steps if step.status == "failed")
        return [
            Failure(step, walk(waiting[step.id], waiting.__getitem__), step.rerun or command)
            for step in sorted(failed, key=lambda each: each.end)
        ]

    @cached_property
    def critical_path(self) -> list[RecordedStep]:
        return timing.critical_path(self.run)

    @cached_property
    def lanes(self) -> dict[str, int]:
        """A row for each step that did work. The critical path has row 0 to itself."""
        critical = {step.id: 0 for step in self.critical_path if step.worked}
        others = timing.lanes(s for s in self.run.steps if s.worked and s.id not in critical)
        return critical | {name: row + 1 for name, row in others.items()}

    @cached_property
    def path_seconds(self) -> float:
        return sum(step.seconds for step in self.critical_path)

    @cached_property
    def simulations(self) -> dict[int, float]:
        return {count: timing.simulate(self.run, count) for count in self.workers}

    def slowest(self, kind: str) -> list[timing.SlowItem]:
        return timing.slowest(self.run, kind, _MAX_SLOWEST)

    def as_json(self) -> dict[str, Any]:
        path = [step.id for step in self.critical_path if step.worked]
        return {
            **msgspec.to_builtins(self.run),
            "failures": [
                {"step": step.id, "blocked": blocked, "rerun": rerun}
                for step, blocked, rerun in self.failures
            ],
            "critical_path": {"seconds": round(self.path_seconds, 3), "steps": path},
            "cache": {key: round(value, 3) for key, value in timing.cache_use(self.run).items()},
            "compiler_cache": timing.compiler_cache_use(self.run),
            "costs": [
                {"artifact": artifact, "target": target, "seconds": round(seconds, 3)}
                for artifact, targets in timing.costs(self.run).items()
                for target, seconds in targets.items()
            ],
            "slowest_files": [
                {"name": name, "seconds": seconds, "unit": unit}
                for name, seconds, unit, _ in self.slowest("build")
            ],
            "slowest_tests": [each._asdict() for each in self.slowest("test")],
            "alarms": list(map(asdict, self.alarms)),
            "comparison": self.comparison and asdict(self.comparison),
            "simulations": [
                {"workers": count, "seconds": round(seconds, 3)}
                for count, seconds in self.simulations.items()
            ],
        }
