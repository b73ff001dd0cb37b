"""The results of a run's suites, with their shards merged: as text, JSON and JUnit XML."""

import heapq
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rock.ui.output import counted, duration
from rock.ui.steps import Line
from tasks.engine.testing import TestSteps
from tasks.steps.events import Outcome, StepId
from tasks.steps.logs import printable
from tasks.test.cases import CaseResult, any_failed, any_ran, in_words, tally
from topology.testing.plan import SuitePlan

_MAX_SLOWEST = 5
_MAX_ROWS = 20
_MIN_SLOW_SECONDS = 0.1
_NOT_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_TAGS = {
    "failed": "failure",
    "skipped": "skipped",
    "excluded": "skipped",
    "expected-failure": "skipped",
    "flaky": "flakyFailure",  # As Maven's Surefire writes it. Other readers see a pass.
}


@dataclass
class SuiteReport:
    plan: SuitePlan
    results: list[CaseResult] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    reused: set[str] = field(default_factory=set)
    """The cases whose results are those of an earlier run."""

    @property
    def unexpected_pass(self) -> str:
        """If the suite was expected to fail and no case did, the reason for that expectation."""
        rules = [rule for rule in self.plan.expected if not rule.cases]
        failed = any(each.status in ("failed", "expected-failure") for each in self.results)
        return rules[0].reason if rules and any_ran(self.results) and not failed else ""


class TestSummary:
    def __init__(self, test_steps: TestSteps, outcomes: Mapping[StepId, Outcome]) -> None:
        self._outcomes = outcomes
        self.suites: dict[str, SuiteReport] = {}
        for step, plan in test_steps.plans.items():
            if step in outcomes:
                suite = self.suites.setdefault(str(plan), SuiteReport(plan))
                results = test_steps.results.get(step, [])
                suite.results += results
                suite.outcomes.append(outcomes[step])
                suite.reused.update(each.name for each in results if each.cached)

    @property
    def totals(self) -> dict[str, int]:
        counts = tally(each for suite in self.suites.values() for each in suite.results)
        return counts | {"cached": sum(len(suite.reused) for suite in self.suites.values())}

    def as_json(self) -> dict[str, Any]:
        cases = [
            {
                **suite.plan.unit.as_json(),
                "target": suite.plan.target,
                "suite": suite.plan.name,
                "name": each.name,
                "status": each.status,
                "seconds": each.seconds,
                "message": each.message,
                "cached": each.cached,
            }
            for suite in self.suites.values()
            for each in suite.results
        ]
        return {"totals": self.totals, "cases": cases, "warnings": list(self._unexpected_passes())}

    def for_junit(self, finished: bool) -> dict[str, list[CaseResult]]:
        """Anything that fails the run is a failure here too. A step may stand as a case itself."""
        found = {}
        for name, suite in self.suites.items():
            found[name] = results = list(suite.results)
            for each in suite.outcomes:
                if each.status == "failed" and not any_failed(results):
                    results.append(CaseResult(suite.plan.name, "failed", 0, each.reason))
                elif each.status == "skipped" and not results:
                    results.append(CaseResult(suite.plan.name, "skipped", 0, each.reason))
        for step, each in self._outcomes.items():
            if step.kind != "test" and each.status == "failed":
                failure = CaseResult(step.kind, "failed", each.seconds, each.reason, each.excerpt)
                found.setdefault(str(step.unit), []).append(failure)
        if not finished:
            found["rock"] = [CaseResult("run", "failed", message="the run did not finish")]
        return found

    def _unexpected_passes(self) -> Iterator[str]:
        """An expected failure of a whole artifact is met if any one of its suites fails."""
        units: dict[object, list[SuiteReport]] = {}
        for suite in self.suites.values():
            units.setdefault((suite.plan.unit, suite.plan.target), []).append(suite)
        for suites in units.values():
            met = any(r.status == "expected-failure" for each in suites for r in each.results)
            for suite in (each for each in suites if each.unexpected_pass):
                own = any(not rule.cases for rule in suite.plan.suite.expected_failures)
                if own or not met:
                    yield f"{suite.plan} passed, but is expected to fail: {suite.unexpected_pass}"

    def lines(self) -> list[Line]:
        shown = {name: each for name, each in self.suites.items() if _is_worth_listing(each)}
        width = max(map(len, shown), default=0)
        lines: list[Line] = [[("", "")]]
        for name, suite in shown.items():
            counts = in_words(tally(suite.results)) or suite.outcomes[0].reason
            failed = any(each.status == "failed" for each in suite.outcomes)
            style = "bold red" if failed else "green" if any_ran(suite.results) else "yellow"
            lines.append([(f"{name:{width}}  ", "bold"), (counts, style), (_times(suite), "dim")])
        cases = [(name, each) for name, suite in shown.items() for each in suite.results]
        lines += _section("not run", list(_skip_reasons(shown)))
        slowest = heapq.nlargest(_MAX_SLOWEST, cases, key=lambda each: each[1].seconds)
        slow = [each for each in slowest if each[1].seconds >= _MIN_SLOW_SECONDS]
        rows = [f"{duration(r.seconds):>7}  {suite}  {r.name}  ({r.status})" for suite, r in slow]
        lines += _section("slowest", rows)
        for status in ("flaky", "unexpected-pass", "failed"):
            named = [f"{suite}  {each.name}" for suite, each in cases if each.status == status]
            if status == "unexpected-pass":
                named += self._unexpected_passes()
            lines += _section(status.replace("-", " "), named)
        totals = self.totals
        reused = totals.pop("cached")
        text = ": ".join(filter(None, [counted(totals["cases"], "case"), in_words(totals)]))
        text += f" ({reused:,} from earlier runs)" if reused else ""
        failures = sum(each.status == "failed" for each in self._outcomes.values())
        if failures and not totals["failed"]:
            text += f", but {counted(failures, 'step')} failed"
        return [*lines, [(text, "bold red" if failures else "bold")]]


