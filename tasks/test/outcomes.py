"""Turns the results of a shard's cases into the outcome of its step."""

import heapq
from pathlib import Path
from typing import Any

from tasks.steps.events import Outcome, Status
from tasks.steps.logs import printable
from tasks.steps.step import StepFailed
from tasks.test.cases import CaseResult, SuitePathMissing, any_failed, any_ran, in_words, tally
from topology.testing.plan import SuitePlan

_SHOWN = 5
_LINES = 12
_LINE_CHARACTERS = 1000
_REPORTED_FAILURES = 100
_REPORTED_CHARACTERS = 400


def log_in(folder: Path) -> str:
    return str(folder / "test.log") if (folder / "test.log").exists() else ""


def skipped(results: list[CaseResult], why: str) -> Outcome:
    counted = f" ({in_words(tally(results))})" if results else ""
    return _outcome("skipped", why + counted, results)


def listing_failed(plan: SuitePlan, error: StepFailed) -> tuple[list[CaseResult], Outcome]:
    if plan.missing_gpus and not isinstance(error, SuitePathMissing):
        return [], skipped([], f"{plan.missing_gpus}; its cases are unknown, since {error.message}")
    if rule := next((each for each in plan.expected if not each.cases), None):
        message = f"{rule.reason} ({error.message})"
        results = [CaseResult(plan.name, "expected-failure", 0, message, error.excerpt)]
        return results, skipped(results, f"it failed, as was expected: {message}")
    results = [CaseResult(plan.name, "failed", 0, error.message, error.excerpt)]
    return results, _outcome(
        "failed", error.message, results, hint=error.hint, excerpt=error.excerpt, log=error.log
    )


def cached(
    plan: SuitePlan, results: list[CaseResult], here: bool, by_program: bool = False
) -> Outcome:
    """`here` is true if the pass is taken to be of this workspace's last run."""
    why = "nothing that it depends on has changed" if here else "the store has its pass"
    if by_program:
        why = "no file that its programs use has changed" if here else "the store has its passes"
    return _outcome(
        "up-to-date" if here else "cached",
        f"{_summary(plan, results)}; {why}",
        results,
        warnings=_warnings(plan, results),
        saved=0.0 if here else round(sum(each.seconds for each in results), 3),
    )


def ran(plan: SuitePlan, results: list[CaseResult], why: str, folder: Path) -> Outcome:
    if any(each.status == "skipped" for each in results) and not any_ran(results):
        return skipped(results, "every case skipped itself")
    slowest = heapq.nlargest(
        10, (each for each in results if not each.cached), key=lambda each: each.seconds
    )
    failures = [each for each in results if each.status == "failed"]
    cases = _for_reports(failures[:_REPORTED_FAILURES] + slowest)
    timed = _for_reports([each for each in slowest if each.seconds])
    return _outcome(
        "failed" if any_failed(results) else "passed",
        f"{_summary(plan, results)}; {why}" if any_ran(results) else _summary(plan, results),
        results,
        warnings=_warnings(plan, results),
        excerpt=_excerpt(failures),
        log=log_in(folder) if any_ran(results) else "",
        slowest=tuple((name, seconds) for name, _, seconds, _ in timed),
        cases=cases,
    )


def _outcome(status: Status, reason: str, results: list[CaseResult], **more: Any) -> Outcome:
    return Outcome(status=status, reason=reason, details={"totals": tally(results)}, **more)


def _for_reports(results: list[CaseResult]) -> tuple[tuple[str, str, float, str], ...]:
    """Each case once, with text that is bounded and cannot steer a terminal."""

    def plain(text: str) -> str:
        return printable(text[:_REPORTED_CHARACTERS].encode(errors="replace"))

    rows = ((plain(r.name), r.status, r.seconds, plain(r.message)) for r in results)
    return tuple(dict.fromkeys(rows))


def _summary(plan: SuitePlan, results: list[CaseResult]) -> str:
    nothing = "this shard has no cases" if plan.divisible else "it installs nothing to check"
    return in_words(tally(results)) or nothing


def _excerpt(failures: list[CaseResult]) -> str:
    """All of the first failure's report, and the start and end of the next few."""
    lines = []
    for each in failures[:_SHOWN]:
        report = each.output.splitlines()
        if each is not failures[0] and report[_LINES:]:
            report = [*report[: _LINES // 2], "...", *report[-_LINES // 2 :]]
        lines.append(f"{each.name}: {each.message}")
        lines += (f"    {line[:_LINE_CHARACTERS]}" for line in report)
    if failures[_SHOWN:]:
        lines.append(f"and {len(failures) - _SHOWN:,} more")
    return "\n".join(lines)


def _warnings(plan: SuitePlan, results: list[CaseResult]) -> tuple[str, ...]:
    labels = {"flaky": "is flaky", "unexpected-pass": "passed, but is expected to fail"}
    warnings = [f"{r.name} {labels[r.status]}: {r.message}" for r in results if r.status in labels]
    if warnings[2 * _SHOWN :]:
        warnings[2 * _SHOWN :] = [f"and {len(warnings) - 2 * _SHOWN:,} more"]
    return tuple(warnings)
