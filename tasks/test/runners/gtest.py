"""Runs GoogleTest programs, many cases in one process.

A program that crashes writes no report, so the results before the crash come from its output.
"""

import os
import re
import time
from collections import deque
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from tasks.fs.files import entries
from tasks.steps.step import StepFailed
from tasks.test.cases import Case, CaseResult, CaseStatus, SuitePathMissing, any_failed
from tasks.test.runners import junit
from tasks.test.runners.base import LineReader, Runner
from tasks.test.test_env import TestEnv, output_tail
from topology import globs
from topology.testing.filters import SEPARATOR

# Linux limits one argument to 128 KiB. Not every gtest can read its flags from a file.
_FILTER_BYTES = 120_000
_LISTED = re.compile(r"(  )?(\S.*?)(?:  # (?:TypeParam|GetParam\(\)) = .*)?")
_MARK = re.compile(rb"\[ (RUN     |      OK| FAILED | SKIPPED) \] (.*?)(?: \((\d{1,12}) ms\))?\r?$")
_SUITE = re.compile(rb"^\[-{10}\] \d+ tests? from ([^\s,]+)")
_STATUS: dict[bytes, tuple[CaseStatus, str]] = {
    b"OK": ("passed", ""),
    b"FAILED": ("failed", "it failed"),
    b"SKIPPED": ("skipped", "it skipped itself"),
}


def find_programs(env: TestEnv) -> list[str]:
    """The artifact's executables that match `programs`. Links to the same file count once."""
    patterns, tree = env.suite.programs, env.tree
    paths = (path for path, _ in entries(tree)) if env.dirs.build_env else env.dirs.own_files
    found = [
        path
        for path in sorted(paths if patterns else ())
        if globs.matches(patterns, path) and (tree / path).is_file()
        if os.access(tree / path, os.X_OK) and not re.search(r"\.so(\.\d+)*$", path)
    ]
    for pattern in (each for each in patterns if not each.startswith("!")):
        if not any(globs.matches((pattern,), path) for path in found):
            where = "build tree" if env.dirs.build_env else "installed tree"
            raise SuitePathMissing(f'no program of its {where} matches "{pattern}"')
    return sorted({(tree / path).resolve(): path for path in reversed(found)}.values())


class GTestRunner(Runner):
    def list_cases(self) -> list[Case]:
        return [case for program in find_programs(self.env) for case in self._cases_of(program)]

    def _cases_of(self, program: str) -> list[Case]:
        env, suite, found = self.env, None, []
        arguments = [str(env.tree / program), *env.arguments, "--gtest_list_tests"]
        listing = env.query(arguments, env.directory(), program).decode(errors="replace")
        for line in filter(None, map(_LISTED.fullmatch, listing.splitlines())):
            if not line[1]:
                suite = line[2] if line[2].endswith(".") and " " not in line[2] else None
            elif suite:
                found.append(Case(f"{program}{SEPARATOR}{suite}{line[2]}"))
        filtered = "gtest_filter" in " ".join([*env.suite.args, *env.suite.env]).lower()
        if not found and not filtered:
            raise StepFailed(f"{program} lists no case", "is it a gtest program?")
        return found

    def batches(self, names: list[str]) -> Iterator[list[str]]:
        for program, cases in groupby(names, lambda name: name.partition(SEPARATOR)[0]):
            batch: list[str] = []
            size = 0
            for name in cases:
                cost = len(name.encode()) - len(program)
                if batch and size + cost > _FILTER_BYTES:
                    yield batch
                    batch, size = [], 0
                batch.append(name)
                size += cost
            yield batch

    def run(self, names: list[str]) -> list[CaseResult]:
        env, program = self.env, names[0].partition(SEPARATOR)[0]
        start = program + SEPARATOR
        # These characters have a meaning in a filter, and no escape.
        chosen = ":".join(re.sub(r"[-:*]", "?", name.removeprefix(start)) for name in names)
        report, output = env.scratch_file("gtest.xml"), _GTestOutput(env.commands.log, start)
        flags = ["--gtest_color=no", f"--gtest_output=xml:{report}", f"--gtest_filter={chosen}"]
        arguments = [str(env.tree / program), *env.arguments, *flags]
        ended = env.run(arguments, env.directory(), running=output.poll)
        output.poll(finished=True)
        reported = {each.name: each for each in _reported(report, start)}
        wanted = set(names)
        results = [each for each in (output.results | reported).values() if each.name in wanted]
        if output.running and not reported:
            seconds = round(time.monotonic() - output.since, 3)
            message = f"the program {ended.text} during this case"
            results.append(CaseResult(output.running, "failed", seconds, message, output.recent))
        elif not reported and (unreached := output.unreached(names)):
            message = f"the program {ended.text} before this case, while setting up its suite"
            results += (CaseResult(name, "failed", 0, message, output.recent) for name in unreached)
        elif ended.status != int(any_failed(results)) and ended.status != 0:
            results.append(env.failure(program, f"it {ended.text}, outside any case"))
        elif not reported:
            results.append(env.failure(program, f"it {ended.text}, and wrote no report"))
        return results


def _reported(report: Path, start: str) -> Iterator[CaseResult]:
    for case in junit.read_cases(report):
        result = junit.result_of(case, start + junit.full_name(case))
        if not case.get("name"):
            continue  # A suite's set-up failed, which the exit status shows too.
        if case.get("status") == "notrun":
            yield CaseResult(result.name, "skipped", message="it is disabled")
        elif result.status == "passed" and case.get("timestamp", "").startswith("1970-01-01"):
            # When a global set-up skips or fails, gtest reports the cases as passed, at time 0.
            yield CaseResult(result.name, "skipped", message="the program never started it")
        else:
            yield result


class _GTestOutput(LineReader):
    def __init__(self, log: Path, start: str) -> None:
        super().__init__(log)
        self._start = start
        self._recent: deque[bytes] = deque(maxlen=40)
        self.results: dict[str, CaseResult] = {}
        self.since = 0.0
        self._suite = ""

    @property
    def recent(self) -> str:
        return output_tail(b"".join(self._recent))

    def unreached(self, names: list[str]) -> list[str]:
        """The cases of the last suite that began, if none of them did."""
        own = [name for name in names if name.startswith(f"{self._start}{self._suite}.")]
        return own if self.results.keys().isdisjoint(own) else []

    def parse(self, line: bytes) -> None:
        mark = _MARK.search(line)
        name = mark and self._start + mark[2].decode(errors="replace").partition(", where ")[0]
        if mark and mark[1].startswith(b"RUN") and not self.running:
            self.running, self.since = name, time.monotonic()
            self._recent.clear()
        elif mark and name and name == self.running and mark[1].strip() in _STATUS:
            status, message = _STATUS[mark[1].strip()]
            output = self.recent if status == "failed" else ""
            self.results[name] = CaseResult(name, status, int(mark[3] or 0) / 1000, message, output)
            self.running = None
        elif not self.running and (suite := _SUITE.match(line)):
            self._suite = suite[1].decode(errors="replace")
            self._recent.clear()
        else:
            self._recent.append(line)


RUNNER = GTestRunner
