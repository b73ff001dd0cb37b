"""The record of each run."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import ValidationError
from msgspec.structs import replace

from tasks.fs import state_file
from tasks.fs.locks import is_locked, locked
from tasks.secret import hide
from tasks.steps.events import CUT_OFF, INTERRUPTED, Outcome, StepId
from tasks.steps.logs import last_lines
from tasks.steps.rerun import next_commands
from tasks.workspace.paths import WorkspacePaths, file_name
from topology.errors import RockError
from topology.graph.units import Unit
from topology.model.artifacts import DEFAULT
from topology.names import fold
from topology.testing.shards import Seconds

VERSION = 1
KEPT_RUNS = 200
_MAX_BYTES = 256 << 20
_LOG_TAIL_BYTES = 32 << 10
_ALL_LOG_TAILS_BYTES = 256 << 10
_IDLE = ".idle"
_NO_STEPS = {"version": VERSION, "jobs": 0, "steps": ()}
_KILLED = "rock was killed, or its machine went down, before it could record the steps"
_HINT = "`rock report -o FILE.json` saves a run"
_MALFORMED = (ValueError, LookupError, TypeError, OverflowError, RecursionError, ValidationError)
Bytes = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class RecordedStep(msgspec.Struct, frozen=True, kw_only=True):
    """A step with its `Outcome`. The fields are also the keys of `rock report --json`."""

    id: str
    """As the terminal names it: `build miopen@gfx942`."""
    artifact: str
    variant: str = DEFAULT
    target: str | None = None
    kind: str
    status: str
    reason: str = ""
    ran_because: str = ""
    start: Seconds = 0.0
    seconds: Seconds = 0.0
    needs: tuple[str, ...] = ()
    mode: str = ""
    peak_memory: Bytes = 0
    size: Bytes = 0
    saved: Seconds = 0.0
    slowest: tuple[tuple[str, Seconds], ...] = ()
    compiler_cache: dict[str, Bytes] = {}
    cases: tuple[tuple[str, str, Seconds, str], ...] = ()
    totals: dict[str, int] = {}
    """The number of a suite's cases, by status."""
    warnings: tuple[str, ...] = ()
    hint: str = ""
    error: str = ""
    log: str = ""
    log_tail: str = ""
    """A copy of the end of the log of a failed or cut-off step, which the next run overwrites."""
    shell: str = ""
    rerun: str = ""

    @property
    def label(self) -> str:
        """The status as reports word it. A step that Ctrl-C ended is `cut off`."""
        if (self.kind, self.status) == ("fetch", "built"):
            return "fetched"
        return "cut off" if self.reason == CUT_OFF else self.status

    @property
    def unlisted_failures(self) -> int:
        """The number of failed cases that `cases` leaves out."""
        return self.totals.get("failed", 0) - sum(case[1] == "failed" for case in self.cases)

    @property
    def unit(self) -> Unit:
        return Unit(self.artifact, self.variant, self.target)

    @property
    def end(self) -> float:
        return self.start + self.seconds

    @property
    def worked(self) -> bool:
        """False if the step was up to date or did not run."""
        return self.status in ("built", "cached", "passed", "failed") or self.reason == CUT_OFF


