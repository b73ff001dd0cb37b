"""Patterns for the names of test cases.

As in gtest's own filter, `*` and `?` are the only wildcards, since names contain `/` and `[`.
"""

import fnmatch
import re
from functools import cache

from topology.model.fields import Strings

SEPARATOR = "::"
"""Between a case's program or file and the rest of its name."""


@cache
def _compiled(patterns: Strings, flags: int = 0) -> re.Pattern[str]:
    translated = (fnmatch.translate(each.replace("[", "[[]")) for each in patterns)
    return re.compile("|".join(translated), flags)


def covers(patterns: Strings, case: str) -> bool:
    """True if there is no pattern, or one matches the full name or the part after a `::`."""
    starts = (0, *(each.end() for each in re.finditer(SEPARATOR, case)))
    return not patterns or any(_compiled(patterns).match(case, start) for start in starts)


def matches_filters(filters: Strings, case: str) -> bool:
    """True if a name contains one of the filters, and none of those that start with `!`."""

    def contains(some: list[str]) -> bool:
        return bool(_compiled(tuple(f"*{each}*" for each in some), re.IGNORECASE).match(case))

    wanted = [each for each in filters if not each.startswith("!")]
    unwanted = [each[1:] for each in filters if each.startswith("!")]
    return (not wanted or contains(wanted)) and not (unwanted and contains(unwanted))
