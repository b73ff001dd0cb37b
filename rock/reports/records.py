"""Finds the run that a user means, in the workspace's history or in a saved report."""

import json
import re
from collections.abc import Iterator
from datetime import datetime, timezone
from itertools import islice
from pathlib import Path

import msgspec

from rock.reports.run import Run, Step
from rock.ui.output import JSON_VERSION, counted
from tasks.workspace import history
from tasks.workspace.paths import WorkspacePaths
from topology.errors import RockError

_MAX_BYTES = 256 * 1024 * 1024
_SAVE = "a baseline is what `rock report -o FILE.json` writes"
_MEASURED = (
    *("status", "reason", "start", "seconds", "mode"),
    *("peak_memory", "size", "saved", "slowest"),
)


class Records:
    """With a `profile`, only its runs count as the last one and those before."""

    def __init__(self, workspace: Path, profile: str | None) -> None:
        self._files = history.run_files(WorkspacePaths(workspace))[::-1]
        self._profile = profile

    def newest_first(self) -> Iterator[tuple[str, Run]]:
        runs = map(history.load_run, self._files)
        wanted = (run for run in runs if self._profile in (None, run.profile))
        for back, run in enumerate(wanted):
            yield f"last~{back}" if back else "last", _from_history(run)

    def find(self, name: str) -> Run:
        if match := re.fullmatch(r"last(?:~([0-9]{1,9}))?", name, re.IGNORECASE):
            for _, run in islice(self.newest_first(), int(match[1] or 0), None):
                return run
            kept = sum(1 for _ in self.newest_first())
            of = f" of the profile {self._profile}" if self._profile else ""
            if not kept:
                raise RockError(f"no run{of} is on record", "run `rock build` or `rock test` first")
            raise RockError(f"there is no run {name}", f"{counted(kept, 'run')}{of} on record")
        for file in self._files:
            if file.stem == name:
                return _from_history(history.load_run(file))
        if Path(name).is_file():
            return _from_report(Path(name))
        raise RockError(f'"{name}" is neither a run nor a file', "see `rock report --list`")


def _from_history(run: history.Run) -> Run:
    ids = [str(step.id) for step in run.steps]
    return Run(
        id=run.name,
        started=datetime.fromtimestamp(run.began, timezone.utc).isoformat(timespec="seconds"),
        command=run.command,
        profile=run.profile,
        jobs=run.jobs,
        seconds=run.seconds,
        steps=tuple(
            Step(
                id=name,
                artifact=step.artifact,
                variant=step.variant,
                target=step.target,
                kind=step.kind,
                needs=tuple(ids[index] for index in step.needs),
                **{key: getattr(step.outcome, key) for key in _MEASURED},
            )
            for name, step in zip(ids, run.steps, strict=True)
        ),
    )


def _from_report(file: Path) -> Run:
    if file.stat().st_size > _MAX_BYTES:
        raise RockError(f"{file} is too large to be a report", _SAVE)
    try:
        document = json.loads(file.read_bytes())
        match document:
            case {"version": int(version)} if version > JSON_VERSION:
                raise RockError(f"{file} was written by a newer rock", "upgrade rock")
        run = msgspec.convert(document, Run)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise RockError(f"{file} is not the report of a run: {error}", _SAVE) from None
    seen: set[str] = set()
    for step in run.steps:
        if step.id in seen or not seen.issuperset(step.needs):
            raise RockError(f"in {file}, {step.id!r} is repeated or before what it needs", _SAVE)
        seen.add(step.id)
    return run