class RecordedRun(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    started: str
    command: str
    profile: str
    jobs: int
    """0 for a run without steps."""
    seconds: Seconds
    status: Literal["passed", "failed", "interrupted"] = "passed"
    error: str = ""
    """What failed the run outside its steps, such as a bad topology or an unwritable manifest."""
    steps: tuple[RecordedStep, ...]
    """Each step comes after those that it needs."""


@dataclass
class _Record:
    """The file of one run. Each write replaces it whole."""

    paths: WorkspacePaths
    began: float
    fields: dict[str, Any]

    def __post_init__(self) -> None:
        self.file = self.paths.root / "runs" / f"{_run_id(self.began)}.json"

    def write(self, ending: Mapping[str, str]) -> None:
        times = {"began": self.began, "seconds": round(time.time() - self.began, 3)}
        run = _NO_STEPS | {"name": self.file.stem} | times | self.fields | dict(ending)
        state_file.write_atomically(self.file, json.dumps(run).encode())

    def finish(self, error: BaseException | None) -> None:
        if isinstance(error, KeyboardInterrupt):
            self.write({"status": "interrupted"})
        else:
            self.write({"status": "failed", "error": _error_text(error)} if error else {})
        _idle_file(self.paths, self.fields["profile"]).unlink(missing_ok=True)
        for old in sorted(self.file.parent.glob("*.json"))[:-KEPT_RUNS]:
            old.unlink(missing_ok=True)


_open_record: ContextVar[_Record | None] = ContextVar("open_record", default=None)


@contextmanager
def recording(paths: WorkspacePaths, command: str, profile: str) -> Iterator[None]:
    """Record the block as one run, however it ends. A `save_run` inside it adds the steps.

    The record is first written as that of a killed run, and is locked while the block runs.
    """
    record = _Record(paths, time.time(), {"command": command, "profile": profile})
    paths.create()
    record.write({"status": "interrupted", "error": _KILLED})
    with ExitStack() as stack:
        stack.enter_context(locked(record.file))
        stack.callback(_open_record.reset, _open_record.set(record))
        try:
            yield
        except BaseException as error:
            with suppress(OSError):  # A full disk must not hide the first error.
                record.finish(error)
            raise
        if "steps" not in record.fields:
            with suppress(OSError):
                file, content = idle_record(paths, command, profile)
                state_file.write_atomically(file, content.encode())
            record.file.unlink(missing_ok=True)


def idle_record(paths: WorkspacePaths, command: str, profile: str) -> tuple[str, str]:
    """The file that a run with nothing to do writes, and its content. Its mtime dates the run.

    Each profile has one such file, so these runs do not push out those that did work.
    """
    run = _NO_STEPS | {"command": command, "profile": profile, "seconds": 0}
    return str(_idle_file(paths, profile)), json.dumps(run)


def _idle_file(paths: WorkspacePaths, profile: str) -> Path:
    return paths.root / "runs" / f"{file_name(fold(profile))}{_IDLE}"


def _run_id(began: float) -> str:
    return time.strftime("%Y%m%d-%H%M%S", time.gmtime(began)) + f"-{int(began % 1 * 1000):03}"


def _error_text(error: BaseException) -> str:
    return hide(str(error)).removeprefix("error: ") or type(error).__name__


def save_run(
    paths: WorkspacePaths,
    needs: Mapping[StepId, tuple[StepId, ...]],
    outcomes: Mapping[StepId, Outcome],
    *,
    began: float,
    command: str,
    options: str,
    profile: str,
    jobs: int,
    error: BaseException | None,
) -> None:
    """Record the steps of a run that has just ended, with the exception that ended it, if any.

    `began` is in seconds since 1970. `options` are for `next_commands`.
    """
    index = {step: number for number, step in enumerate(needs)}
    steps = [
        dict[str, Any](step.unit.as_json())
        | {"kind": step.kind, "part": step.part, "needs": [index[each] for each in needs[step]]}
        | {"outcome": msgspec.to_builtins(outcomes[step])}
        for step in needs
    ]
    ended = ((step, outcomes[step]) for step in needs)
    unfinished = [step for step, each in ended if each.status == "failed" or each.reason == CUT_OFF]
    for step in unfinished:
        size = min(_LOG_TAIL_BYTES, _ALL_LOG_TAILS_BYTES // len(unfinished))
        steps[index[step]] |= next_commands(step, outcomes[step], options)
        with suppress(OSError):
            steps[index[step]]["log_tail"] = last_lines(Path(outcomes[step].log), size)
    record = _open_record.get() or _Record(paths, began, {})
    record.began = began  # A wait for another run is no part of this one's time.
    record.fields = {"command": command, "profile": profile, "jobs": jobs, "steps": steps}
    record.finish(error)


def run_files(paths: WorkspacePaths) -> dict[str, Path]:
    """The runs that have ended, by id, oldest first."""
    files = {}
    for file in (paths.root / "runs").glob("*"):
        with suppress(FileNotFoundError):
            if file.suffix == _IDLE:
                files[_run_id(file.stat().st_mtime)] = file
            elif file.suffix == ".json" and not is_locked(file):
                files[file.stem] = file
    return dict(sorted(files.items()))


def load_run(file: Path) -> RecordedRun:
    """Read a file that `save_run` wrote, or a report saved as JSON."""
    if file.stat().st_size > _MAX_BYTES:
        raise RockError(f"{file} is too large to be a report", _HINT)
    try:
        document = json.loads(file.read_bytes())
        if file.suffix == _IDLE:
            document |= {"began": (began := file.stat().st_mtime), "name": _run_id(began)}
        match document:
            case {"version": int(version)} if version > VERSION:
                raise RockError(f"{file} was written by a newer rock", "upgrade rock")
            case {"began": _}:
                document = _as_report(document)
        run = msgspec.convert(document, RecordedRun)
    except _MALFORMED as error:
        raise RockError(f"{file} is not the report of a run: {error}", _HINT) from None
    seen: set[str] = set()
    for step in run.steps:
        if step.id in seen or not seen.issuperset(step.needs):
            raise RockError(f"in {file}, {step.id!r} is repeated or before what it needs", _HINT)
        seen.add(step.id)
    if "status" in document:
        return run
    if any(step.reason.startswith(INTERRUPTED) for step in run.steps):
        return replace(run, status="interrupted")
    return replace(run, status="failed") if any(s.status == "failed" for s in run.steps) else run


def _as_report(stored: Any) -> Any:
    """The stored form nests each outcome, and refers to steps by index."""
    steps: list[dict[str, Any]] = []
    for each in stored["steps"]:
        unit = Unit(each["artifact"], each["variant"], each["target"])
        name = str(StepId(unit, each["kind"], each["part"]))
        needs = [steps[index]["id"] for index in each["needs"]]
        outcome = {"excerpt": "", "details": {}} | each["outcome"]
        totals = ({"totals": {}} | outcome["details"])["totals"]
        more = {"id": name, "needs": needs, "error": outcome["excerpt"], "totals": totals}
        steps.append(each | outcome | more)
    started = datetime.fromtimestamp(stored["began"], timezone.utc).isoformat(timespec="seconds")
    return stored | {"id": stored["name"], "started": started, "steps": steps}
