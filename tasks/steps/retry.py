"""Retries a transfer after a transient failure, with exponential backoff."""

from collections.abc import Callable
from typing import TypeVar

from tasks.steps.step import Context, Stopped

T = TypeVar("T")
_PAUSES = (0.5, 1.0, 2.0, 4.0)


class Transient(Exception):
    """A failure that a retry may fix."""


class Permanent(Exception):
    """A failure that no retry will fix."""


def with_retries(attempt: Callable[[], T], context: Context) -> T:
    for pause in _PAUSES:
        try:
            return attempt()
        except Transient as error:
            context.progress(f"{error}; trying again in {pause:g}s")
            if context.control.draining.wait(pause):
                raise Stopped from None
    return attempt()
