"""A record is what a step made, with its footprint. It serves for as long as that holds.

Several records may stand under one key, as in a manifest of ccache. So two kinds of machine share
a cache without evicting each other.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from tasks.cache.store import Store
from tasks.fs.digests import digest_value
from tasks.keys.footprint import Describe, Footprint, differences

V = TypeVar("V")
WITHDRAWN = "withdrawn"
"""The section that names, by its id, each record that was shown to be wrong."""


class Record(msgspec.Struct, Generic[V], frozen=True):
    value: V
    footprint: Footprint = Footprint()
    id: str = msgspec.field(default_factory=lambda: os.urandom(16).hex())
    """The same in every copy, under whatever key and in whatever cache that is."""


class Withdrawal(msgspec.Struct, frozen=True):
    reason: str


@dataclass(frozen=True)
class Present:
    """What footprints are compared with."""

    store: Store
    host: Describe | None
    """None to accept any host."""
    files: Describe | None = None
    """None where the key covers the files."""
    workspace: str = ""

    def why_not(self, record: Record[Any], ask_remote: bool = True) -> list[str]:
        """Why a record does not hold here and now. Empty if it does."""
        footprint = record.footprint
        if footprint.workspace not in ("", self.workspace):
            return ["it is from an incremental build tree of another workspace"]
        for facts, describe in ((footprint.files, self.files), (footprint.host, self.host)):
            if describe and (changes := differences(facts, describe)):
                return changes
        if ask_remote or self.store.has(WITHDRAWN, record.id):
            withdrawal = self.store.get_record(WITHDRAWN, record.id, Withdrawal)
            return [withdrawal.reason] if withdrawal else []
        return []


def find(
    store: Store, section: str, key: str, kind: type[V], why_not: Callable[[Record[V]], list[str]]
) -> tuple[Record[V] | None, list[str]]:
    """The newest record that holds, or else the shortest list of reasons why one does not."""
    reasons: list[list[str]] = []

    def holds(record: Record[V]) -> bool:
        reasons.append(why_not(record))
        return not reasons[-1]

    found = store.get_variant(section, key, Record[kind], holds)  # type: ignore[valid-type]
    return found, min(reasons, key=len, default=[])


def put(store: Store, section: str, key: str, record: Record[Any]) -> None:
    """It replaces a record with the same footprint."""
    store.put_variant(section, key, digest_value(msgspec.to_builtins(record.footprint)), record)


def withdraw(store: Store, record: Record[Any], reason: str) -> None:
    """No copy of the record serves again, here or, after a push, wherever the cache is asked."""
    with suppress(OSError):
        store.put_record(WITHDRAWN, record.id, Withdrawal(reason))
