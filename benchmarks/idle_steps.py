"""The CPU time of 500 steps that do nothing, at -j192 and at -j4, for several graph shapes."""

import statistics
import time
from collections.abc import Callable

from tasks.engine.doit_loader import run_steps
from tasks.engine.runner import StepRunner
from tasks.process.jobserver import Jobserver
from tasks.steps.events import Outcome, StepId
from tasks.steps.step import Step
from topology.graph.units import Unit

STEPS = 500
NOTHING = Outcome(status="up-to-date", reason="")
SHAPES: dict[str, Callable[[int], list[int]]] = {
    "independent": lambda n: [],
    "chain": lambda n: [n - 1] if n else [],
    "ten layers": lambda n: [n - 50, n - n % 50 - 50 + (n + 1) % 50] if n >= 50 else [],
    "tree": lambda n: [(n - 1) // 3] if n else [],
    "chain, then fan": lambda n: [min(n - 1, 249)] if n else [],
}


class CurrentRecord:
    def read(self) -> dict[str, str]:
        return {}

    def reuse(self) -> Outcome:
        return NOTHING

    def withdraw(self) -> None:
        pass


def cpu_seconds(
    needs: Callable[[int], list[int]], jobs: int, record: CurrentRecord | None
) -> float:
    ids = [StepId(Unit(f"a{n}"), "build") for n in range(STEPS)]
    steps = [
        Step(ids[n], tuple(ids[each] for each in needs(n)), lambda _: NOTHING, record=record)
        for n in range(STEPS)
    ]
    began = time.process_time()
    run_steps(StepRunner(steps, Jobserver(jobs, 1 << 40), {}, lambda _: None), jobs, jobs)
    return time.process_time() - began


def main() -> None:
    for kind, record in (("up to date", CurrentRecord()), ("empty actions", None)):
        for shape, needs in SHAPES.items():
            pairs = [[cpu_seconds(needs, jobs, record) for jobs in (192, 4)] for _ in range(3)]
            many, few = map(statistics.median, zip(*pairs, strict=True))
            print(f"{kind:14} {shape:16} {many / few:5.2f}x  {many:.3f} / {few:.3f} s")


if __name__ == "__main__":
    main()
