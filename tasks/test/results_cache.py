"""The cache of test results: lists of cases, and passes.

It has two levels, which use the same records. A suite's key covers its entire trees, so a hit costs
one lookup. A program's key leaves the trees out, and its record has the footprint in their place.
At both levels a record has the host's facts, and a key has one record for each kind of host.

A pass is filed under all the cases that were selected with it, so a filtered run never counts as a
pass of the suite.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count
from typing import TypeVar

import msgspec

from tasks.cache import records
from tasks.cache.records import Present, Record
from tasks.fs.digests import digest_value
from tasks.keys.footprint import UNSETTLED, Footprint
from tasks.test.cases import Case, CaseResult
from topology.testing.plan import TIERS, SuitePlan, is_below

SECTION = "tests"
COMPLETE = 0
"""The part number of a pass that has every selected case. Shards count from 1."""


class CaseList(msgspec.Struct, frozen=True):
    cases: tuple[Case, ...]


class Pass(msgspec.Struct, frozen=True):
    cases: tuple[str, ...] = ()
    results: tuple[CaseResult, ...] = ()


T = TypeVar("T", CaseList, Pass)


def joined(passes: Iterable[Record[Pass]]) -> Record[Pass]:
    """One pass of a suite, from passes of its parts. Only the host's facts are kept."""
    passes = list(passes)
    names = dict.fromkeys(name for each in passes for name in each.value.cases)
    results = {result.name: result for each in passes for result in each.value.results}
    whole = Pass(tuple(names), tuple(results.values()))
    return Record(whole, of_host(each.footprint for each in passes))


def of_host(footprints: Iterable[Footprint]) -> Footprint:
    host: dict[str, str] = {}
    workspace = ""
    for footprint in footprints:
        workspace = workspace or footprint.workspace
        for name, value in footprint.host.items():
            # Shards may have run on machines that differ.
            host[name] = value if host.get(name, value) == value else UNSETTLED
    return Footprint(host=host, workspace=workspace)


class TestCache:
    """The records under one key, of a suite or of a program."""

    def __init__(self, present: Present, key: str) -> None:
        self._present = present
        self._key = key
        self.stale: list[str] = []
        """Of the records that were found and rejected, the shortest list of reasons."""

    def get_cases(self) -> Record[CaseList] | None:
        return self._get(self._key, CaseList)

    def put_cases(self, record: Record[CaseList]) -> None:
        self._put(self._key, record)

    def get_passes(
        self, plan: SuitePlan, listed: Sequence[Case], chosen: Sequence[Case], parts: int = 1
    ) -> dict[int, Record[Pass]]:
        """A complete pass of the chosen cases or of a higher tier, or else the passes of shards.

        `parts` is the number of shards now. Passes of any other number are found too.
        """
        tiers = (tier for tier in TIERS if not is_below(tier, plan.tier))
        wider = ([c for c in listed if not plan.why_excluded(c.name, tier)] for tier in tiers)
        own = self._selection(chosen)
        for selection in dict.fromkeys([own, *map(self._selection, wider)]):
            if complete := self._get(digest_value([selection, COMPLETE]), Pass):
                return {COMPLETE: complete}
        found = {}
        for part in count(1):
            if record := self._get(digest_value([own, part]), Pass):
                found[part] = record
            elif part >= parts:
                break
        return found

    def put_pass(self, record: Record[Pass], chosen: Sequence[Case], part: int = COMPLETE) -> None:
        self._put(digest_value([self._selection(chosen), part]), record)

    def withdraw_passes(
        self, plan: SuitePlan, listed: Sequence[Case], chosen: Sequence[Case], failed: set[str]
    ) -> None:
        """Some cases have failed, so no pass that holds here and has one of them is true."""
        tiers = ([c for c in listed if not plan.why_excluded(c.name, tier)] for tier in TIERS)
        for selection in dict.fromkeys(map(self._selection, [chosen, *tiers])):
            for part in count(COMPLETE):
                name = digest_value([selection, part])
                if not self._withdraw(name, failed) and part > COMPLETE:
                    break

    def _withdraw(self, name: str, failed: set[str]) -> bool:
        """False if there is no record under the name."""
        present, found = self._present, []

        def withdraw(record: Record[Pass]) -> list[str]:
            if not (present.why_not(record) or failed.isdisjoint(record.value.cases)):
                records.withdraw(present.store, record, "it has failed since it passed")
            found.append(record.id)
            return found

        records.find(present.store, SECTION, name, Pass, withdraw)
        return bool(found)

    def _selection(self, cases: Iterable[Case]) -> str:
        return digest_value([self._key, sorted((each.name, each.definition) for each in cases)])

    def _get(self, name: str, kind: type[T]) -> Record[T] | None:
        found, reasons = records.find(
            self._present.store, SECTION, name, kind, self._present.why_not
        )
        if reasons and not 0 < len(self.stale) <= len(reasons):
            self.stale = reasons
        return found

    def _put(self, name: str, record: Record[T]) -> None:
        with suppress(OSError):  # A store that cannot be written to only costs a second run.
            records.put(self._present.store, SECTION, name, record)
