"""Shows a download as the progress of whichever step is waiting for it."""

import time
from collections.abc import Callable
from contextvars import ContextVar

from tasks.fs.sizes import size_text
from tasks.steps.events import Started
from tasks.steps.step import Context

_WAITING: ContextVar[Context | None] = ContextVar("waiting", default=None)
AT_ONCE = 4
_EVERY_SECONDS = 0.25


def show_downloads_in(context: Context) -> None:
    """From now on, report the downloads that this thread starts as this step's progress."""
    _WAITING.set(context)


def reporter() -> Callable[[int, int], None]:
    """Raises `Stopped` if the run is interrupted. A quick download is not shown at all."""
    context, shown, announced = _WAITING.get(), time.monotonic(), False

    def report(done: int, total: int) -> None:
        nonlocal shown, announced
        if context and time.monotonic() - shown > _EVERY_SECONDS:
            shown, text = time.monotonic(), f"downloading {size_text(total)}"
            if not announced and context.began is None:
                context.emit(Started(context.step, text))
            announced = True
            context.progress(text, done, total)

    return report
