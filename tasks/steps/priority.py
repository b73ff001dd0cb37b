"""Step priorities: the step with the longest critical path ahead of it runs first."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

T = TypeVar("T", bound=Hashable)
_UNKNOWN_SECONDS = 1.0


def priorities(needs: Mapping[T, Iterable[T]], seconds: Mapping[T, float]) -> dict[T, float]:
    """The length of the critical path from each step on. `needs` lists dependencies first."""
    after = dict.fromkeys(needs, 0.0)
    lengths = {}
    for step in reversed(list(needs)):
        lengths[step] = after[step] + seconds.get(step, _UNKNOWN_SECONDS)
        for other in needs[step]:
            after[other] = max(after[other], lengths[step])
    return lengths
