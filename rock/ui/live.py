"""The live view: what is running, how far each inner build is, and the time left."""

import time
from dataclasses import dataclass
from typing import TextIO

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from rock.ui.output import duration
from rock.ui.steps import Line, label
from tasks.steps.events import Event, Finished, Planned, Progress, Started, StepId
from tasks.steps.priority import priorities


@dataclass
class _RunningStep:
    since: float
    text: str
    done: int = 0
    total: int = 0

    def seconds_left(self, estimate: float | None) -> float | None:
        spent = time.monotonic() - self.since
        if self.done and (estimate is None or spent > estimate):
            return spent * (self.total - self.done) / self.done if self.total else None
        return None if estimate is None else max(0.0, estimate - spent)


class LiveView:
    def __init__(self, stream: TextIO) -> None:
        self._console = Console(file=stream, highlight=False)
        self._plan = Planned({}, {}, 1)
        self._running: dict[StepId, _RunningStep] = {}
        self._finished: set[StepId] = set()
        self._spinner = Spinner("dots", style="cyan")
        self._live = Live(
            console=self._console,
            get_renderable=self._draw,
            transient=True,
            refresh_per_second=6,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def update(self, event: Event) -> None:
        match event:
            case Planned():
                self._plan = event
            case Started(step, reason):
                self._running[step] = _RunningStep(time.monotonic(), reason)
                self._live.start()
            case Progress(step, text, done, total) if step in self._running:
                self._running[step] = _RunningStep(self._running[step].since, text, done, total)
            case Finished(step):
                self._running.pop(step, None)
                self._finished.add(step)

    def print(self, lines: list[Line]) -> None:
        for line in lines:
            self._console.print(Text.assemble(*line), soft_wrap=True)

    def stop(self) -> None:
        self._live.stop()

    def _draw(self) -> RenderableType:
        running = dict(self._running)
        table = Table.grid(padding=(0, 1), expand=True)
        for _ in range(4):
            table.add_column(no_wrap=True)
        table.add_column(no_wrap=True, overflow="ellipsis", ratio=1)
        for step, each in running.items():
            count = f"{100 * each.done // each.total}% " if each.total else ""
            table.add_row(
                self._spinner,
                Text(label(step), "bold"),
                ProgressBar(each.total, each.done, width=20) if each.total else "",
                duration(time.monotonic() - each.since),
                Text(count + each.text, "dim"),
            )
        footer = f"{len(self._finished)} of {len(self._plan.needs)} steps done"
        if left := self._time_left(running):
            footer += f", about {duration(left)} left"
        return Group(table, Text(footer, "dim"))

    def _time_left(self, running: dict[StepId, _RunningStep]) -> float:
        """The critical path of the remaining steps. An unknown duration counts as zero."""
        estimates = self._plan.estimates
        seconds = {
            step: 0.0 if step in self._finished else estimates.get(step, 0.0)
            for step in self._plan.needs
        }
        for step, each in running.items():
            seconds[step] = each.seconds_left(estimates.get(step)) or 0.0
        return max(priorities(self._plan.needs, seconds).values(), default=0.0)
