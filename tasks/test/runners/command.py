"""A shell line. It is one case, unless it reports its own."""

import re
import time
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from tasks.steps import logs
from tasks.test.cases import Case, CaseResult, CaseStatus, any_failed
from tasks.test.runners import junit
from tasks.test.test_env import Runner, Tail

_AUTOMAKE: dict[str, CaseStatus] = {
    "PASS": "passed",
    "SKIP": "skipped",
    "XFAIL": "expected-failure",
    "FAIL": "failed",
    "XPASS": "failed",
    "ERROR": "failed",
}
_AUTOMAKE_LINE = re.compile(rf"({'|'.join(_AUTOMAKE)}): (.+)")
_TAP_LINE = re.compile(r"(not )?ok\b *(\d*) *-? *(.*)")
_TAP_DIRECTIVE = re.compile(r"(?<!\\)# *(skip|todo)\S* *(.*)", re.IGNORECASE)
_TAP_PLAN = re.compile(r"1\.\.(\d{1,9})(?: *#.*)?")


class Command(Runner):
    reports_its_own = True

    def cases(self) -> list[Case]:
        # Two commands in one build tree would make the same files.
        return [Case(self.venue.shard.name, serial=self.venue.suite.tree == "build")]

    def run(self, names: list[str]) -> list[CaseResult]:
        venue, (name,) = self.venue, names
        report, began = venue.fresh_file("junit.xml"), time.monotonic()
        arguments = ["/bin/sh", "-e", "-c", venue.suite.command or ""]
        ending = venue.run(arguments, venue.directory(), {"ROCK_JUNIT": str(report)})
        took = round(time.monotonic() - began, 3)
        failure = venue.failure(name, f"the command {ending.words}", took)
        if venue.suite.report is None:
            return [CaseResult(name, "passed", took) if ending.status == 0 else failure]
        reader = _Tap if venue.suite.report == "tap" else _Automake
        output = reader(venue.commands.log, venue.commands.offset)
        if venue.suite.report == "junit":
            output.results = [
                junit.result_of(c, junit.full_name(c)) for c in junit.read_cases(report)
            ]
        else:
            output.finish()
        results = _numbered(output.results)
        if (
            ending.status is None
            or ending.status < 0
            or (ending.status and not any_failed(results))
        ):
            results.append(failure)
        elif fault := output.fault() or ("" if results else "it reported no case"):
            results.append(venue.failure(name, fault))
        return results


def _numbered(results: list[CaseResult]) -> list[CaseResult]:
    """Cases that share a name, as those of two folders may, are counted apart."""
    seen: Counter[str] = Counter()
    named = []
    for each in results:
        seen[each.name] += 1
        count = seen[each.name]
        named.append(each if count == 1 else replace(each, name=f"{each.name} ({count})"))
    return named


class _Automake(Tail):
    def __init__(self, log: Path, offset: int) -> None:
        super().__init__(log, offset)
        self.results: list[CaseResult] = []

    def take(self, line: bytes) -> None:
        self.read(logs.printable(line).rstrip())

    def read(self, line: str) -> None:
        if found := _AUTOMAKE_LINE.fullmatch(line):
            message = "" if found[1] == "PASS" else f"it was reported as {found[1]}"
            self.results.append(CaseResult(found[2], _AUTOMAKE[found[1]], message=message))

    def fault(self) -> str:
        return ""


class _Tap(_Automake):
    _planned: int | None = None
    _bailed = ""

    def read(self, line: str) -> None:
        if plan := _TAP_PLAN.fullmatch(line):
            self._planned = (self._planned or 0) + int(plan[1])
        elif line.lower().startswith("bail out!"):
            self._bailed = line
        elif found := _TAP_LINE.fullmatch(line):
            name, directive, why = [*_TAP_DIRECTIVE.split(found[3], 1), "", ""][:3]
            status: CaseStatus = "failed" if found[1] else "passed"
            if directive.lower() == "todo":
                status = "expected-failure" if found[1] else "unexpected-pass"
            elif directive and not found[1]:
                status = "skipped"
            name = name.strip() or found[2] or str(len(self.results) + 1)
            message = why or ("it was reported as not ok" if found[1] else "")
            self.results.append(CaseResult(name, status, message=message))

    def fault(self) -> str:
        if self._bailed or self._planned == len(self.results):
            return self._bailed
        return f"it planned {self._planned or 'no'} cases, and reported {len(self.results)}"
