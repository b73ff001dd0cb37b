"""Which suites run for a tier, platform, target and set of GPUs, and why the others do not.

`rock test` acts on these plans and `rock ci` reads them, so the two cannot disagree.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import get_args

from msgspec.structs import replace

from topology.graph.cross import why_unrunnable
from topology.graph.gpu_targets import Targets, card_of
from topology.graph.units import Node, Selection, Unit
from topology.model.artifacts import Artifact, Topology, split_edge
from topology.model.fields import seconds
from topology.model.suites import (
    INSTALL,
    CaseRule,
    Condition,
    Exclusion,
    Requires,
    Suite,
    Tier,
    runner_keys,
)
from topology.testing.filters import covers
from topology.testing.shards import Timings, fewest_within

TIERS: tuple[Tier, ...] = get_args(Tier)
DEFAULT_TIER: Tier = "standard"


@dataclass(frozen=True)
class SuitePlan:
    """One suite of one unit, on one kind of machine."""

    unit: Unit
    target: str | None
    """The GPU target of the runtime closure. A target-neutral unit may have one too."""
    name: str
    suite: Suite
    tier: Tier
    gpu: str | None
    """The target of the GPUs that the suite runs on."""
    missing_gpus: str
    """Why the machine's GPUs cannot run the suite, or empty if they can."""
    exclusions: tuple[Exclusion, ...]
    """The exclusions that apply to this platform and target, in any tier."""
    expected: tuple[CaseRule, ...]
    """The expected failures that apply here."""
    missing_emulator: str = ""
    """Why the programs of a cross build cannot be run, or empty if they can."""

    def __str__(self) -> str:
        return f"{self.unit._replace(target=self.target)}/{self.name}"

    @property
    def excluded(self) -> str:
        """Why the entire suite is excluded, or empty if it is not."""
        if is_below(self.tier, self.suite.tier):
            return f"it runs from tier {self.suite.tier} up"
        entire = (_describe(rule) for rule in self._exclusions_in(self.tier) if not rule.cases)
        return next(entire, self.missing_emulator)

    @property
    def divisible(self) -> bool:
        return "shards" in runner_keys(self.suite.kind).keys

    def _exclusions_in(self, tier: Tier) -> list[Exclusion]:
        return [e for e in self.exclusions if not e.below_tier or is_below(tier, e.below_tier)]

    def why_excluded(self, case: str, tier: Tier | None = None) -> str:
        rules = self._exclusions_in(tier or self.tier)
        return next((_describe(rule) for rule in rules if covers(rule.cases, case)), "")

    def shards(self, timings: Timings) -> int:
        """The number of shards, unless `--shard` is given."""
        if self.suite.shards != "auto":
            return self.suite.shards
        chosen = {case: time for case, time in timings.items() if not self.why_excluded(case)}
        return fewest_within(seconds(self.suite.shard_budget), chosen)


def is_below(tier: Tier, other: Tier) -> bool:
    return TIERS.index(tier) < TIERS.index(other)


def _describe(rule: Exclusion) -> str:
    return rule.reason + (f" (runs from tier {rule.below_tier} up)" if rule.below_tier else "")


def suites_of(artifact: Artifact) -> dict[str, Suite]:
    """The declared suites, after the checks of the installed tree."""
    checks = artifact.tests.get(INSTALL, Suite())
    if checks.command is None and checks.runner is None:
        checks = replace(checks, runner="install")
    others = {name: suite for name, suite in artifact.tests.items() if name != INSTALL}
    return {INSTALL: checks, **others}


