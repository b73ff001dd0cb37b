"""The units to build and the suites to run under one profile, less what is known already."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from rock.ci.history import Times
from rock.ci.known import Earlier, Known
from rock.ci.requested import Wish, Wishes
from rock.ci.runner_match import Placed, Placer, Run
from rock.ci.runners import Machine
from topology.graph.units import Node, Unit, walk
from topology.testing.plan import SuitePlan, expected_to_fail, helpers_of


@dataclass(frozen=True, eq=False)
class Test:
    plan: SuitePlan
    machine: Machine
    target: str | None
    """That of its trees, or else of its GPU."""
    runs: tuple[Run, ...]
    """Its artifact, and those that it is tested with."""
    reason: str
    shards: int
    compiles: bool
    """Whether its job must compile its unit: for the build tree, or to see that fail."""


@dataclass
class Build:
    reason: str
    targets: set[str] = field(default_factory=set)
    """Those to ask for it with. A neutral unit has some if it brings target-specific ones."""


class Agenda:
    def __init__(self, placer: Placer, wishes: Wishes, known: Known, times: Times) -> None:
        self._placer = placer
        self._topology = placer.topology
        self._wishes = wishes
        self._known = known
        self._times = times
        self.selection = wishes.selection
        self.unit = placer.unit
        self.tests = [
            test
            for name, wish in wishes.tests.items()
            for run in placer.runs(self._node(name), wish.targets)
            for test in self._tests(run, wish)
        ]
        self.builds = {} if isinstance(known, Earlier) else self._builds()

    def reached(self, runs: Iterable[Run]) -> list[Run]:
        return walk(runs, self.next_to)

    def next_to(self, run: Run) -> list[Run]:
        edges, (node, target) = self.selection.edges, run
        return [(each, target) for each in edges.build[node] + edges.runtime[node]]

    def _node(self, name: str) -> Node:
        return Node(name, self.selection.choices.variant_of(name))

    def _tests(self, run: Run, wish: Wish) -> Iterator[Test]:
        for placed in self._placer.place(run, wish.targets, wish.tier):
            test = placed.machine and self._test(run, placed, placed.machine, wish.reason)
            if not test:
                why, unproven = placed.why_not, bool(placed.lacking)
            elif why := wish.held or self._why_unbuilt(test):
                unproven = True
            elif self._known.has_passed(test.plan, test.shards):
                why, unproven = "the cache has its pass", False
            else:
                yield test
                continue
            where = {"suite": placed.plan.name, "target": placed.target}
            self._wishes.skip("test", run[0].name, why, unproven=unproven, **where)

    def _test(self, run: Run, placed: Placed, machine: Machine, reason: str) -> Test:
        plan, (node, target) = placed.plan, run
        helpers = (self._node(e.name) for e in helpers_of(self._topology, self.selection, node))
        runs = (run, *((each, target) for each in helpers if self._placer.fits(each, target)))
        compiles = plan.suite.tree == "build" or self._is_to_fail(plan.unit)
        whole = compiles or not plan.divisible
        shards = 1 if whole else plan.shards(self._times.cases.get(str(plan), {}))
        return Test(plan, machine, placed.target, runs, reason, shards, compiles)

    def _is_to_fail(self, unit: Unit) -> bool:
        return bool(expected_to_fail(self._topology, self.selection, unit))

    def _why_unbuilt(self, test: Test) -> str:
        if not isinstance(self._known, Earlier):
            return ""
        units = [u for run in test.runs for u in self.selection.closure(self.unit(run), run[1])]
        self._known.look_up([*units, *map(self.unit, self.reached(test.runs))])
        lacking = [unit for unit in units if unit not in self._known.results]
        return f"the earlier run did not build {lacking[0]}" if lacking else ""

    def _builds(self) -> dict[Unit, Build]:
        due: dict[Run, str] = {}
        held: list[tuple[Unit, str]] = []
        for name, wish in self._wishes.builds.items():
            for run in self._placer.runs(self._node(name), wish.targets):
                if wish.held:
                    held.append((self.unit(run), wish.held))
                else:
                    due[run] = wish.reason
        needed = dict(due)
        for test in self.tests:
            for run in test.runs:
                needed.setdefault(run, f"the tests of {test.plan.unit.name} need it")
        used = set()
        for run in self.reached(list(needed)):
            for other in self.next_to(run):
                needed.setdefault(other, f"{run[0]} needs it")
                used.add(self.unit(other))

        self._known.look_up(map(self.unit, needed))
        tested = {test.plan.unit for test in self.tests}
        builds: dict[Unit, Build] = {}
        for run, reason in needed.items():
            unit = self.unit(run)
            # A build that is expected to fail is left to `rock test`, which knows that.
            left = unit in tested and unit not in used and self._is_to_fail(unit)
            if unit not in self._known.results and not left:
                build = builds.setdefault(unit, Build(reason))
                if run[1] and unit.node in self._placer.bring_specific:
                    build.targets.add(run[1])
        for unit in dict.fromkeys(map(self.unit, due)):
            if unit in self._known.results:
                self._wishes.skip("build", unit.name, "the cache has it", target=unit.target)
        for unit, why in dict.fromkeys(held):
            self._wishes.skip("build", unit.name, why, target=unit.target, unproven=True)
        return builds
