"""Patterns for the names of test cases.

As in gtest's own filter, `*` and `?` are the only wildcards, since names hold `/` and `[`.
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
    """Whether a rule's patterns fit a whole name, or what follows a `::`. None fits all."""
    starts = (0, *(each.end() for each in re.finditer(SEPARATOR, case)))
    return not patterns or any(_compiled(patterns).match(case, start) for start in starts)


def passes(filters: Strings, case: str) -> bool:
    """Whether a name holds one of some filters, and none of those that start with `!`."""

    def holds(some: list[str]) -> bool:
        return bool(_compiled(tuple(f"*{each}*" for each in some), re.IGNORECASE).match(case))

    wanted = [each for each in filters if not each.startswith("!")]
    unwanted = [each[1:] for each in filters if each.startswith("!")]
    return (not wanted or holds(wanted)) and not (unwanted and holds(unwanted))
