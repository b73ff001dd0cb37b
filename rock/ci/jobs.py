"""An pending as jobs: their names, order, machines and commands."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rock.ci import job_artifacts
from rock.ci.history import Times
from rock.ci.job_artifacts import IN, OUT, PLAN, REPORTS
from rock.ci.partition import BuildItem, Group, bundle_to_count, bundle_to_minimum, partition
from rock.ci.pending import PendingTest, WorkList
from rock.ci.plan import Job, WorkItem
from rock.ci.runner_match import NodeTarget
from rock.ci.runners import Machine
from rock.ui.output import duration
from topology.graph.units import Unit, walk
from topology.model.artifacts import Topology
from topology.model.ci import ProfileCi
from topology.model.fields import Strings, seconds
from topology.model.suites import INSTALL

_NEAR = 0.8
"""The share of a timeout from which a prediction is flagged."""
_SET_UP_SECONDS = 600


@dataclass(frozen=True)
class JobSettings:
    """What holds for all jobs of one profile."""

    number: int
    """The profile's place in the plan, from 1."""
    policy: ProfileCi
    builder: Machine
    times: Times
    suffix: str
    """For the jobs' names."""
    most: int
    """The profile's share of a matrix."""
    flags: Strings
    """For every command."""
    rerun: bool


class _Shard(NamedTuple):
    test: PendingTest
    number: int = 1


