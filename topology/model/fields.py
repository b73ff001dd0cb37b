"""Base classes for a topology's tables, and field types for durations and sizes."""

import re
from typing import Annotated, Any

from msgspec import Meta, Struct

Strings = tuple[str, ...]


class Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One of rock's own tables, where an unknown key is an error."""


class OpenTable(Struct, frozen=True, kw_only=True):
    """One of TheRock's tables. TheRock adds keys over time, so an unknown key is only a warning."""


def doc(text: str, **constraints: Any) -> Meta:
    """Describe a key, for the JSON Schema and the reference that is made from it."""
    return Meta(description=text, **constraints)


def shaped(pattern: str, like: str) -> Meta:
    """Constrain a string to a regex. `like` describes a valid value, for error messages."""
    return Meta(pattern=pattern, extra={"like": like})


_NUMBER = r"\d{1,15}(?:\.\d{1,9})?"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
DURATION = rf"^(?:{_NUMBER} ?[smhdSMHD] ?)+$"
SIZE = rf"^{_NUMBER} ?[kmgtKMGT][iI]?[bB]?$"

Duration = Annotated[str, shaped(DURATION, 'a duration such as "90s", "45m" or "1h30m"')]
Size = Annotated[str, shaped(SIZE, 'a size such as "512M" or "2G"')]


def seconds(duration: str) -> float:
    parts = re.findall(rf"({_NUMBER}) ?(\w)", duration.lower())
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def size_in_bytes(size: str) -> int:
    number, unit = re.findall(rf"({_NUMBER}) ?(\w)", size.lower())[0]
    return int(float(number) * 1024 ** (1 + "kmgt".index(unit)))
