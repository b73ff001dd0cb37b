"""Test cases and their results."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, get_args

import msgspec
from msgspec.structs import replace

from tasks.steps.step import StepFailed

CaseStatus = Literal[
    "passed", "failed", "flaky", "expected-failure", "unexpected-pass", "skipped", "excluded"
]
NOT_RUN = ("skipped", "excluded")


class SuitePathMissing(StepFailed):
    """A program or folder that a suite names does not exist. This fails even without a GPU."""


class Case(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    group: str = ""
    """Cases of one group go into one shard."""
    locks: tuple[str, ...] = ()
    """No two cases that name a lock run at once."""
    serial: bool = False
    """No other case of the artifact may run at the same time."""
    definition: str = ""
    """What else identifies the case, such as a digest of its command. It is in the key."""
    program: str = ""
    """The cases of one program share a pass. Usually this is a path in the tested tree."""
    needs: tuple[str, ...] = ()
    """Other programs whose files count for this case, such as its fixtures."""


class CaseResult(msgspec.Struct, frozen=True, omit_defaults=True):
    """A failure outside any case is a result too, named after its program or suite."""

    name: str
    status: CaseStatus
    seconds: float = 0.0
    message: str = ""
    output: str = ""
    """The part of a failing case's output that explains the failure."""
    missing: tuple[str, ...] = ()
    """Libraries that the case needs and the prefix lacks."""
    cached: bool = False
    """Whether this is the result of an earlier run."""


def unique_names(names: Iterable[str]) -> list[str]:
    """Number repeated names, as in "a (2)". Tests in two folders may have the same name."""
    unique: dict[str, None] = {}
    counts: Counter[str] = Counter()
    for name in names:
        numbered = name
        while numbered in unique:
            counts[name] += 1
            numbered = f"{name} ({counts[name] + 1})"
        unique[numbered] = None
    return list(unique)


def with_unique_names(results: list[CaseResult]) -> list[CaseResult]:
    names = unique_names(each.name for each in results)
    return [replace(each, name=name) for each, name in zip(results, names, strict=True)]


def tally(results: Iterable[CaseResult]) -> dict[str, int]:
    counts = Counter(each.status for each in results)
    return {"cases": counts.total(), **{status: counts[status] for status in get_args(CaseStatus)}}


def any_ran(results: Iterable[CaseResult]) -> bool:
    return any(each.status not in NOT_RUN for each in results)


def any_failed(results: Iterable[CaseResult]) -> bool:
    return any(each.status == "failed" for each in results)


def in_words(counts: dict[str, int]) -> str:
    """Such as "3 passed, 1 failed"."""
    plurals = {"expected-failure": "expected failures", "unexpected-pass": "unexpected passes"}
    return ", ".join(
        f"{count:,} {plurals.get(status, status) if count > 1 else status.replace('-', ' ')}"
        for status, count in counts.items()
        if count and status != "cases"
    )
