"""`rock ci select`: plans a batch of test jobs again, once the builds that they test are done.

The builds' trees then say which test programs have a pass in the remote cache. A suite with
nothing left gets no job, and so no GPU runner. The others get shards for what is left.
"""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rock.ci import job_artifacts
from rock.ci.job_artifacts import IN, OUT, PLAN
from rock.ci.jobs import JobList
from rock.ci.pending import HAS_PASSED
from rock.ci.plan import CiPlan, RunnerTime, SelectedJobs, Skip
from rock.ci.suite_jobs import SuiteTask, add_test_jobs
from tasks.cache.run_manifest import Outputs
from tasks.cache.store import Store
from tasks.fs.state_file import write_atomically
from tasks.statcache.cache import StatCache
from tasks.steps.events import Event, Note
from tasks.test.keys import SuiteKeys
from tasks.test.pending import has_passed
from tasks.workspace.paths import WorkspacePaths
from topology.errors import RockError
from topology.graph.options import choose
from topology.graph.selection import select
from topology.graph.units import Selection
from topology.model.artifacts import Topology
from topology.model.fields import Strings, seconds
from topology.testing.plan import plan_suites


class ProfileRequest(Struct, frozen=True):
    """The arguments that select a profile's units as the planner did."""

    targets: Strings
    variants: dict[str, str]
    artifacts: Strings

    @classmethod
    def of(cls, selection: Selection) -> "ProfileRequest":
        names = tuple(dict.fromkeys(unit.name for unit in selection.roots))
        return cls(selection.choices.targets, selection.choices.variants, names)


class Batch(Struct, frozen=True, kw_only=True):
    """The suites of one test matrix."""

    version: Literal[1] = 1
    number: int
    matrix: str
    profiles: dict[str, ProfileRequest]
    tasks: tuple[SuiteTask, ...]


def save_batch(workspace: Path, selector: str, batch: Batch) -> None:
    write_atomically(workspace / OUT / PLAN / f"{selector}.json", msgspec.json.encode(batch))


def select_tests(
    topology: Topology, plan: CiPlan, selector: str, remote: str | None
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
        tasks = [replace(each, needs=(*each.needs, selector)) for each in passes.remaining()]
    jobs = JobList((job.id for job in plan.jobs), tag=f".{batch.number}")
    add_test_jobs(jobs, tasks, seconds(topology.document.ci.min_job), batch.matrix, None)
    selected = SelectedJobs(
        jobs=tuple(jobs.jobs.values()),
        skipped=tuple(passes.skipped),
        spared=_time_of(batch.tasks) - _time_of(tasks),
        warnings=(*(e.text for e in events if isinstance(e, Note) and e.warning), *jobs.warnings),
    )
    write_atomically(root / OUT / selector / job_artifacts.SELECTED, msgspec.json.encode(selected))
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
        self._keys = cache(self._suite_keys)
        self._outputs = cache(lambda sources: Outputs.read(map(Path, sources)))
        self.skipped: list[Skip] = []

    def remaining(self) -> Iterator[SuiteTask]:
        for task in self._batch.tasks:
            if self._has_passed(task):
                self.skipped.append(task.work.skipped(task.profile, HAS_PASSED))
            else:
                yield task

    def _suite_keys(self, profile: str) -> SuiteKeys:
        request = self._batch.profiles[profile]
        choices = choose(self._topology, profile, request.targets, request.variants.items())
        selection = select(self._topology, choices, request.artifacts)
        return SuiteKeys(self._topology, selection, self._stats)

    def _has_passed(self, task: SuiteTask) -> bool:
        """An error leaves the suite to its job, which reports it in full."""
        with suppress(RockError, OSError):
            keys, gpus = self._keys(task.profile), task.machine.gpus
            plans = plan_suites(self._topology, keys.selection, task.tier, gpus, [task.unit])
            (plan,) = (each for each in plans if str(each) == task.label)
            outputs = self._outputs(task.sources).for_targets([task.target] if task.target else [])
            results = {unit: outputs.exactly(unit)[1] for unit in keys.units(plan)}
            return has_passed(self._store, keys, plan, results, task.shards)
        return False
