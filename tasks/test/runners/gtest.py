"""Runs GoogleTest programs, many cases in one process.

A program that crashes writes no report, so the results before the crash come from its events.
"""

import re
import time
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from tasks.fs.manifests import Manifest
from tasks.steps.step import StepFailed
from tasks.test.cases import Case, CaseResult, any_failed
from tasks.test.runners import junit
from tasks.test.runners.base import Runner, candidates
from tasks.test.runners.gtest_events import EventServer, GTestEvents
from tasks.test.test_env import TestEnv
from topology.model.suites import Suite
from topology.testing.filters import SEPARATOR

# Linux limits one argument to 128 KiB. Not every gtest can read its flags from a file.
_FILTER_BYTES = 120_000
_LISTED = re.compile(r"(  )?(\S.*?)(?:  # (?:TypeParam|GetParam\(\)) = .*)?")


class GTestRunner(Runner):
    per_program = True

    def __init__(self, env: TestEnv) -> None:
        super().__init__(env)
        self._not_passed: dict[str, CaseResult] = {}

    @classmethod
    def listings(cls, suite: Suite, own_files: Manifest) -> list[str]:
        return candidates(suite, own_files)

    def list_cases(self, listing: str) -> list[Case]:
        env, suite, found = self.env, None, []
        program = self.programs.get((env.tree / listing).resolve())
        if program != listing:
            for path in {listing, program or listing}:
                env.commands.note_use(env.tree / path)
            return []
        arguments = [*env.command(program), *env.arguments, "--gtest_list_tests"]
        printed = env.query(arguments, env.directory(), program).decode(errors="replace")
        for line in filter(None, map(_LISTED.fullmatch, printed.splitlines())):
            if not line[1]:
                suite = line[2] if line[2].endswith(".") and " " not in line[2] else None
            elif suite:
                found.append(Case(f"{program}{SEPARATOR}{suite}{line[2]}", program=program))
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
        report, events = env.scratch_file("gtest.xml"), GTestEvents(start)
        flags = ["--gtest_color=no", f"--gtest_output=xml:{report}", f"--gtest_filter={chosen}"]
        with EventServer(events) as server:
            flags.append(f"--gtest_stream_result_to={server.address}")
            arguments = [*env.wrapper, *env.command(program), *env.arguments, *flags]
            ended = env.run(arguments, env.directory(), running=server.poll)
            reported = {each.name: each for each in _reported(report, start)}
            server.poll(finished=not reported)
        wanted = set(names)
        if not reported:
            return self._results_before_crash(program, wanted, events, ended.text)
        results = [
            self._not_passed.pop(name, each) if each.status == "passed" else each
            for name, each in reported.items()
            if name in wanted
        ]
        if ended.status not in (0, int(any_failed(results))):
            message = f"it {ended.text}, outside any case"
            results.append(CaseResult(program, "failed", 0, message, env.output(crashed=True)))
        return results

    def _results_before_crash(
        self, program: str, wanted: set[str], events: GTestEvents, how: str
    ) -> list[CaseResult]:
        output = self.env.output(crashed=True)
        results = [each for each in events.results.values() if each.name in wanted]
        in_last_suite = sorted(name for name in wanted if name.startswith(events.suite or "\0"))
        if events.running:
            seconds = round(time.monotonic() - events.running_since, 3)
            message = f"the program {how} during this case"
            output = "\n".join(filter(None, [events.messages, output]))
            blamed = [CaseResult(events.running, "failed", seconds, message, output)]
        elif in_last_suite and events.results.keys().isdisjoint(in_last_suite):
            message = f"the program {how} before this case, while setting up its suite"
            blamed = [CaseResult(name, "failed", 0, message, output) for name in in_last_suite]
        else:
            failure = CaseResult(program, "failed", 0, f"it {how}, and wrote no report", output)
            return [*results, failure]
        if self.env.expired or self.env.wrapper or blamed[0].name not in wanted:
            return results + blamed
        # Only a report tells whether these failed or skipped themselves, so they run again.
        self._not_passed |= {each.name: each for each in results if each.status == "failed"}
        return [each for each in results if each.status == "passed"] + blamed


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
