"""Runs a shell command. It is one case, unless it reports cases as automake, TAP or JUnit."""

import re
import shlex
import time
from pathlib import Path

from tasks.steps import logs
from tasks.test.cases import Case, CaseResult, CaseStatus, any_failed, with_unique_names
from tasks.test.runners import junit
from tasks.test.runners.base import LineReader, Runner

_AUTOMAKE: dict[str, CaseStatus] = {
    "PASS": "passed",
    "SKIP": "skipped",
    "XFAIL": "expected-failure",
    "FAIL": "failed",
    "XPASS": "failed",
    "ERROR": "failed",
}
_AUTOMAKE_LINE = re.compile(rf"({'|'.join(_AUTOMAKE)}): (.+)")
_SIMPLE_COMMAND = re.compile(r"(?!\w+=|exec\s|exit\b|!)[^;&|<>()\n]+")
_TAP_LINE = re.compile(r"(not )?ok\b *(\d*) *-? *(.*)")
_TAP_DIRECTIVE = re.compile(r"(?<!\\)# *(skip|todo)\S* *(.*)", re.IGNORECASE)
_TAP_PLAN = re.compile(r"1\.\.(\d{1,9})(?: *#.*)?")


class CommandRunner(Runner):
    reports_unlisted_cases = True

    def list_cases(self, listing: str) -> list[Case]:
        # Two commands in one build tree would write the same files.
        return [Case(self.env.shard.name, serial=self.env.suite.tree == "build")]

    def run(self, names: list[str]) -> list[CaseResult]:
        env, (name,) = self.env, names
        report, start = env.scratch_file("junit.xml"), time.monotonic()
        line = env.suite.command or ""
        # A debugger is of more use on the program itself than on the shell.
        if env.wrapper and _SIMPLE_COMMAND.fullmatch(line.strip()):
            arguments = ["/bin/sh", "-c", f"exec {shlex.join(env.wrapper)} {line.strip()}"]
        else:
            arguments = [*env.wrapper, "/bin/sh", "-e", "-c", line]
        ended = env.run(arguments, env.directory(), {"ROCK_JUNIT": str(report)})
        seconds = round(time.monotonic() - start, 3)
        failure = env.failure(name, f"the command {ended.text}", seconds)
        if env.suite.report is None or env.wrapper:
            return [CaseResult(name, "passed", seconds) if ended.status == 0 else failure]
        reader = TapReader if env.suite.report == "tap" else _AutomakeReader
        output = reader(env.commands.log, env.commands.offset)
        if env.suite.report == "junit":
            output.results = [
                junit.result_of(c, junit.full_name(c)) for c in junit.read_cases(report)
            ]
        else:
            output.poll(finished=True)
        results = with_unique_names(output.results)
        if ended.status is None or ended.status < 0 or (ended.status and not any_failed(results)):
            results.append(failure)
        elif problem := output.problem() or ("" if results else "it reported no case"):
            results.append(env.failure(name, problem))
        return results


class _AutomakeReader(LineReader):
    def __init__(self, log: Path, offset: int) -> None:
        super().__init__(log, offset)
        self.results: list[CaseResult] = []

    def parse(self, line: bytes) -> None:
        self.parse_text(logs.printable(line).rstrip())

    def parse_text(self, line: str) -> None:
        if found := _AUTOMAKE_LINE.fullmatch(line):
            message = "" if found[1] == "PASS" else f"it was reported as {found[1]}"
            self.results.append(CaseResult(found[2], _AUTOMAKE[found[1]], message=message))

    def problem(self) -> str:
        return ""


class TapReader(_AutomakeReader):
    _planned: int | None = None
    _bailed = ""

    def parse_text(self, line: str) -> None:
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

    def problem(self) -> str:
        if self._bailed or self._planned == len(self.results):
            return self._bailed
        return f"it planned {self._planned or 'no'} cases, and reported {len(self.results)}"
