"""The cache of test results: lists of cases, and passes.

It has two levels, which use the same records. A suite's key covers its entire trees, so a hit costs
one lookup. A program's key leaves the trees out, and its record has the footprint in their place.
At both levels a record names the host's libraries, and a key has one variant for each kind of host.

A pass is filed under all the cases that were selected with it, so a filtered run never counts as a
pass of the suite.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import count
from typing import TypeVar

import msgspec

from tasks.cache.store import Store
from tasks.fs.digests import digest_value
from tasks.test.cases import Case, CaseResult
from tasks.test.footprints import Footprint
from topology.testing.plan import TIERS, SuitePlan, is_below

SECTION = "tests"
COMPLETE = 0
"""The part number of a pass that has every selected case. Shards count from 1."""


class CaseList(msgspec.Struct, frozen=True):
    cases: tuple[Case, ...]
    footprint: Footprint


class Pass(msgspec.Struct, frozen=True):
    cases: tuple[str, ...] = ()
    results: tuple[CaseResult, ...] = ()
    footprint: Footprint = Footprint()


TestRecord = TypeVar("TestRecord", CaseList, Pass)


def joined(passes: Iterable[Pass]) -> Pass:
    """One pass of a suite, from passes of its parts. Only the host's files are kept."""
    passes = list(passes)
    return Pass(
        tuple(dict.fromkeys(name for each in passes for name in each.cases)),
        tuple({result.name: result for each in passes for result in each.results}.values()),
        of_host(each.footprint for each in passes),
    )


def of_host(footprints: Iterable[Footprint]) -> Footprint:
    host: dict[str, str] = {}
    workspace = ""
    for footprint in footprints:
        workspace = workspace or footprint.workspace
        for path, digest in footprint.host.items():
            # Shards may have run on machines that differ.
            host[path] = digest if host.get(path, digest) == digest else "several"
    return Footprint(host=host, workspace=workspace)


class TestCache:
    """The records under one key, of a suite or of a program."""

    def __init__(self, store: Store, key: str, changes: Callable[[Footprint], list[str]]) -> None:
        """`changes` says what differs here from a footprint."""
        self._store = store
        self._key = key
        self._changes = changes
        self.stale: list[str] = []
        """Of the records that were found and rejected, the shortest list of differences."""

    def get_cases(self) -> CaseList | None:
        return self._get(self._key, CaseList)

    def put_cases(self, record: CaseList) -> None:
        self._put(self._key, record)

    def get_passes(
        self, plan: SuitePlan, listed: Sequence[Case], chosen: Sequence[Case], parts: int = 1
    ) -> dict[int, Pass]:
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

    def put_pass(self, record: Pass, chosen: Sequence[Case], part: int = COMPLETE) -> None:
        self._put(digest_value([self._selection(chosen), part]), record)

    def _selection(self, cases: Iterable[Case]) -> str:
        return digest_value([self._key, sorted((each.name, each.definition) for each in cases)])

    def _get(self, name: str, kind: type[TestRecord]) -> TestRecord | None:
        def is_valid(record: TestRecord) -> bool:
            changes = self._changes(record.footprint)
            if changes and not 0 < len(self.stale) <= len(changes):
                self.stale = changes
            return not changes

        return self._store.get_variant(SECTION, name, kind, is_valid)

    def _put(self, name: str, record: CaseList | Pass) -> None:
        variant = digest_value(msgspec.to_builtins(record.footprint))
        with suppress(OSError):  # A store that cannot be written to only costs a second run.
            self._store.put_variant(SECTION, name, variant, record)
