"""The contents of a report, which every format renders."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import msgspec

from rock.reports import timing
from rock.reports.alarm import Alarm, BaselineComparison
from tasks.workspace.history import RunRecord, StepRecord

_MAX_SLOWEST = 50


@dataclass(frozen=True)
class RunReport:
    run: RunRecord
    alarms: list[Alarm]
    comparison: BaselineComparison | None = None
    workers: tuple[int, ...] = ()
    """The numbers of workers to simulate."""

    @cached_property
    def critical_path(self) -> list[StepRecord]:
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
            "critical_path": {"seconds": round(self.path_seconds, 3), "steps": path},
            "cache": {key: round(value, 3) for key, value in timing.cache_use(self.run).items()},
            "costs": [
                {"artifact": artifact, "target": target, "seconds": round(seconds, 3)}
                for artifact, targets in timing.costs(self.run).items()
                for target, seconds in targets.items()
            ],
            "slowest_files": [each._asdict() for each in self.slowest("build")],
            "slowest_tests": [each._asdict() for each in self.slowest("test")],
            "alarms": list(map(asdict, self.alarms)),
            "comparison": self.comparison and asdict(self.comparison),
            "simulations": [
                {"workers": count, "seconds": round(seconds, 3)}
                for count, seconds in self.simulations.items()
            ],
        }
