"""CI's runners, from the topology and `ROCK_RUNNERS`, and which of them can run each suite."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from topology.errors import RockError
from topology.graph.gpu_targets import NATIVE, Targets, card_of
from topology.graph.units import Node, Selection, Unit, walk
from topology.model.artifacts import Topology
from topology.model.ci import Ci, GpuRunner, ProfileCi, labels_of
from topology.model.fields import Strings
from topology.model.suites import Tier
from topology.names import fold
from topology.testing.plan import SuitePlan, plan_suites

VARIABLE = "ROCK_RUNNERS"
_LIKE = 'write JSON such as {"gfx942": "mi300", "gfx950": ["self-hosted", "mi350"], "gfx90a": ""}'
NodeTarget = tuple[Node, str | None]
"""What `--only NAME --target T` selects: an artifact and its dependencies, for one target."""


@dataclass(frozen=True)
class Machine:
    labels: Strings
    gpus: Strings = ()
    """The target of each of its GPUs."""
    container_options: str = ""


class Runners:
    def __init__(self, topology: Topology, override: str | None = None) -> None:
        override = os.environ.get(VARIABLE, "") if override is None else override
        ci, families = topology.document.ci, Targets(topology.document.gpu_families)
        self.cpu = Machine(labels_of(ci.runner))
        declared = _by_target(families, ci.gpu_runners)
        try:
            given = msgspec.json.decode(override.strip() or "{}", type=dict[str, str | Strings])
            others = _by_target(families, {k: GpuRunner(v) for k, v in given.items()})
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise RockError(f"{VARIABLE} cannot be read: {error}", _LIKE) from None
        except RockError as error:
            raise RockError(f"{VARIABLE} names {error.message}", error.hint) from None
        self._overridden = set(others)
        self.gpu: dict[str, Machine] = {}
        for target, runner in (declared | others).items():
            kind = declared.get(target, runner)
            if labels := labels_of(runner.labels):
                self.gpu[target] = Machine(labels, (target,) * kind.gpus, kind.container_options)

    def builder(self, policy: ProfileCi) -> Machine:
        return Machine(labels_of(policy.build_runner)) if policy.build_runner else self.cpu

    def instead_of_native(self, targets: Strings) -> Strings:
        """Replace `native` with the runners' GPU targets, not the planning machine's."""
        if NATIVE in map(fold, targets) and not self.gpu:
            hint = "name the targets, or declare their runners in [ci.gpu_runners]"
            raise RockError("the target is native, and CI has no runner with a GPU", hint)
        return tuple(t for name in targets for t in (self.gpu if fold(name) == NATIVE else [name]))

    def why_none(self, target: str) -> str:
        if target in self._overridden:
            return f"{VARIABLE} leaves {target} without a runner"
        return f"{target} has no runner in [ci.gpu_runners]"


def unseen_runner(ci: Ci, labels: Strings, image: str | None) -> str:
    """Names a job's runner if no planner can see the files there. Empty otherwise.

    The name is in the key of each pass made there, so that no other machine's pass counts for it.
    """
    return "" if image or labels == labels_of(ci.runner) else " ".join(sorted(labels))


def _by_target(families: Targets, runners: dict[str, GpuRunner]) -> dict[str, GpuRunner]:
    """A target's own entry wins over its family's."""
    members = {name: families.members(name) for name in runners}
    order = sorted(runners, key=lambda name: (name.lower() in members[name], -len(members[name])))
    return {target: runners[name] for name in order for target in members[name]}


class RunnerMatch(NamedTuple):
    plan: SuitePlan
    target: str | None
    """The GPU target of its trees, or else of its GPU."""
    machine: Machine | None = None
    missing: str = ""
    """The runner or label that it needs and does not have."""

    @property
    def why_not(self) -> str:
        return self.missing or self.plan.excluded or self.plan.missing_gpus


class RunnerMatcher:
    def __init__(
        self, topology: Topology, selection: Selection, runners: Runners, opt_in_targets: Strings
    ) -> None:
        self.topology = topology
        self.selection = selection
        self.runners = runners
        self.opt_in_targets = opt_in_targets
        users = selection.edges.dependents
        self.needs_target = set(walk(selection.per_target, users.__getitem__))
        """The nodes whose `--only` builds something for a target, even if they are neutral."""
        self._unsupported: dict[str | None, set[Node]] = {}
        for target in selection.choices.targets or (None,):
            absent = (n for n in selection.per_target if Unit(*n, target) not in selection.unit_set)
            self._unsupported[target] = set(walk(absent, users.__getitem__))

    def runs(self, node: Node, targets: Strings) -> list[NodeTarget]:
        """The node paired with each target, or with just one if the target makes no difference."""
        fit = [each for each in self._unsupported if self.fits(node, each)]
        chosen = [each for each in fit if each is None or each in targets]
        if node in self.selection.per_target or self._is_tested_per_target(node):
            return [(node, each) for each in chosen]
        return [(node, each) for each in (chosen or fit)[:1]]

    def fits(self, node: Node, target: str | None) -> bool:
        return node not in self._unsupported[target]

    def unit(self, run: NodeTarget) -> Unit:
        return self.selection.instances([run[0]], run[1])[0]

    def _is_tested_per_target(self, node: Node) -> bool:
        plans = self._plans(Unit(*node), None, ())
        return not plans or any(each.target for each in plans)

    def match(self, run: NodeTarget, targets: Strings, tier: Tier) -> Iterator[RunnerMatch]:
        """A suite that is the same for every target goes with the first of its artifact's runs."""
        is_first = run == self.runs(run[0], targets)[0]
        for plan in self._plans(self.unit(run), tier, ()):
            if not (plan.target == run[1] if plan.target else is_first):
                continue
            if plan.excluded:
                yield RunnerMatch(plan, plan.target)
            elif plan.suite.requires.gpu:
                yield from self._on_gpus(plan, targets)
            else:
                yield RunnerMatch(plan, plan.target, self.runners.cpu)

    def _plans(self, unit: Unit, tier: Tier | None, gpus: Strings) -> list[SuitePlan]:
        return plan_suites(self.topology, self.selection, tier, gpus, [unit])

    def _on_gpus(self, plan: SuitePlan, targets: Strings) -> list[RunnerMatch]:
        """Neutral code runs on each target's runner, and failing those, on one other."""
        families, wanted = Targets(self.topology.document.gpu_families), plan.suite.requires.gpu

        def on(some: Strings) -> list[RunnerMatch]:
            return [self._on(plan, each) for each in some if families.match(wanted, card_of(each))]

        if plan.target:
            return on((plan.target,)) or [RunnerMatch(plan, plan.target)]
        matched = on(targets)
        if not any(each.machine for each in matched):
            others = on(tuple(each for each in self.runners.gpu if each not in targets))
            free = [each for each in others if each.target not in self.opt_in_targets]
            matched += [each for each in free if each.machine][:1] or free[:1]
        waiting = [each for each in on(self.opt_in_targets) if each.target not in targets]
        for each in waiting:
            matched.append(
                RunnerMatch(plan, each.target, None, f'it waits for the label "{each.target}"')
            )
        missing = f"it needs a GPU that is {' or '.join(wanted)}, and no runner has one"
        return matched or [RunnerMatch(plan, None, None, missing.replace(" that is *", ""))]

    def _on(self, plan: SuitePlan, target: str) -> RunnerMatch:
        if not (machine := self.runners.gpu.get(card_of(target))):
            return RunnerMatch(plan, target, None, self.runners.why_none(card_of(target)))
        plans = self._plans(plan.unit, plan.tier, machine.gpus)
        there = next(each for each in plans if (each.name, each.target) == (plan.name, plan.target))
        if there.missing_gpus:
            return RunnerMatch(
                there, target, None, there.missing_gpus.replace("the machine", "its runner")
            )
        return RunnerMatch(there, target, None if there.excluded else machine)
