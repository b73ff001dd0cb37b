"""The one type of recorded times: for timings files, the CI history and a suite's last run."""

from typing import Annotated

from msgspec import Meta

Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Timings = dict[str, Seconds]
"""The time that each case or step took, by name."""


def longest(one: Timings, other: Timings) -> Timings:
    """Merge two sets of times. The longer time wins, so their order does not matter."""
    return one | {name: max(time, one.get(name, 0)) for name, time in other.items()}