def plan_suites(
    topology: Topology,
    selection: Selection,
    tier: Tier | None,
    gpus: Sequence[str],
    units: Iterable[Unit] | None = None,
    host: str = "the machine",
) -> list[SuitePlan]:
    """The suites of some units, by default the roots. `gpus` has the target of each card.

    The platform and the targets are the selection's, and so is the tier if none is given.
    """
    families, choices = Targets(topology.document.gpu_families), selection.choices
    tier = tier or choices.profile.tier or DEFAULT_TIER

    def plan(unit: Unit, name: str, suite: Suite, target: str | None) -> SuitePlan:
        conditions = selection.table(unit).expected_failures
        entire = [CaseRule(each.reason, each.platforms, each.targets) for each in conditions]
        gpu, missing_gpus = _choose_gpu(
            suite.requires, target, gpus, choices.targets, families, host
        )
        here = (choices.machine(unit.variant)[0], target or gpu, families)
        exclusions = tuple(each for each in suite.exclude if applies(each, *here))
        expected = tuple(
            each for each in (*suite.expected_failures, *entire) if applies(each, *here)
        )
        unrunnable = why_unrunnable(selection.table(unit).build.toolchain)
        return SuitePlan(
            unit, target, name, suite, tier, gpu, missing_gpus, exclusions, expected, unrunnable
        )

    return [
        plan(unit, name, suite, target)
        for unit in (selection.roots if units is None else units)
        for name, suite in suites_of(selection.table(unit)).items()
        for target in _targets_of(topology, selection, unit, suite)
    ]


def _targets_of(
    topology: Topology, selection: Selection, unit: Unit, suite: Suite
) -> tuple[str | None, ...]:
    """A neutral unit is tested once for each target if anything in the suite's prefix has one."""
    own = selection.run_targets(unit)
    extras = [] if suite.kind == "install" else artifacts_for_tests(topology, selection, unit.node)
    needed = (
        n for each in extras if each in selection.tables for n in selection.edges.closure(each)
    )
    if own == (None,) and not selection.per_target.isdisjoint(needed):
        return selection.choices.targets or own
    return own


def applies(condition: Condition, platform: str, target: str | None, families: Targets) -> bool:
    if condition.platforms and platform not in map(str.lower, condition.platforms):
        return False
    return not condition.targets or bool(target and families.match(condition.targets, target))


def _choose_gpu(
    requires: Requires,
    target: str | None,
    gpus: Sequence[str],
    preferred: Sequence[str],
    families: Targets,
    host: str,
) -> tuple[str | None, str]:
    """The GPU target to run on, or why there is none. Code runs only on its own target."""
    if not requires.gpu:
        return None, ""
    card = target and card_of(target)
    wanted = " or ".join(requires.gpu)
    if card and not families.match(requires.gpu, card):
        return None, f"it needs a GPU that is {wanted}, and is built for {target}"
    found = Counter(gpus)
    matching = [
        kind
        for kind, count in sorted(found.items(), key=lambda each: (each[0] not in preferred, each))
        if count >= requires.count and families.match((card,) if card else requires.gpu, kind)
    ]
    if matching:
        return matching[0], ""
    needed = "a GPU" if requires.count == 1 else f"{requires.count} GPUs"
    needed += "" if (card or wanted) == "*" else f" ({card or wanted})"
    has = ", ".join(f"{count} {kind}" for kind, count in sorted(found.items())) or "none"
    return None, f"it needs {needed}, and {host} has {has}"


def artifacts_for_tests(topology: Topology, selection: Selection, node: Node) -> list[Node]:
    """An artifact's `test_artifacts`, except those that the platform disables."""
    choices = selection.choices
    edges = map(split_edge, selection.tables[node].test_artifacts)
    nodes = (Node(name, variant or choices.variant_of(name)) for name, variant in edges)
    return [each for each in nodes if not choices.why_disabled(topology.variant(*each))]


def prefix_units(topology: Topology, selection: Selection, plan: SuitePlan) -> list[Unit]:
    """The units of a suite's prefix, its own first. The selection must contain their artifacts."""
    extras = (
        []
        if plan.suite.kind == "install"
        else artifacts_for_tests(topology, selection, plan.unit.node)
    )
    tops = [plan.unit, *selection.instances(extras, plan.target)]
    own, *others = (selection.closure(t, plan.target) for t in tops if t.node in selection.tables)
    built = (each for each in others if selection.wanted.issuperset(each))
    return list(dict.fromkeys(chain(own, *built)))


def expected_to_fail(topology: Topology, selection: Selection, unit: Unit) -> str:
    """Why the build of a downstream check is expected to fail, if it is."""
    for condition in selection.table(unit).expected_failures:
        families = Targets(topology.document.gpu_families)
        if applies(condition, selection.choices.machine(unit.variant)[0], unit.target, families):
            return condition.reason
    return ""
