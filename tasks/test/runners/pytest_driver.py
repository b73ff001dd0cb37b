"""Runs pytest, in any Python, and writes a line of JSON as each case is found, starts and ends.

Usage: pytest_driver.py EVENTS CHOSEN ARGUMENT...
"""

from __future__ import annotations

import json
import sys
from typing import Any


class EventWriter:
    def __init__(self, events: str, chosen: str) -> None:
        self._events = events
        with open(chosen, encoding="utf-8") as file:
            names = json.load(file)
        self._chosen = None if names is None else set(names)

    def _write(self, name: str, event: str, seconds: float = 0, text: str = "") -> None:
        with open(self._events, "a", encoding="utf-8") as file:
            file.write(json.dumps([name, event, seconds, text[-8000:]]) + "\n")

    def pytest_configure(self, config: Any) -> None:
        # The workers of pytest-xdist would collect for themselves, and run every shard's cases.
        config.option.dist, config.option.tx = "no", []

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:
            self._write(report.nodeid, "found")
            self._write(report.nodeid, "skipped", 0, report.longrepr[2])
            self._write(report.nodeid, "end")

    def pytest_collection_finish(self, session: Any) -> None:
        if self._chosen is not None:
            session.items[:] = [each for each in session.items if each.nodeid in self._chosen]
        for item in session.items if self._chosen is None else ():
            self._write(item.nodeid, "found")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._write(nodeid, "start")

    def pytest_runtest_logreport(self, report: Any) -> None:
        event, text = report.outcome, report.longreprtext
        if hasattr(report, "wasxfail") and not report.failed:
            event = "expected-failure" if report.skipped else "unexpected-pass"
            text = report.wasxfail
        elif report.skipped and isinstance(report.longrepr, tuple):
            text = report.longrepr[2]
        self._write(report.nodeid, event, report.duration, text)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._write(nodeid, "end")


if __name__ == "__main__":
    del sys.path[0]
    import pytest

    sys.exit(pytest.main(sys.argv[3:], plugins=[EventWriter(*sys.argv[1:3])]))
