"""Turns the units that an event's profiles must build into jobs.

A unit that several profiles build alike is in one job, which runs each profile's command in turn.
The later commands then hit the job's own cache, and would simply build if a key did differ.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property

from rock.ci import job_artifacts
from rock.ci.job_artifacts import IN, OUT
from rock.ci.jobs import JobList, TimedWork, title
from rock.ci.matrices import Matrices, stage_matrices
from rock.ci.partition import BuildId, BuildItem, Group, partition
from rock.ci.pending import PendingTest, ProfilePlan
from rock.ci.plan import MATRIX_LIMIT, Job, WorkItem
from rock.ci.runners import NodeTarget
from rock.ci.suite_jobs import SuiteShard, SuiteTask, suite_commands
from topology.graph.units import Node, Unit, walk
from topology.model.artifacts import Topology
from topology.model.fields import Strings, seconds


class BuildJobs:
    """Adds the build jobs to `jobs`, and then says which of them each suite waits for."""

    def __init__(
        self, topology: Topology, parts: Sequence[ProfilePlan], matrices: Matrices, jobs: JobList
    ) -> None:
        self._topology = topology
        self._parts = parts
        self._jobs = jobs
        self._common = cache(ProfilePlan.common_nodes)
        self._ids = {(p, unit): self._id(p, unit) for p in parts for unit in p.pending.builds}
        self._users: dict[BuildId, list[ProfilePlan]] = defaultdict(list)
        for (part, _), build in self._ids.items():
            self._users[build].append(part)
        self._job_of: dict[BuildId, Job] = {}
        self._manifests: dict[tuple[ProfilePlan, Unit], str] = {}

        # A suite that needs a build tree runs where that is, unless it needs a GPU.
        self._attached: dict[tuple[ProfilePlan, Unit], list[PendingTest]] = defaultdict(list)
        self.repeats: list[tuple[ProfilePlan, WorkItem, ProfilePlan]] = []
        """The work that a profile leaves to an earlier one, which does the same."""
        separate = []
        for part, test in self._distinct_tests():
            if test.compiles and not test.machine.gpus and test.plan.unit in part.pending.builds:
                self._attached[part, test.plan.unit].append(test)
            else:
                separate.append((part, test))
        for build, (first, *others) in self._users.items():
            self.repeats += ((each, _build_work(each, build.unit).item, first) for each in others)

        stages = stage_matrices(topology)
        self._items = {build: self._item(build, stages) for build in self._users}
        min_job = seconds(topology.document.ci.min_job)
        for matrix, some in partition(self._items, matrices, min_job, MATRIX_LIMIT).items():
            for group in some:
                self._add_job(group, matrix)
        self.suites = [self._task(p, test, self._needs_of(p, test)) for p, test in separate]

    def _id(self, part: ProfilePlan, unit: Unit) -> BuildId:
        for other in self._parts[: part.number - 1]:
            if unit in other.pending.builds and unit.node in self._common(part, other):
                return BuildId(unit, other.number)
        return BuildId(unit, part.number)

    def _distinct_tests(self) -> Iterator[tuple[ProfilePlan, PendingTest]]:
        seen: dict[object, list[ProfilePlan]] = defaultdict(list)
        for part in self._parts:
            rerun = part.pending.rerun
            for test in part.pending.tests:
                earlier = seen[str(test.plan), test.plan.tier, test.machine, test.runs, rerun]
                nodes = {node for node, _ in test.runs}
                if same := [each for each in earlier if nodes <= self._common(part, each)]:
                    self.repeats.append((part, _suite_work(part, test), same[0]))
                else:
                    earlier.append(part)
                    yield part, test

    def _item(self, build: BuildId, stages: dict[str, str]) -> BuildItem:
        unit, waits = build.unit, list[BuildId]()
        for part in self._users[build]:
            targets: Iterable[str | None] = sorted(part.pending.builds[unit].targets) or (None,)
            runs = [run for each in targets for run in part.pending.dependencies((unit.node, each))]
            runs += (run for test in self._attached[part, unit] for run in test.runs)
            waits += self._nearest_builds(part, runs)
        return BuildItem(
            waits=tuple(waits),
            seconds=sum(work.item.seconds or 0 for work in self._work_on(build)),
            lane=(build.profile, unit.target),
            stage=self._topology.stage_of(unit.name),
            matrix=stages.get(unit.name),
        )

    def _nearest_builds(self, part: ProfilePlan, runs: Iterable[NodeTarget]) -> list[BuildId]:
        """The builds of this plan that these are, or that they reach through cached units."""
        pending = part.pending

        def onward(run: NodeTarget) -> list[NodeTarget]:
            return [] if pending.unit(run) in pending.builds else pending.dependencies(run)

        units = map(pending.unit, walk(runs, onward))
        return [self._ids[part, unit] for unit in units if unit in pending.builds]

    def _needs(self, builds: Iterable[BuildId]) -> Strings:
        """The jobs of these builds, and the jobs that those need."""
        jobs = (self._job_of[build] for build in builds if build in self._job_of)
        return tuple(dict.fromkeys(each for job in jobs for each in (*job.needs, job.id)))

    def _needs_of(self, part: ProfilePlan, test: PendingTest) -> Strings:
        return self._needs(self._nearest_builds(part, test.runs))

    def _work_on(self, build: BuildId) -> Iterator[TimedWork]:
        yield _build_work(self._users[build][0], build.unit)
        for part in self._users[build]:
            for test in self._attached[part, build.unit]:
                yield TimedWork(_suite_work(part, test), test.plan.suite.timeout)

    def _add_job(self, group: Group, matrix: str) -> None:
        builds = sorted(group, key=self._order.__getitem__)
        largest = max(reversed(builds), key=lambda build: self._items[build].seconds)
        owner, stages = self._users[largest][0], {self._items[each].stage for each in builds}
        names = (each.unit.name for each in builds)
        subject = (len(stages) == 1 and stages.pop()) or title(largest.unit.name, names)
        targets = {each.unit.target for each in builds} - {None}
        name = self._jobs.new_name(
            "build", subject, *(targets if len(targets) == 1 else ()), owner.suffix
        )
        needs = self._needs(each for build in builds for each in self._items[build].waits)

        commands: list[Strings] = []
        suites: list[SuiteShard] = []
        for part in self._parts:
            units = [each.unit for each in builds if part in self._users[each]]
            for (variants, wanted), some in _requests(part, units).items():
                number = len(commands) + 1
                manifest = job_artifacts.manifest(IN, name, number)
                self._manifests |= {(part, unit): manifest for unit in some}
                command = part.command(
                    "build",
                    variants,
                    only=tuple(unit.name for unit in some),
                    target=wanted,
                    baseline=part.baselines(needs),
                    manifest=job_artifacts.manifest(OUT, name, number),
                )
                commands.append(command.words())
            tests = (test for unit in units for test in self._attached[part, unit])
            suites += (SuiteShard(self._task(part, test, needs)) for test in tests)
        job = self._jobs.add(
            owner.builder,
            max(seconds(p.profile.ci.build_timeout) for b in builds for p in self._users[b]),
            [work for build in builds for work in self._work_on(build)],
            id=name,
            kind="build",
            profile=owner.name,
            image=owner.profile.image,
            matrix=matrix,
            wave=1 + max((self._jobs.jobs[each].wave for each in needs), default=0),
            needs=needs,
            commands=(*commands, *suite_commands(name, suites)),
        )
        self._job_of |= dict.fromkeys(builds, job)

    @cached_property
    def _order(self) -> dict[BuildId, tuple[int, int]]:
        """Sorts builds by profile, and then dependencies first."""
        return {
            BuildId(unit, part.number): (part.number, index)
            for part in self._parts
            for index, unit in enumerate(part.selection.units)
        }

    def _task(self, part: ProfilePlan, test: PendingTest, needs: Strings) -> SuiteTask:
        policy, sources = part.profile.ci, tuple(dict.fromkeys(self._sources(part, test)))
        target = test.runs[0][1]
        command = part.command(
            "test",
            tier=test.plan.tier,
            require_hardware=bool(test.machine.gpus),
            rerun=part.pending.rerun,
            target=(target,) if target else (),
            baseline=part.baselines(needs) if test.compiles else (),
            from_=() if test.compiles else sources,
        )
        limits = (policy.test_timeout, *([policy.build_timeout] if test.compiles else []))
        return SuiteTask(
            work=_suite_work(part, test),
            command=command,
            suffix=part.suffix,
            unit=test.plan.unit,
            label=str(test.plan),
            machine=test.machine,
            image=part.profile.image,
            shards=test.shards,
            timings=job_artifacts.timings(IN, job_artifacts.PLAN, part.number),
            timeout=test.plan.suite.timeout,
            job_timeout=max(map(seconds, limits)),
            needs=needs,
            wave=1 + max((self._jobs.jobs[each].wave for each in needs), default=0),
            sources=sources,
        )

    def _sources(self, part: ProfilePlan, test: PendingTest) -> Iterator[str]:
        """The manifests of a suite's trees. A build's manifest lists its dependencies too."""
        pending = part.pending

        def onward(run: NodeTarget) -> list[NodeTarget]:
            cached = pending.unit(run) not in pending.builds
            return [(node, run[1]) for node in part.selection.edges.runtime[run[0]] if cached]

        for unit in map(pending.unit, walk(test.runs, onward)):
            yield self._manifests.get((part, unit), part.manifest)


def _build_work(part: ProfilePlan, unit: Unit) -> TimedWork:
    item = WorkItem(
        artifact=unit.name,
        variant=unit.variant,
        target=unit.target,
        reason=part.pending.builds[unit].reason,
        seconds=part.pending.times.of(unit),
    )
    return TimedWork(item, part.selection.table(unit).build.timeout)


def _suite_work(part: ProfilePlan, test: PendingTest) -> WorkItem:
    plan = test.plan
    return WorkItem(
        artifact=plan.unit.name,
        variant=plan.unit.variant,
        target=test.target,
        suite=plan.name,
        tier=plan.tier,
        reason=test.reason,
        seconds=part.pending.times.of(plan.unit, plan.name),
    )


def _requests(
    part: ProfilePlan, units: list[Unit]
) -> dict[tuple[tuple[Node, ...], Strings], list[Unit]]:
    """The units of each `rock build` command, by the variant and targets that it asks for."""
    requests: dict[tuple[tuple[Node, ...], Strings], list[Unit]] = defaultdict(list)
    for unit in units:
        variants = (
            () if unit.variant == part.selection.choices.variant_of(unit.name) else (unit.node,)
        )
        requests[variants, tuple(sorted(part.pending.builds[unit].targets))].append(unit)
    # Target-neutral units can join a command that has targets.
    host = next((key for key in requests if key[1] and not key[0]), None)
    if host and ((), ()) in requests:
        requests[host][:0] = requests.pop(((), ()))
    return requests