class Jobs:
    """`taken` holds the names of the plan's jobs so far."""

    def __init__(
        self, topology: Topology, pending: WorkList, settings: JobSettings, taken: set[str]
    ) -> None:
        self._topology = topology
        self._pending = pending
        self._choices = pending.selection.choices
        self._settings = settings
        self._taken = taken
        self._min_job = seconds(topology.document.ci.min_job)
        self._rank = {unit: index for index, unit in enumerate(pending.selection.units)}
        self._homes: dict[Unit, Job] = {}
        self._manifests: dict[Unit, str] = {}
        self.jobs: list[Job] = []
        self.warnings: list[str] = []

        # A suite that needs a build tree runs where that is, unless it needs a GPU.
        self._attached: dict[Unit, list[PendingTest]] = defaultdict(list)
        apart: list[PendingTest] = []
        for test in pending.tests:
            there = test.compiles and not test.machine.gpus and test.plan.unit in pending.builds
            (self._attached[test.plan.unit] if there else apart).append(test)
        self._items = {unit: self._item(unit) for unit in pending.builds}
        waves = partition(self._items, self._min_job, topology.document.ci.waves, settings.most)
        for wave, groups in enumerate(waves, 1):
            for group in groups:
                self._add_build(group, wave)
        for machine, shards in self._test_groups(apart):
            self._add_test(machine, shards, len(waves) + 1)

    def _item(self, unit: Unit) -> BuildItem:
        targets: Iterable[str | None] = sorted(self._pending.builds[unit].targets) or (None,)
        runs = [
            other for each in targets for other in self._pending.dependencies((unit.node, each))
        ]
        runs += (run for test in self._attached[unit] for run in test.runs)
        time = sum(work.seconds or 0 for work in self._work_on(unit))
        return BuildItem(
            self._first_built(runs), time, unit.target, self._topology.stage_of(unit.name)
        )

    def _first_built(self, runs: Iterable[NodeTarget]) -> tuple[Unit, ...]:
        """The units of this plan that these are, or reach through known ones."""
        pending = self._pending
        found = walk(
            runs, lambda r: () if pending.unit(r) in pending.builds else pending.dependencies(r)
        )
        return tuple(unit for unit in map(pending.unit, found) if unit in pending.builds)

    def _needs(self, units: Iterable[Unit]) -> Strings:
        homes = (self._homes[unit] for unit in units if unit in self._homes)
        return tuple(dict.fromkeys(each for job in homes for each in (*job.needs, job.id)))

    def _baselines(self, needs: Strings) -> Strings:
        folders = (f"{IN}/{job}/{job_artifacts.MANIFESTS}" for job in needs)
        return _each(
            "--baseline", (job_artifacts.manifest(IN, PLAN, self._settings.number), *folders)
        )

    def _work_on(self, unit: Unit) -> Iterator[WorkItem]:
        reason, time = self._pending.builds[unit].reason, self._settings.times.steps.get(str(unit))
        yield WorkItem(
            artifact=unit.name,
            variant=unit.variant,
            target=unit.target,
            reason=reason,
            seconds=time,
        )
        yield from (self._work(_Shard(test)) for test in self._attached[unit])

    def _work(self, shard: _Shard) -> WorkItem:
        test, plan = shard.test, shard.test.plan
        time = self._settings.times.steps.get(f"{plan.unit}/{plan.name}")
        return WorkItem(
            artifact=plan.unit.name,
            variant=plan.unit.variant,
            target=test.target,
            suite=plan.name,
            tier=plan.tier,
            shard=f"{shard.number}/{test.shards}" if test.shards > 1 else None,
            reason=test.reason,
            seconds=time and round(time / test.shards, 3),
        )

    def _add_build(self, group: Group, wave: int) -> None:
        units = sorted(group, key=self._rank.__getitem__)
        stages = {self._items[unit].stage for unit in units}
        largest = max(reversed(units), key=lambda unit: self._items[unit].seconds)
        title = (len(stages) == 1 and stages.pop()) or _title(largest.name, units)
        lanes = list(dict.fromkeys(unit.target for unit in units if unit.target))
        name = self._name("build", title, *(lanes if len(lanes) == 1 else ()))
        needs = self._needs(each for unit in units for each in self._items[unit].waits)

        commands = []
        for number, ((variants, targets), some) in enumerate(self._requests(units).items(), 1):
            self._manifests |= dict.fromkeys(some, job_artifacts.manifest(IN, name, number))
            flags = (*_each("--variant", variants), *self._baselines(needs))
            manifest = ("--manifest", job_artifacts.manifest(OUT, name, number))
            commands.append(self._command("build", some, targets, *flags, *manifest))
        attached = [_Shard(test) for unit in units for test in self._attached[unit]]
        job = self._job(
            self._settings.builder,
            seconds(self._settings.policy.build_timeout),
            [work for unit in units for work in self._work_on(unit)],
            id=name,
            kind="build",
            wave=wave,
            needs=needs,
            commands=(*commands, *self._test_commands(name, attached, needs)),
        )
        self._homes |= dict.fromkeys(units, job)
        for unit in units:
            limit = self._pending.selection.table(unit).build.timeout
            self._flag(job, limit, self._settings.times.steps.get(str(unit)), str(unit))

    def _requests(self, units: list[Unit]) -> dict[tuple[Strings, Strings], list[Unit]]:
        """The units of each command, by its variants and targets."""
        requests: dict[tuple[Strings, Strings], list[Unit]] = defaultdict(list)
        for unit in units:
            chosen = unit.variant == self._choices.variant_of(unit.name)
            variants = () if chosen else (f"{unit.name}={unit.variant}",)
            requests[variants, tuple(sorted(self._pending.builds[unit].targets))].append(unit)
        host = next((key for key in requests if key[1] and not key[0]), None)
        if host and ((), ()) in requests:
            requests[host][:0] = requests.pop(((), ()))
        return requests

    def _test_groups(self, tests: list[PendingTest]) -> Iterator[tuple[Machine, list[_Shard]]]:
        """Each shard is a job. Whole suites share jobs, until those are worth their start."""
        groups: dict[Machine, list[list[_Shard]]] = defaultdict(list)
        whole: dict[Machine, dict[Unit, list[_Shard]]] = defaultdict(lambda: defaultdict(list))
        for test in tests:
            on_builder = test.compiles and not test.machine.gpus
            machine = self._settings.builder if on_builder else test.machine
            if test.shards > 1:
                groups[machine] += ([_Shard(test, n + 1)] for n in range(test.shards))
            else:
                whole[machine][test.plan.unit].append(_Shard(test))
        for machine, suites in whole.items():
            sizes = {unit: self._size(shards) for unit, shards in suites.items()}
            for units in bundle_to_minimum(sizes, self._min_job):
                groups[machine].append([shard for unit in units for shard in suites[unit]])
        spare = self._settings.most - len(groups)
        total = sum(len(some) - 1 for some in groups.values())
        for machine, some in groups.items():
            share = 1 + max(spare, 0) * (len(some) - 1) // max(total, 1)
            sizes_of = {index: self._size(shards) for index, shards in enumerate(some)}
            for indices in bundle_to_count(sizes_of, share):
                yield machine, [shard for index in indices for shard in some[index]]

    def _size(self, shards: list[_Shard]) -> float:
        """A suite that has never been timed may well be worth a job."""
        work = list(map(self._work, shards))
        untimed = any(each.seconds is None and each.suite != INSTALL for each in work)
        return max(sum(each.seconds or 0 for each in work), self._min_job if untimed else 1)

    def _add_test(self, machine: Machine, shards: list[_Shard], wave: int) -> None:
        work = list(map(self._work, shards))
        first, targets = work[0], {each.target for each in work} - {None}
        shard = (first.suite, first.shard.replace("/", "of")) if first.shard else ()
        title = _title(first.artifact, (each.test.plan.unit for each in shards))
        lane = ("on", machine.gpus[0]) if machine.gpus else targets if len(targets) == 1 else ()
        name = self._name("test", title, *lane, *shard)
        needs = self._needs(self._first_built(run for each in shards for run in each.test.runs))
        policy, tests = self._settings.policy, [each.test for each in shards]
        limits = [seconds(test.plan.suite.timeout) for test in tests if test.plan.suite.timeout]
        timeout = max(
            seconds(policy.test_timeout),
            sum(limits) + _SET_UP_SECONDS if limits else 0,
            seconds(policy.build_timeout) if any(test.compiles for test in tests) else 0,
        )
        commands = tuple(self._test_commands(name, shards, needs))
        job = self._job(
            machine, timeout, work, id=name, kind="test", wave=wave, needs=needs, commands=commands
        )
        for test, each in zip(tests, work, strict=True):
            self._flag(job, test.plan.suite.timeout, each.seconds, str(each))

    def _test_commands(self, job: str, shards: list[_Shard], needs: Strings) -> Iterator[Strings]:
        """A command runs every named suite of every named artifact, so only like ones share it."""
        suites: dict[tuple[Unit, str | None, Strings], list[str]] = defaultdict(list)
        for shard in shards:
            test = shard.test
            suites[test.plan.unit, test.runs[0][1], self._flags(shard, needs)].append(
                test.plan.name
            )
        alike: dict[tuple[str | None, Strings], list[Unit]] = defaultdict(list)
        for (unit, target, flags), names in suites.items():
            alike[target, (*_each("--suite", names), *flags)].append(unit)
        for number, ((target, flags), units) in enumerate(alike.items(), 1):
            junit = ("--junit", f"{REPORTS}/{job}/junit-{number}.xml")
            yield self._command("test", units, (target,) if target else (), *flags, *junit)

    def _flags(self, shard: _Shard, needs: Strings) -> Strings:
        test = shard.test
        flags = ["--tier", test.plan.tier]
        if test.shards > 1:
            flags += ["--shard", f"{shard.number}/{test.shards}"]
            flags += ["--timings", job_artifacts.timings(IN, self._settings.number)]
        flags += ["--require-hardware"] if test.machine.gpus else []
        flags += ["--rerun"] if self._settings.rerun else []
        if test.compiles:
            return (*flags, *self._baselines(needs))
        return (*flags, *_each("--from", dict.fromkeys(self._sources(test))))

    def _sources(self, test: PendingTest) -> Iterator[str]:
        """A build's manifest names all that it depends on, so no older one need be asked."""
        pending = self._pending
        runtime = pending.selection.edges.runtime

        def onward(run: NodeTarget) -> list[NodeTarget]:
            known = pending.unit(run) not in pending.builds
            return [(node, run[1]) for node in runtime[run[0]] if known]

        for unit in map(pending.unit, walk(test.runs, onward)):
            yield self._manifests.get(unit) or job_artifacts.manifest(
                IN, PLAN, self._settings.number
            )

    def _command(self, verb: str, units: Iterable[Unit], targets: Strings, *flags: str) -> Strings:
        names = _each("--only", dict.fromkeys(unit.name for unit in units))
        common = ("--profile", self._choices.profile_name, *self._settings.flags, "--keep-going")
        return (verb, *common, *names, *_each("--target", targets), *flags)

    def _job(self, machine: Machine, timeout: float, work: Sequence[WorkItem], **more: Any) -> Job:
        times = [each.seconds for each in work if each.seconds is not None]
        job = Job(
            profile=self._choices.profile_name,
            targets=tuple(dict.fromkeys(each.target for each in work if each.target)),
            runner=machine.labels,
            image=self._choices.profile.image,
            container_options=machine.container_options,
            timeout_minutes=max(1, math.ceil(timeout / 60)),
            seconds=round(sum(times), 3) if times else None,
            work=tuple(work),
            **more,
        )
        self.jobs.append(job)
        self._flag(job, f"{job.timeout_minutes}m", job.seconds, _most_of(work), whole=True)
        return job

    def _flag(
        self, job: Job, timeout: str | None, time: float | None, cause: str, whole: bool = False
    ) -> None:
        if timeout and time and time >= _NEAR * seconds(timeout):
            said = f"may take {duration(time)}, and its timeout is {duration(seconds(timeout))}"
            self.warnings.append(
                f"{job.id} {said}; most of that is {cause}"
                if whole
                else f"{cause} in {job.id} {said}"
            )

    def _name(self, *parts: str | None) -> str:
        """It names a folder and an upload, on systems that may ignore case."""
        text = "-".join(filter(None, (*parts, self._settings.suffix)))
        name = stem = re.sub(r"[^a-z0-9_.-]", "_", text.lower())[:80]
        number = 1
        while name in self._taken:
            name = f"{stem}-{(number := number + 1)}"
        self._taken.add(name)
        return name


def _title(name: str, units: Iterable[Unit]) -> str:
    more = len({unit.name for unit in units}) - 1
    return f"{name}-and-{more}-more" if more else name


def _most_of(work: Sequence[WorkItem]) -> str:
    totals: dict[Hashable, float] = defaultdict(float)
    for each in work:
        totals[each.artifact] += each.seconds or 0
    name = max(totals, key=totals.__getitem__)
    targets = dict.fromkeys(each.target for each in work if each.artifact == name and each.target)
    return f"{name}{' for ' if targets else ''}{', '.join(targets)} ({duration(totals[name])})"


def _each(flag: str, values: Iterable[str]) -> Strings:
    return tuple(word for value in values for word in (flag, value))
