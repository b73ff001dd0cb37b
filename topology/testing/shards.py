"""Recorded times, and how they split cases into shards.

The split depends only on the cases, the timings and the count, and uses integer microseconds, so
machines with the same inputs compute the same split.
"""

import heapq
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

MOST_SHARDS = 256
# Runners round to milliseconds, but thousands of cases of 0 ms still add up.
_MIN_MICROSECONDS = 100
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Timings = dict[str, Seconds]
"""The time that each case or step took, by name."""


def split(groups: Sequence[Sequence[str]], timings: Timings, count: int) -> list[set[str]]:
    """The cases of each group stay together. A case without a timing counts as an average one.

    The longest group goes first, each to the lightest shard. By Graham's bound, the longest shard
    is then within 4/3 of the best that any split could do.
    """
    timed = (case for group in groups for case in group if case in timings)
    known = {case: round(timings[case] * 1e6) or _MIN_MICROSECONDS for case in timed}
    average = sum(known.values()) // len(known) if known else 1
    weighed = ((sum(known.get(case, average) for case in group), group) for group in groups)
    shards: list[set[str]] = [set() for _ in range(count)]
    loads = [(0, index) for index in range(count)]
    for weight, group in sorted(weighed, key=lambda each: (-each[0], sorted(each[1]))):
        load, index = loads[0]
        heapq.heapreplace(loads, (load + weight, index))
        shards[index].update(group)
    return shards


def fewest_within(budget: float, timings: Timings) -> int:
    """The fewest shards that each fit a budget. No split can beat the longest case."""
    limit = max(budget, *timings.values(), 0.001)
    groups = [[case] for case in timings]
    for count in range(max(1, int(sum(timings.values()) // limit)), MOST_SHARDS):
        if all(sum(timings[c] for c in shard) <= limit for shard in split(groups, timings, count)):
            return count
    return MOST_SHARDS