def _is_worth_listing(suite: SuiteReport) -> bool:
    """False for a check of an installed tree that found nothing to check."""
    return bool(suite.results) or any(e.status in ("failed", "skipped") for e in suite.outcomes)


def _times(suite: SuiteReport) -> str:
    times = [each.seconds for each in suite.outcomes if each.status in ("passed", "failed")]
    if len(times) > 1:
        return f"  {len(times)} shards, {duration(min(times))} to {duration(max(times))}"
    return f"  {duration(times[0])}" if times else "  from an earlier run" if suite.reused else ""


def _skip_reasons(suites: Mapping[str, SuiteReport]) -> Iterator[str]:
    for name, suite in suites.items():
        not_run = (each for each in suite.results if each.status in ("skipped", "excluded"))
        for reason, count in Counter(each.message for each in not_run).most_common(3):
            yield f"{name}  {counted(count, 'case')}: {reason}"


def _section(title: str, rows: list[str]) -> list[Line]:
    if rows[_MAX_ROWS:]:
        rows = [*rows[:_MAX_ROWS], f"and {len(rows) - _MAX_ROWS:,} more"]
    texts = (printable(row.encode(errors="replace")) for row in rows)
    return [[(f"{title}:", "cyan")], *([(f"  {text}", "")] for text in texts)] if rows else []


def junit_xml(suites: Mapping[str, list[CaseResult]]) -> bytes:
    root = Element("testsuites", _counts(each for some in suites.values() for each in some))
    for name, results in suites.items():
        suite = SubElement(root, "testsuite", _counts(results), name=_text(name))
        for result in results:
            names = {"classname": _text(name), "name": _text(result.name)}
            case = SubElement(suite, "testcase", names, time=f"{result.seconds:.3f}")
            if tag := _TAGS.get(result.status):
                element = SubElement(case, tag, type=result.status, message=_text(result.message))
                element.text = _text(result.output)
            elif result.status == "unexpected-pass":
                note = f"passed, but is expected to fail: {result.message}"
                SubElement(case, "system-out").text = _text(note)
    indent(root)
    document: bytes = tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def _counts(results: Iterable[CaseResult]) -> dict[str, str]:
    listed = list(results)
    tags = [_TAGS.get(each.status) for each in listed]
    return {
        "tests": str(len(tags)),
        "failures": str(tags.count("failure")),
        "errors": "0",
        "skipped": str(tags.count("skipped")),
        "time": f"{sum(each.seconds for each in listed):.3f}",
    }


def _text(text: str) -> str:
    return _NOT_XML.sub("\ufffd", text)
