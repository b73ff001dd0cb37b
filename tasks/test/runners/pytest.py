"""Runs pytest through `pytest_driver.py`. pytest also runs unittest's cases."""

import json
import re
import venv
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from tasks.host.python_packages import package_files, with_requirements
from tasks.steps.step import StepFailed
from tasks.test.cases import Case, CaseResult, CaseStatus, any_failed
from tasks.test.failures import clipped
from tasks.test.runners.base import LineReader, Runner
from tasks.test.test_env import CommandResult

_DRIVER = Path(__file__).with_name("pytest_driver.py")
_NOTHING_COLLECTED = 5
# A case's status is the most severe of its set-up, body and tear-down.
_SEVERITY: list[CaseStatus] = ["passed", "skipped", "unexpected-pass", "expected-failure", "failed"]


class PytestRunner(Runner):
    @cached_property
    def _python(self) -> str:
        """rock's Python with pytest alone, so that no suite comes to rely on what rock needs."""
        folder = self.env.dirs.scratch / "python"
        venv.EnvBuilder(symlinks=True).create(folder)
        (packages,) = folder.glob("lib/python*/site-packages")
        for each in map(Path, package_files(with_requirements("pytest"))):
            (packages / each.name).symlink_to(each)
        return str(folder / "bin/python")

    def _run(self, names: list[str] | None, *flags: str) -> tuple[CommandResult, "_EventReader"]:
        env = self.env
        folder = env.directory(Path(env.variables["ROCK_SOURCE"]))
        if not folder.is_dir():
            raise StepFailed("it has no source to find tests in", 'name a folder in "directory"')
        # pytest looks upwards for settings, and must not reach those of the workspace.
        for top in (env.dirs.folder, *([env.tree.parent] if env.dirs.build_env else [])):
            (top / "pytest.ini").touch()
        file, settings = env.scratch_file("events"), env.scratch_file("settings")
        positions = {case.name: case.definition for case in env.shard.cases}
        values = {
            "chosen": None if names is None else {name: positions[name] for name in names},
            # pytest escapes the non-ASCII characters of an id.
            "folders": [(f.encode("unicode_escape").decode(), n) for f, n in env.folder_variables],
        }
        settings.write_text(json.dumps(values))
        python = env.expand(env.suite.python) if env.suite.python else self._python
        command = [
            *env.wrapper,
            python,
            str(_DRIVER),
            str(file),
            str(settings),
            f"--rootdir={folder}",
        ]
        command += ["-o", f"cache_dir={env.dirs.scratch}/pytest-cache", *env.arguments, *flags]
        events = _EventReader(file)
        ended = env.run(command, folder, running=events.poll)
        events.poll(finished=True)
        return ended, events

    def list_cases(self, listing: str) -> list[Case]:
        """A parameter's id that differs between two collections is replaced by its index.

        Shards on different machines must get the same names, to agree on the split.
        """
        found = self._collect()
        again = self._collect() if any(found.values()) else found
        return [
            Case(name if name in again else position or name, definition=position)
            for name, position in found.items()
        ]

    def _collect(self) -> dict[str, str]:
        ended, events = self._run(None, "--collect-only", "-qq")
        if ended.status not in (0, _NOTHING_COLLECTED):
            message = f"pytest {ended.text} while listing its cases"
            raise StepFailed(message, "", self.env.output())
        return events.found

    def run(self, names: list[str]) -> list[CaseResult]:
        # The output is not captured if the user is to see it.
        shows_output = self.env.shard.verbose or self.env.wrapper
        ended, events = self._run(names, *(["--capture=no", "-v"] if shows_output else []))
        results = [events.results[name] for name in names if name in events.results]
        if events.running:
            message = f"pytest {ended.text} during this case"
            results.append(self.env.failure(events.running, message))
        elif ended.status not in (0, _NOTHING_COLLECTED, int(any_failed(results))):
            message = f"pytest {ended.text}, outside any case"
            results.append(self.env.failure(self.env.shard.name, message))
        return results


class _EventReader(LineReader):
    def __init__(self, file: Path) -> None:
        super().__init__(file)
        self.found: dict[str, str] = {}
        """Each case, with its position among the parameters of its function."""
        self.results: dict[str, CaseResult] = {}
        self._phases: dict[str, list[tuple[int, str, float]]] = {}

    def parse(self, line: bytes) -> None:
        with suppress(ValueError):  # The last line of a killed pytest may be truncated.
            name, event, seconds, text = json.loads(line)
            if event == "found":
                self.found[name] = text
            elif event == "start":
                self.running = name
            elif event == "end":
                self.results[name] = _result(name, self._phases.pop(name, []))
                self.running = None
            else:
                self._phases.setdefault(name, []).append((_SEVERITY.index(event), text, seconds))


def _result(name: str, phases: list[tuple[int, str, float]]) -> CaseResult:
    severity, text, _ = max(phases, default=(1, "pytest did not run it", 0))
    status, text = _SEVERITY[severity], clipped(text)
    seconds = round(sum(each[2] for each in phases), 3)
    if status != "failed":
        return CaseResult(name, status, seconds, text)
    cause = re.search(r"(?m)^E +(.*)", text)
    return CaseResult(name, status, seconds, cause[1][:300] if cause else "it failed", text)
