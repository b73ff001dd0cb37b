"""pytest, which also runs unittest's cases."""

import json
import re
import sys
from contextlib import suppress
from pathlib import Path

from tasks.steps.step import StepFailed
from tasks.test.cases import Case, CaseResult, CaseStatus, any_failed
from tasks.test.test_env import Ending, Runner, Tail, ending_of

_DRIVER = Path(__file__).with_name("pytest_driver.py")
_NOTHING_COLLECTED = 5
# A case has the last of these that its set-up, its body or its tear-down had.
_GRAVITY: list[CaseStatus] = ["passed", "skipped", "unexpected-pass", "expected-failure", "failed"]


class PyTest(Runner):
    def _run(self, names: list[str] | None, *flags: str) -> tuple[Ending, "_Events"]:
        venue = self.venue
        folder = venue.directory(Path(venue.variables["ROCK_SOURCE"]))
        if not folder.is_dir():
            raise StepFailed("it has no source to find tests in", 'name a folder in "directory"')
        # pytest looks upwards for settings, and must not reach those of the workspace.
        for top in (venue.place.folder, *([venue.tree.parent] if venue.place.building else [])):
            (top / "pytest.ini").touch()
        file, chosen = venue.fresh_file("events"), venue.fresh_file("chosen")
        chosen.write_text(json.dumps(names))
        python = venue.expand(venue.suite.python or sys.executable)
        command = [python, str(_DRIVER), str(file), str(chosen), f"--rootdir={folder}"]
        command += ["-p", "no:cacheprovider", *venue.arguments, *flags]
        # What is installed beside rock is in no key.
        variables = {} if venue.suite.python else {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        events = _Events(file)
        ending = venue.run(command, folder, variables, events.poll)
        events.finish()
        return ending, events

    def cases(self) -> list[Case]:
        ending, events = self._run(None, "--collect-only", "-qq")
        if ending.status not in (0, _NOTHING_COLLECTED):
            message = f"pytest {ending.words} while listing its cases"
            raise StepFailed(message, "", self.venue.output())
        return list(map(Case, events.found))

    def run(self, names: list[str]) -> list[CaseResult]:
        ending, events = self._run(names)
        results = [events.results[name] for name in names if name in events.results]
        if events.running:
            message = f"pytest {ending.words} during this case"
            results.append(self.venue.failure(events.running, message))
        elif ending.status not in (0, _NOTHING_COLLECTED, int(any_failed(results))):
            message = f"pytest {ending.words}, outside any case"
            results.append(self.venue.failure(self.venue.shard.name, message))
        return results


class _Events(Tail):
    def __init__(self, file: Path) -> None:
        super().__init__(file)
        self.found: list[str] = []
        self.results: dict[str, CaseResult] = {}
        self._phases: dict[str, list[tuple[int, str, float]]] = {}

    def take(self, line: bytes) -> None:
        with suppress(ValueError):  # The last line of a killed pytest may be cut short.
            name, event, seconds, text = json.loads(line)
            if event == "found":
                self.found.append(name)
            elif event == "start":
                self.running = name
            elif event == "end":
                self.results[name] = _result(name, self._phases.pop(name, []))
                self.running = None
            else:
                self._phases.setdefault(name, []).append((_GRAVITY.index(event), text, seconds))


def _result(name: str, phases: list[tuple[int, str, float]]) -> CaseResult:
    gravity, text, _ = max(phases, default=(1, "pytest did not run it", 0))
    status, text = _GRAVITY[gravity], ending_of(text.encode(errors="replace"))
    seconds = round(sum(each[2] for each in phases), 3)
    if status != "failed":
        return CaseResult(name, status, seconds, text)
    cause = re.search(r"(?m)^E +(.*)", text)
    return CaseResult(name, status, seconds, cause[1][:300] if cause else "it failed", text)
