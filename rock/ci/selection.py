"""`rock ci select`: plans a batch of test jobs again, once the builds that they test are done.

The builds' trees then say which test programs have a pass in the remote cache. A suite with
nothing left gets no job, and so no GPU runner. The others get shards for what is left.
"""

import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from rock.ci import job_artifacts
from rock.ci.cache_lookup import Passes
from rock.ci.job_artifacts import IN, OUT, PLAN
from rock.ci.jobs import JobList
from rock.ci.pending import HAS_PASSED
from rock.ci.plan import CiPlan, RunnerTime, SelectedJobs, Skip
from rock.ci.suite_jobs import SuiteTask, add_test_jobs
from tasks.cache.run_manifest import Outputs
from tasks.cache.store import Store
from tasks.secret import Secret
from tasks.statcache.cache import StatCache
from tasks.steps.events import Event, Note
from tasks.test.pending import UNTIMED_SECONDS, PendingWork
from tasks.workspace.paths import WorkspacePaths
from tasks.workspace.times import Times, read_timings, write_timings
from tasks.workspace.workspace import Workspace
from topology.errors import RockError
from topology.graph.options import choose
from topology.graph.selection import select
from topology.graph.units import Selection
from topology.model.artifacts import Topology
from topology.model.fields import Strings, seconds
from topology.testing.plan import plan_suites
from topology.testing.shards import Timings
from topology.wording import few


class SavedSelection(Struct, frozen=True):
    """The arguments that select a profile's units as the planner did."""

    targets: Strings
    variants: dict[str, str]
    artifacts: Strings

    @classmethod
    def of(cls, selection: Selection) -> "SavedSelection":
        names = tuple(dict.fromkeys(unit.name for unit in selection.roots))
        return cls(selection.choices.targets, selection.choices.variants, names)


class Batch(Struct, frozen=True, kw_only=True):
    """The suites of one test matrix."""

    version: Literal[2] = 2
    number: int
    matrix: str
    profiles: dict[str, SavedSelection]
    tasks: tuple[SuiteTask, ...]


def select_tests(
    topology: Topology, plan: CiPlan, selector: str, remote: Secret | None
) -> SelectedJobs:
    """Write the batch's jobs to the selector's outputs. Call it in the workspace."""
    root = topology.root
    batch = job_artifacts.read(root / IN / PLAN / f"{selector}.json", Batch)
    needs = (need for task in batch.tasks for need in task.needs)
    job_artifacts.require_outputs(root, selector, needs)
    paths = WorkspacePaths(root)
    paths.create()
    events: list[Event] = []
    # An empty store, since no test job sees the passes that this machine has.
    with tempfile.TemporaryDirectory(dir=paths.root) as empty:
        store = Store(Path(empty), remote, emit=events.append)
        job_artifacts.import_trees(root, store)
        passes = _PassFilter(topology, batch, store, StatCache(paths.root / "observed"))
        tasks = list(passes.remaining(selector))
    jobs = JobList((job.id for job in plan.jobs), tag=f".{batch.number}")
    add_test_jobs(jobs, tasks, seconds(topology.document.ci.min_job), batch.matrix, None)
    selected = SelectedJobs(
        jobs=tuple(jobs.jobs.values()),
        skipped=tuple(passes.skipped),
        spared=_time_of(batch.tasks) - _time_of(tasks),
        warnings=(*(e.text for e in events if isinstance(e, Note) and e.warning), *jobs.warnings),
    )
    job_artifacts.write(root / OUT / selector / job_artifacts.SELECTED, selected)
    return selected


def _time_of(tasks: Iterable[SuiteTask]) -> RunnerTime:
    return RunnerTime.total((task.work.seconds, task.machine.gpus) for task in tasks)


class _PassFilter:
    """Compares a batch's suites with the passes in the store."""

    def __init__(self, topology: Topology, batch: Batch, store: Store, stats: StatCache) -> None:
        self._topology = topology
        self._batch = batch
        self._store = store
        self._stats = stats
        self._passes = cache(self._passes_of)
        self._outputs = cache(lambda sources: Outputs.read(map(Path, sources)))
        self._timings = cache(read_timings)
        self.skipped: list[Skip] = []

    def remaining(self, selector: str) -> Iterator[SuiteTask]:
        """The suites that have work left, sized for that work."""
        for number, task in enumerate(self._batch.tasks, 1):
            recorded = self._timings(Path(task.timings)).cases.get(task.label, {})
            work = None if task.command.rerun else self._pending(task, recorded)
            if work and not work.programs:
                self.skipped.append(task.work.skipped(task.command.profile, HAS_PASSED))
                continue
            task = replace(task, needs=(*task.needs, selector))
            if work and (share := _share_left(work, recorded)) < 1:
                # Cases with a pass take no time, so the others spread evenly over the shards.
                file = Path(job_artifacts.timings(OUT, selector, number))
                write_timings(file, Times(cases={task.label: work.timings}))
                task = _resized(task, work, share, job_artifacts.timings(IN, selector, number))
            yield task

    def _passes_of(self, profile: str) -> Passes:
        request = self._batch.profiles[profile]
        choices = choose(self._topology, profile, request.targets, request.variants.items())
        selection = select(self._topology, choices, request.artifacts)
        return Passes(Workspace(self._topology, selection, self._stats), self._store)

    def _pending(self, task: SuiteTask, recorded: Timings) -> PendingWork | None:
        """An error leaves the suite to its job, which reports it in full."""
        with suppress(RockError, OSError):
            passes = self._passes(task.command.profile)
            keys, gpus = passes.keys, task.machine.gpus
            plans = plan_suites(
                self._topology, keys.workspace.selection, task.command.tier, gpus, [task.unit]
            )
            (plan,) = (each for each in plans if str(each) == task.label)
            outputs = self._outputs(task.sources).for_targets(task.command.target)
            results = {unit: outputs.exactly(unit)[1].value for unit in keys.units(plan)}
            return passes.pending(plan, task.machine, results, task.shards, recorded)
        return None


def _share_left(work: PendingWork, recorded: Timings) -> float:
    """The part of a suite's time that its programs without a pass take."""
    passed = [case for case, time in work.timings.items() if not time]
    left = sum(work.programs.values())
    if not passed or not left:
        return 1
    average = fmean(recorded.values()) if recorded else UNTIMED_SECONDS
    return left / (left + sum(recorded.get(case, average) for case in passed))


def _resized(task: SuiteTask, work: PendingWork, share: float, timings: str) -> SuiteTask:
    cases = max(len(work.programs), sum(map(bool, work.timings.values())))
    seconds = task.work.seconds and round(task.work.seconds * share, 3)
    reason = f"{few(sorted(work.programs))} must run, since {task.work.reason}"
    return replace(
        task,
        shards=min(math.ceil(task.shards * share), cases),
        timings=timings,
        work=replace(task.work, seconds=seconds, reason=reason),
    )
