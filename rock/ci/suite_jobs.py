"""Turns suites into test jobs: one job for each shard, while short suites share a job."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from rock.ci.job_artifacts import REPORTS
from rock.ci.jobs import Command, JobList, TimedWork, title
from rock.ci.partition import bundle_to_count, bundle_to_minimum
from rock.ci.plan import MATRIX_LIMIT, WorkItem
from rock.ci.runners import Machine
from topology.errors import RockError
from topology.graph.units import Unit
from topology.model.fields import Strings, seconds
from topology.model.suites import INSTALL

_SET_UP_SECONDS = 600


class SuiteTask(Struct, frozen=True, kw_only=True):
    """All that a job needs to run a suite. It is stored, so that `rock ci select` can resize it."""

    work: WorkItem
    """With the predicted time of all of its shards together."""
    command: Command
    """Without the options that name the suite, the shard and the report."""
    suffix: str
    unit: Unit
    label: str
    """The suite's name in a file of timings."""
    machine: Machine
    image: str | None
    shards: int
    timings: str
    timeout: str | None
    job_timeout: float
    needs: Strings
    wave: int
    sources: Strings
    """The manifests of the trees that it tests."""


class SuiteShard(NamedTuple):
    task: SuiteTask
    number: int = 1

    @property
    def work(self) -> WorkItem:
        work, count = self.task.work, self.task.shards
        shard = f"{self.number}/{count}" if count > 1 else None
        return replace(work, shard=shard, seconds=work.seconds and round(work.seconds / count, 3))


def add_test_jobs(
    jobs: JobList, tasks: Iterable[SuiteTask], min_job: float, matrix: str, selector: str | None
) -> None:
    """Add the jobs of one matrix. `selector` is the job that may replace them after the builds."""
    for shards in _group(tasks, min_job):
        first, work = shards[0].task, [TimedWork(each.work, each.task.timeout) for each in shards]
        targets = {each.item.target for each in work} - {None}
        gpus, shard = first.machine.gpus, work[0].item.shard
        name = jobs.new_name(
            "test",
            title(first.unit.name, (each.task.unit.name for each in shards)),
            *(("on", gpus[0]) if gpus else targets if len(targets) == 1 else ()),
            *((first.work.suite, shard.replace("/", "of")) if shard else ()),
            first.suffix,
        )
        limits = [seconds(each.timeout) for each in work if each.timeout]
        own_limit = sum(limits) + _SET_UP_SECONDS if limits else 0
        jobs.add(
            first.machine,
            max(own_limit, *(each.task.job_timeout for each in shards)),
            work,
            id=name,
            kind="test",
            profile=first.command.profile,
            image=first.image,
            matrix=matrix,
            selector=selector,
            wave=max(each.task.wave for each in shards),
            needs=tuple(dict.fromkeys(need for each in shards for need in each.task.needs)),
            commands=tuple(suite_commands(name, shards)),
        )


def _group(tasks: Iterable[SuiteTask], min_job: float) -> Iterator[list[SuiteShard]]:
    """The shards of each job, for at most `MATRIX_LIMIT` jobs."""

    def size(shards: list[SuiteShard]) -> float:
        # A suite that has never been timed may well be worth a job.
        work = [each.work for each in shards]
        untimed = any(each.seconds is None and each.suite != INSTALL for each in work)
        return max(sum(each.seconds or 0 for each in work), min_job if untimed else 1)

    groups: dict[object, list[list[SuiteShard]]] = defaultdict(list)
    unsharded: dict[object, dict[Unit, list[SuiteShard]]] = defaultdict(lambda: defaultdict(list))
    for task in tasks:
        runner = (task.command.profile, task.machine)
        if task.shards > 1:
            groups[runner] += ([SuiteShard(task, number + 1)] for number in range(task.shards))
        else:
            unsharded[runner][task.unit].append(SuiteShard(task))
    for key, suites in unsharded.items():
        sizes = {unit: size(shards) for unit, shards in suites.items()}
        for units in bundle_to_minimum(sizes, min_job):
            groups[key].append([shard for unit in units for shard in suites[unit]])
    if (spare := MATRIX_LIMIT - len(groups)) < 0:
        raise RockError(f"the plan needs more than {MATRIX_LIMIT} kinds of runner")
    total = sum(len(some) - 1 for some in groups.values())
    for some in groups.values():
        share = 1 + spare * (len(some) - 1) // max(total, 1)
        for indices in bundle_to_count(dict(enumerate(map(size, some))), share):
            yield [shard for index in indices for shard in some[index]]


def suite_commands(job: str, shards: Sequence[SuiteShard]) -> Iterator[Strings]:
    """A command runs every named suite of every named artifact, so only equal lists share one."""
    suites: dict[tuple[Unit, Command], list[str]] = defaultdict(list)
    for task, number in shards:
        command = task.command
        if task.shards > 1:
            command = replace(command, shard=f"{number}/{task.shards}", timings=task.timings)
        suites[task.unit, command].append(task.work.suite or "")
    artifacts: dict[Command, dict[str, None]] = defaultdict(dict)
    for (unit, command), names in suites.items():
        artifacts[replace(command, suite=tuple(names))][unit.name] = None
    for number, (command, only) in enumerate(artifacts.items(), 1):
        junit = f"{REPORTS}/{job}/junit-{number}.xml"
        yield replace(command, only=tuple(only), junit=junit).words()
