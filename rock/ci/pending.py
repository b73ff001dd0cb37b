"""The units to build and the suites to run under one profile, less those that are cached."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from rock.ci.cache_lookup import EarlierRunResults, KnownResults
from rock.ci.history import Times
from rock.ci.requested import RequestedWork, WorkReason
from rock.ci.runner_match import NodeTarget, RunnerMatch, RunnerMatcher
from rock.ci.runners import Machine
from topology.graph.units import Node, Unit, walk
from topology.testing.plan import SuitePlan, artifacts_for_tests, expected_to_fail

HAS_PASSED = "the cache has its pass"


@dataclass(frozen=True, eq=False)
class PendingTest:
    plan: SuitePlan
    machine: Machine
    target: str | None
    """The GPU target of its trees, or else of its GPU."""
    runs: tuple[NodeTarget, ...]
    """Its artifact, and that artifact's `test_artifacts`."""
    reason: str
    shards: int
    compiles: bool
    """True if its job compiles the unit: to get the build tree, or to confirm that it fails."""


@dataclass
class PendingBuild:
    reason: str
    targets: set[str] = field(default_factory=set)
    """The `--target` values for its build. A neutral unit has some if a dependency is specific."""


class WorkList:
    def __init__(
        self, matcher: RunnerMatcher, requested: RequestedWork, known: KnownResults, times: Times
    ) -> None:
        self._matcher = matcher
        self._topology = matcher.topology
        self._requested = requested
        self._known = known
        self._times = times
        self.selection = requested.selection
        self.rerun = requested.rerun
        self.unit = matcher.unit
        self.tests = [
            test
            for name, wanted in requested.tests.items()
            for run in matcher.runs(self._node(name), wanted.targets)
            for test in self._tests(run, wanted)
        ]
        self.builds = {} if isinstance(known, EarlierRunResults) else self._builds()

    def dependencies(self, run: NodeTarget) -> list[NodeTarget]:
        edges, (node, target) = self.selection.edges, run
        return [(each, target) for each in edges.build[node] + edges.runtime[node]]

    def _node(self, name: str) -> Node:
        return Node(name, self.selection.choices.variant_of(name))

    def _tests(self, run: NodeTarget, wanted: WorkReason) -> Iterator[PendingTest]:
        for matched in self._matcher.match(run, wanted.targets, wanted.tier):
            test = matched.machine and self._test(run, matched, matched.machine, wanted.reason)
            if not test:
                why, unproven = matched.why_not, bool(matched.missing)
            elif why := wanted.deferred or self._why_unbuilt(test):
                unproven = True
            elif self._has_passed(test):
                why, unproven = HAS_PASSED, False
            else:
                yield test
                continue
            where = {"suite": matched.plan.name, "target": matched.target}
            self._requested.skip("test", run[0].name, why, unproven=unproven, **where)

    def _has_passed(self, test: PendingTest) -> bool:
        return not self.rerun and self._known.has_passed(test.plan, test.machine, test.shards)

    def _test(
        self, run: NodeTarget, matched: RunnerMatch, machine: Machine, reason: str
    ) -> PendingTest:
        plan, (node, target) = matched.plan, run
        helpers = (
            self._node(e.name) for e in artifacts_for_tests(self._topology, self.selection, node)
        )
        runs = (run, *((each, target) for each in helpers if self._matcher.fits(each, target)))
        compiles = plan.suite.tree == "build" or self._is_expected_to_fail(plan.unit)
        unsharded = compiles or not plan.divisible
        shards = 1 if unsharded else plan.shards(self._times.cases.get(str(plan), {}))
        if compiles and not machine.gpus:
            machine = self._matcher.runners.builder(self.selection.choices.profile.ci)
        return PendingTest(plan, machine, matched.target, runs, reason, shards, compiles)

    def _is_expected_to_fail(self, unit: Unit) -> bool:
        return bool(expected_to_fail(self._topology, self.selection, unit))

    def _why_unbuilt(self, test: PendingTest) -> str:
        if not isinstance(self._known, EarlierRunResults):
            return ""
        units = [u for run in test.runs for u in self.selection.closure(self.unit(run), run[1])]
        self._known.look_up([*units, *map(self.unit, walk(test.runs, self.dependencies))])
        missing = [unit for unit in units if unit not in self._known.results]
        return f"the earlier run did not build {missing[0]}" if missing else ""

    def _builds(self) -> dict[Unit, PendingBuild]:
        due: dict[NodeTarget, str] = {}
        deferred: list[tuple[Unit, str]] = []
        for name, wanted in self._requested.builds.items():
            for run in self._matcher.runs(self._node(name), wanted.targets):
                if wanted.deferred:
                    deferred.append((self.unit(run), wanted.deferred))
                else:
                    due[run] = wanted.reason
        needed = dict(due)
        for test in self.tests:
            for run in test.runs:
                needed.setdefault(run, f"the tests of {test.plan.unit.name} need it")
        used = set()
        for run in walk(list(needed), self.dependencies):
            for other in self.dependencies(run):
                needed.setdefault(other, f"{run[0]} needs it")
                used.add(self.unit(other))

        self._known.look_up(map(self.unit, needed))
        tested = {test.plan.unit for test in self.tests}
        builds: dict[Unit, PendingBuild] = {}
        for run, reason in needed.items():
            unit = self.unit(run)
            # A build that is expected to fail is left to `rock test`, which knows that.
            left = unit in tested and unit not in used and self._is_expected_to_fail(unit)
            if unit not in self._known.results and not left:
                build = builds.setdefault(unit, PendingBuild(reason))
                if run[1] and unit.node in self._matcher.needs_target:
                    build.targets.add(run[1])
        for unit in dict.fromkeys(map(self.unit, due)):
            if unit in self._known.results:
                self._requested.skip("build", unit.name, "the cache has it", target=unit.target)
        for unit, why in dict.fromkeys(deferred):
            self._requested.skip("build", unit.name, why, target=unit.target, unproven=True)
        return builds
