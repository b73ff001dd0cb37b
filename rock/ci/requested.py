"""What to build and test under one profile: what the event reaches, by the policy and labels."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rock.ci.labels import ALL, SKIP, Labels
from rock.ci.plan import Kind, Skip
from rock.ci.reach import Reach
from rock.ci.runners import Runners
from rock.options.request import Request, pairs
from topology.graph.gpu_targets import Targets
from topology.graph.options import BuildOptions, choose
from topology.graph.selection import select
from topology.graph.units import Node, Selection, Unit
from topology.model.artifacts import DEFAULT, Artifact, Profile, Topology, split_edge
from topology.model.fields import Strings
from topology.model.suites import Tier
from topology.names import Names

_NOT_AFFECTED = "the change does not reach it"


class Wish(NamedTuple):
    reason: str
    targets: Strings
    tier: Tier = "full"
    held: str | None = None
    """Why it is not done, though it is due."""


@dataclass
class Wishes:
    selection: Selection
    """Of all that the profile can do, for all of its targets."""
    builds: dict[str, Wish] = field(default_factory=dict)
    tests: dict[str, Wish] = field(default_factory=dict)
    skipped: list[Skip] = field(default_factory=list)

    def skip(self, kind: Kind, artifact: str, reason: str, **more: Any) -> None:
        choices = self.selection.choices
        more |= {"profile": choices.profile_name, "platform": choices.platform}
        self.skipped.append(Skip(kind=kind, artifact=artifact, reason=reason, **more))


def choices_for(
    request: Request, runners: Runners, platform: str, topology: Topology
) -> BuildOptions:
    """As the jobs will choose, whatever machine plans them."""
    profiles = topology.document.profiles
    name = Names("profile", [DEFAULT, *profiles]).resolve(request.profile or DEFAULT)
    profile = profiles.get(name, Profile())
    targets = runners.instead_of_native(request.targets or profile.targets)
    variants = pairs("--variant", request.variants)
    choices = choose(topology, name, targets, variants, platform)
    return choices if sys.platform == "linux" else replace(choices, processor="x86_64")


def tier_of(choices: BuildOptions) -> Tier:
    return choices.profile.tier or "full"


class Offer:
    """All that a profile can do, opt-in work included."""

    def __init__(self, topology: Topology, choices: BuildOptions) -> None:
        self.topology = topology
        self.choices = choices
        self.policy = policy = choices.profile.ci
        self.families = Targets(topology.document.gpu_families)
        self.opt_in_targets = self.families.expand(policy.opt_in_targets)
        self.opt_in = set(map(topology.resolve, policy.opt_in_artifacts))
        self.targets = tuple(each for each in choices.targets if each not in self.opt_in_targets)
        own = select(topology, choices).tables
        self.names = {name for name, variant in own if variant == choices.variant_of(name)}
        self.names.update(filter(self.can_build, self.opt_in))

    def can_build(self, name: str) -> bool:
        table = self.topology.variant(name, self.choices.variant_of(name))
        return not self.choices.why_disabled(table)

    def select(self, names: Iterable[str] = (), targets: Iterable[str] = ()) -> Selection:
        """With more artifacts and targets than its own, and all that their tests need."""
        every = tuple(dict.fromkeys((*self.targets, *self.opt_in_targets, *targets)))
        chosen = set(filter(self.can_build, self.names | set(names)))
        tables = [self.topology.variant(name, self.choices.variant_of(name)) for name in chosen]
        helpers = {split_edge(edge)[0] for table in tables for edge in table.test_artifacts}
        chosen.update(filter(self.can_build, helpers))
        return select(self.topology, replace(self.choices, targets=every), sorted(chosen))

    def own_targets(self, table: Artifact) -> Strings:
        """The opt-in targets without which an artifact, or one of its suites, would never run."""
        needs = (table.targets, *(suite.requires.gpu for suite in table.tests.values()))
        match = self.families.match
        unmet = [each for each in needs if not any(match(each, t) for t in self.targets)]
        return tuple(t for t in self.opt_in_targets if any(match(each, t) for each in unmet))


def wishes_for(offer: Offer, reach: Reach, labels: Labels, asked: Labels) -> Wishes:
    """`asked` holds those of the labels' artifacts and targets that fall to this profile."""
    added = [target for targets in asked.targets.values() for target in targets]
    wishes = Wishes(offer.select(asked.tests, added))
    selection, choices = wishes.selection, offer.choices
    forced = f'the label "{ALL}" is set' if labels.everything else None
    usual = selection.choices.targets if forced else (*offer.targets, *added)
    for name in sorted(offer.names | asked.tests.keys()):
        table = selection.tables[Node(name, choices.variant_of(name))]
        label = asked.tests.get(name) and f'the label "{asked.tests[name]}" is set'
        touched = reach.is_touched(name)
        own = offer.own_targets(table) if touched or label else ()
        targets = tuple(t for t in selection.choices.targets if t in usual or t in own)
        build = forced or reach.why_built(name)
        test = label or forced or reach.why_tested(name)
        if not test:
            wishes.skip("build", name, _NOT_AFFECTED)
            continue
        held = f'the label "{SKIP}" is set' if labels.skip else None
        if name in offer.opt_in and not (label or forced or touched):
            held = held or f'it waits for the label "test:{name}", or a change to its own files'
        if build:
            wishes.builds[name] = Wish(build, targets, held=held)
        if labels.tests and not (label or forced):
            held = held or f"a label narrows the tests to {', '.join(labels.tests)}"
        wishes.tests[name] = Wish(test, targets, "full" if label else tier_of(choices), held)
        if Node(name, choices.variant_of(name)) in selection.per_target:
            for target in (each for each in offer.opt_in_targets if each not in targets):
                if Unit(name, choices.variant_of(name), target) in selection.unit_set:
                    why = f'it waits for the label "{target}"'
                    wishes.skip("build", name, why, target=target, unproven=bool(build))
    for each in selection.left_out:
        if each.name in wishes.tests and each.target in wishes.tests[each.name].targets:
            wishes.skip("build", each.name, each.reason, target=each.target)
    return wishes


def share_labels(offers: list[Offer], labels: Labels) -> list[Labels]:
    """A label falls to the profiles that have what it names, or else to the first that can."""
    shares = [Labels() for _ in offers]
    pairs = list(zip(offers, shares, strict=True))
    for name, label in labels.tests.items():
        having = [share for offer, share in pairs if name in offer.names]
        for share in having or [share for offer, share in pairs if offer.can_build(name)][:1]:
            share.tests[name] = label
    for label, targets in labels.targets.items():
        for offer, share in pairs:
            if known := {*offer.targets, *offer.opt_in_targets}.intersection(targets):
                share.targets[label] = tuple(each for each in targets if each in known)
        if not any(label in share.targets for share in shares):
            for share in ([share for offer, share in pairs if offer.targets] or shares)[:1]:
                share.targets[label] = targets
    return shares
