"""Runs pytest, in any Python, and writes a line of JSON as each case is found, starts and ends.

Usage: pytest_driver.py EVENTS SETTINGS ARGUMENT...

SETTINGS is a JSON file with these keys:

    chosen       the name and position of each case to run, or null to list the cases
    folders      pairs of a folder and the text that replaces it in the names of cases
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from itertools import count
from typing import Any


class EventWriter:
    def __init__(self, events: str, settings: dict[str, Any]) -> None:
        self._events = events
        self._chosen = settings["chosen"]
        self._folders = settings["folders"]
        self._names: dict[str, str] = {}
        self._positions: dict[str, str] = {}

    def _write(self, nodeid: str, event: str, seconds: float = 0, text: str = "") -> None:
        text = text if len(text) < 40_000 else text[:20_000] + text[-20_000:]
        with open(self._events, "a", encoding="utf-8") as file:
            file.write(json.dumps([self._names.get(nodeid, nodeid), event, seconds, text]) + "\n")

    def pytest_configure(self, config: Any) -> None:
        # The workers of pytest-xdist would collect for themselves, and run every shard's cases.
        config.option.dist, config.option.tx = "no", []

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:
            self._write(report.nodeid, "found")
            self._write(report.nodeid, "skipped", 0, report.longrepr[2])
            self._write(report.nodeid, "end")

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        """Note each item's index among the parameters of its function."""
        counters: dict[str, Iterator[int]] = {}
        for item in items:
            if hasattr(item, "callspec"):
                function = f"{item.parent.nodeid}::{item.originalname}"
                index = next(counters.setdefault(function, count()))
                self._positions[item.nodeid] = f"{function}[#{index}]"

    def pytest_collection_finish(self, session: Any) -> None:
        for item in session.items:
            name = item.nodeid
            for folder, text in self._folders:
                name = name.replace(folder, text)
            self._names[item.nodeid] = name
            if self._chosen is None:
                self._write(item.nodeid, "found", 0, self._positions.get(item.nodeid, ""))
        if self._chosen is None:
            return
        # A case whose id is not the listed one, as with a random value, is found by position.
        collected = set(self._names.values())
        missing = {at: name for name, at in self._chosen.items() if at and name not in collected}
        for item in session.items:
            if name := missing.get(self._positions.get(item.nodeid, "")):
                self._names[item.nodeid] = name
        session.items[:] = [e for e in session.items if self._names[e.nodeid] in self._chosen]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._write(nodeid, "start")

    def pytest_runtest_logreport(self, report: Any) -> None:
        event, text = report.outcome, report.longreprtext
        if hasattr(report, "context") and not report.failed:
            return  # A subtest can only fail its case. Its time is in the case's own report.
        if hasattr(report, "wasxfail") and not report.failed:
            event = "expected-failure" if report.skipped else "unexpected-pass"
            text = report.wasxfail
        elif report.skipped and isinstance(report.longrepr, tuple):
            text = report.longrepr[2]
        self._write(report.nodeid, event, report.duration, text)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._write(nodeid, "end")


def main(events: str, settings_file: str, *arguments: str) -> int:
    import pytest

    with open(settings_file, encoding="utf-8") as file:
        settings = json.load(file)
    return pytest.main(list(arguments), plugins=[EventWriter(events, settings)])


if __name__ == "__main__":
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(os.path.realpath(__file__))]
    sys.exit(main(*sys.argv[1:]))
