"""Several records under one key, as in a manifest of ccache.

Steps with one key may have used different host files. Each such variant keeps its own record, so
two kinds of machine share a cache without evicting each other.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

Record = TypeVar("Record", bound=msgspec.Struct)
_MOST_VARIANTS = 16


class Variants(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    variants: tuple[tuple[str, Any], ...] = ()
    """Each variant's name and record, newest first."""

    def find(
        self, kind: type[Record], usable: Callable[[Record], bool]
    ) -> tuple[str, Record] | None:
        for name, body in self.variants:
            with suppress(msgspec.ValidationError):
                if usable(record := msgspec.convert(body, kind)):
                    return name, record
        return None

    def adding(self, name: str, record: msgspec.Struct) -> "Variants":
        """A known variant keeps its position, so that adding it again changes no byte."""
        known, body = dict(self.variants), msgspec.to_builtins(record)
        merged = known | {name: body} if name in known else {name: body} | known
        return Variants(tuple(merged.items())[:_MOST_VARIANTS])
