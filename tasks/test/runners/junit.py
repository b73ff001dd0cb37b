"""Reads the JUnit XML that gtest, ctest and commands write."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tasks.test.cases import CaseResult
from tasks.test.failures import clipped, first_failure, output_tail


def read_cases(file: Path) -> Iterator[Element]:
    """Yields nothing if the file is missing or truncated, as after a crash."""
    with suppress(OSError, ElementTree.ParseError):
        # These tools copy whatever bytes a test prints.
        yield from ElementTree.fromstring(file.read_text("utf-8", "replace")).iter("testcase")


def full_name(case: Element) -> str:
    return ".".join(filter(None, [case.get("classname"), case.get("name")]))


def result_of(case: Element, name: str) -> CaseResult:
    time = 0.0
    with suppress(ValueError):
        time = float(case.get("time", ""))
    time = round(time, 3) if math.isfinite(time) and time > 0 else 0.0
    if failures := case.findall("failure") + case.findall("error"):
        printed = first_failure(case.findtext("system-out", "").encode())
        output = clipped("\n".join(filter(None, [*(each.text for each in failures), printed])))
        return CaseResult(name, "failed", time, _message(failures[0]) or "it failed", output)
    if (skipped := case.find("skipped")) is not None:
        return CaseResult(name, "skipped", time, _message(skipped) or "it skipped itself")
    return CaseResult(name, "passed", time)


def _message(element: Element) -> str:
    return " ".join(output_tail(element.get("message", "")[:300].encode()).split())
