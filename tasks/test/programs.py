"""The lists of cases and the passes of single test programs, which outlive changes to a tree."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TypeVar

from tasks.cache.records import Present, Record
from tasks.fs.digests import digest_value
from tasks.keys.footprint import Footprint
from tasks.steps.progress import AT_ONCE
from tasks.test.cases import Case, CaseResult, any_failed
from tasks.test.footprints import TestedFiles, Usage
from tasks.test.results_cache import COMPLETE, CaseList, Pass, TestCache, joined
from topology.testing.plan import SuitePlan

T = TypeVar("T")


def by_program(cases: Iterable[Case]) -> dict[str, list[Case]]:
    programs: dict[str, list[Case]] = {}
    for case in cases:
        programs.setdefault(case.program, []).append(case)
    return programs


def _parts(shards: Iterable[Sequence[Case]]) -> dict[str, list[list[Case]]]:
    """Each program's cases, in one list for each shard that has some."""
    parts: dict[str, list[list[Case]]] = {}
    for shard in shards:
        for program, cases in by_program(shard).items():
            parts.setdefault(program, []).append(cases)
    return parts


@dataclass
class ProgramLookup:
    passes: dict[str, Record[Pass]] = field(default_factory=dict)
    pending: list[Case] = field(default_factory=list)
    """The cases of the programs that have no pass."""
    stale: dict[str, list[str]] = field(default_factory=dict)
    """For a program with an outdated pass, the files that differ."""


class ProgramCache:
    def __init__(self, present: Present, plan: SuitePlan, key: str, files: TestedFiles) -> None:
        """`key` is the suite's key without its trees."""
        self._store = present.store
        self._present = replace(present, files=files.describe_all)
        self._plan = plan
        self._key = digest_value([key, files.environment])
        self.files = files

    def version(self, program: str) -> str:
        """Changes with the program's bytes, if the program is a file of the tree."""
        return self.files.describe(f"{self.files.main}/{program}") or ""

    def _listing_cache(self, listing: str, valid_only: bool = True) -> TestCache:
        key = digest_value([self._key, "listing", listing])
        return TestCache(self._present if valid_only else Present(self._store, None), key)

    def _pass_cache(self, program: str) -> TestCache:
        """With the bytes in the key, the passes of many branches do not evict each other."""
        key = digest_value([self._key, program, self.version(program)])
        return TestCache(self._present, key)

    def _each(self, function: Callable[[str], T], names: Iterable[str]) -> dict[str, T]:
        """Lookups in a remote cache overlap."""
        names = list(names)
        with ThreadPoolExecutor(AT_ONCE) as pool:
            values = (pool.map if self._store.remote else map)(function, names)
            return dict(zip(names, values, strict=True))

    def get_listings(
        self, names: Iterable[str], valid_only: bool = True
    ) -> dict[str, Record[CaseList]]:
        found = self._each(lambda name: self._listing_cache(name, valid_only).get_cases(), names)
        return {name: record for name, record in found.items() if record}

    def put_listing(self, name: str, cases: Sequence[Case], usage: Usage) -> None:
        if isinstance(footprint := self.files.footprint(usage), Footprint):
            self._listing_cache(name).put_cases(Record(CaseList(tuple(cases)), footprint))

    def look_up(
        self,
        listed: Sequence[Case],
        shards: Sequence[Sequence[Case]],
        cases: Sequence[Case],
        failed: Container[str] = (),
    ) -> ProgramLookup:
        """Find passes for the `cases` of one of `shards`. A failure overrules an older pass."""
        listed_of, parts_of, cases_of = by_program(listed), _parts(shards), by_program(cases)
        lookup = ProgramLookup()

        def find(program: str) -> None:
            cache, names = self._pass_cache(program), {each.name for each in cases_of[program]}
            chosen, count = list(chain(*parts_of[program])), len(parts_of[program])
            passes = cache.get_passes(self._plan, listed_of[program], chosen, count)
            record = joined(passes.values())
            if names <= set(record.value.cases) and not any(name in failed for name in names):
                results = tuple(
                    e for e in record.value.results if e.name in names or e.name == program
                )
                lookup.passes[program] = Record(
                    Pass(tuple(sorted(names)), results), record.footprint
                )
            elif cache.stale:
                lookup.stale[program] = cache.stale

        self._each(find, cases_of)
        # A case may rely on the others of its group, so their programs run together.
        while True:
            groups = {c.group for c in cases if c.group and c.program not in lookup.passes}
            tied = {c.program for c in cases if c.group in groups} & lookup.passes.keys()
            if not tied:
                break
            lookup.passes = {p: record for p, record in lookup.passes.items() if p not in tied}
        lookup.pending = [case for case in cases if case.program not in lookup.passes]
        return lookup

    def withdraw(self, listed: Sequence[Case], chosen: Sequence[Case], failed: set[str]) -> None:
        listed_of, chosen_of = by_program(listed), by_program(chosen)
        for program in {case.program for case in chosen if case.name in failed}:
            cache = self._pass_cache(program)
            cache.withdraw_passes(self._plan, listed_of[program], chosen_of[program], failed)

    def record(
        self,
        shards: Sequence[Sequence[Case]],
        cases: Sequence[Case],
        results: Sequence[CaseResult],
        usage: Mapping[str, Usage],
    ) -> dict[str, str]:
        """Record the programs of `cases` that passed. Gives the reason for each that cannot be."""
        cases_of, program_of = by_program(cases), {each.name: each.program for each in cases}
        results_of: dict[str, list[CaseResult]] = {}
        for result in results:
            results_of.setdefault(program_of.get(result.name, result.name), []).append(result)
        if results_of.keys() - cases_of.keys():
            return {}  # Something failed outside the programs, such as a fixture.
        parts_of, unknown = _parts(shards), {}
        for program, own in results_of.items():
            footprint = self.files.footprint(usage.get(program, Usage(unknown="it was not seen")))
            if isinstance(footprint, str):
                unknown[program] = footprint
            elif not any_failed(own):
                parts = parts_of[program]
                part = parts.index(cases_of[program]) + 1 if parts[1:] else COMPLETE
                record = Record(
                    Pass(tuple(each.name for each in cases_of[program]), tuple(own)), footprint
                )
                self._pass_cache(program).put_pass(record, list(chain(*parts)), part)
        return unknown
