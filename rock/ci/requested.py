"""What to build and test under one profile: the affected artifacts, policy and labels."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rock.ci.change_scope import ChangeScope
from rock.ci.plan import Kind, Skip
from rock.ci.runners import Runners
from rock.options.request import Request, pairs
from topology.errors import RockError
from topology.graph.gpu_targets import Targets
from topology.graph.options import BuildOptions, choose, find_profile
from topology.graph.selection import select
from topology.graph.units import Node, Selection, Unit
from topology.model.artifacts import Artifact, Topology, split_edge
from topology.model.fields import Strings
from topology.model.suites import Tier
from topology.names import fold, near

_NOT_AFFECTED = "the change does not affect it"
SKIP = "skip-ci"
ALL = "run-all"
_TEST = re.compile(r"(?is)tests?\s*:(.*)")


@dataclass
class Labels:
    skip: bool = False
    everything: bool = False
    tests: dict[str, str] = field(default_factory=dict)
    """The label that names each artifact."""
    targets: dict[str, Strings] = field(default_factory=dict)
    """The targets that each label stands for."""
    warnings: list[str] = field(default_factory=list)


def read_labels(topology: Topology, given: Iterable[str]) -> Labels:
    """Labels that are not rock's are ignored."""
    labels, families = Labels(), Targets(topology.document.gpu_families)
    for label in map(str.strip, given):
        try:
            if fold(label) == fold(SKIP):
                labels.skip = True
            elif fold(label) == fold(ALL):
                labels.everything = True
            elif test := _TEST.fullmatch(label):
                labels.tests[topology.resolve(test[1].strip())] = label
            elif close := _misspelt(label):
                raise RockError("it is not one of rock's", f'did you mean "{close}"?')
            else:
                labels.targets[label] = families.expand([label])
        except RockError as error:
            if _TEST.match(label) or _misspelt(label) or re.match(r"(?i)gfx-?\d", label):
                labels.warnings.append(
                    f'the label "{label}" does nothing: {error.message}; {error.hint}'
                )
    return labels


def _misspelt(label: str) -> str | None:
    swapped = "".join(reversed(re.split(r"[\W_]+", label)))
    close = near(label, (SKIP, ALL), cutoff=0.8) + near(swapped, (SKIP, ALL), cutoff=1)
    return next(iter(close), None)


class WorkReason(NamedTuple):
    reason: str
    targets: Strings
    tier: Tier = "full"
    deferred: str | None = None
    """Why it is skipped although the change affects it."""


@dataclass
class RequestedWork:
    selection: Selection
    """Every unit that the profile can build, for all of its targets."""
    rerun: bool
    """True if suites run even where they have a pass."""
    builds: dict[str, WorkReason] = field(default_factory=dict)
    tests: dict[str, WorkReason] = field(default_factory=dict)
    skipped: list[Skip] = field(default_factory=list)

    def skip(self, kind: Kind, artifact: str, reason: str, **more: Any) -> None:
        choices = self.selection.choices
        more |= {"profile": choices.profile_name, "platform": choices.platform}
        self.skipped.append(Skip(kind=kind, artifact=artifact, reason=reason, **more))


def choices_for(
    request: Request, runners: Runners, platform: str, topology: Topology
) -> BuildOptions:
    """The build options that the jobs will use, whichever machine plans them."""
    name, profile = find_profile(topology, request.profile)
    targets = runners.instead_of_native(request.targets or profile.targets)
    variants = pairs("--variant", request.variants)
    choices = choose(topology, name, targets, variants, platform)
    return choices if sys.platform == "linux" else replace(choices, processor="x86_64")


def tier_of(choices: BuildOptions) -> Tier:
    return choices.profile.tier or "full"


class ProfileScope:
    """The artifacts and targets that a profile can run, including opt-in ones."""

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
        """Select the profile's artifacts and targets, these extra ones, and their tests' needs."""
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


def requested_work(
    scope: ProfileScope, change: ChangeScope, labels: Labels, asked: Labels
) -> RequestedWork:
    """`asked` has the labels' artifacts and targets that `share_labels` gave this profile."""
    added = [target for targets in asked.targets.values() for target in targets]
    requested = RequestedWork(scope.select(asked.tests, added), change.rerun or labels.everything)
    selection, choices = requested.selection, scope.choices
    forced = f'the label "{ALL}" is set' if labels.everything else None
    usual = selection.choices.targets if forced else (*scope.targets, *added)
    for name in sorted(scope.names | asked.tests.keys()):
        table = selection.tables[Node(name, choices.variant_of(name))]
        label = asked.tests.get(name) and f'the label "{asked.tests[name]}" is set'
        touched = change.is_touched(name)
        own = scope.own_targets(table) if touched or label else ()
        targets = tuple(t for t in selection.choices.targets if t in usual or t in own)
        build = forced or change.why_built(name)
        test = label or forced or change.why_tested(name)
        if not (build or test):
            requested.skip("build", name, _NOT_AFFECTED)
            continue
        deferred = f'the label "{SKIP}" is set' if labels.skip else None
        if name in scope.opt_in and not (label or forced or touched):
            deferred = (
                deferred or f'it waits for the label "test:{name}", or a change to its own files'
            )
        if build:
            requested.builds[name] = WorkReason(build, targets, deferred=deferred)
        if labels.tests and not (label or forced):
            deferred = deferred or f"a label narrows the tests to {', '.join(labels.tests)}"
        if test:
            tier = "full" if label else tier_of(choices)
            requested.tests[name] = WorkReason(test, targets, tier, deferred)
        if Node(name, choices.variant_of(name)) in selection.per_target:
            for target in (each for each in scope.opt_in_targets if each not in targets):
                if Unit(name, choices.variant_of(name), target) in selection.unit_set:
                    why = f'it waits for the label "{target}"'
                    requested.skip("build", name, why, target=target, unproven=bool(build))
    for each in selection.left_out:
        if each.name in requested.tests and each.target in requested.tests[each.name].targets:
            requested.skip("build", each.name, each.reason, target=each.target)
    return requested


def share_labels(scopes: list[ProfileScope], labels: Labels) -> list[Labels]:
    """Give each label to the profiles that have what it names, or else to the first that can."""
    shares = [Labels() for _ in scopes]
    pairs = list(zip(scopes, shares, strict=True))
    for name, label in labels.tests.items():
        having = [share for scope, share in pairs if name in scope.names]
        for share in having or [share for scope, share in pairs if scope.can_build(name)][:1]:
            share.tests[name] = label
    for label, targets in labels.targets.items():
        for scope, share in pairs:
            if known := {*scope.targets, *scope.opt_in_targets}.intersection(targets):
                share.targets[label] = tuple(each for each in targets if each in known)
        if not any(label in share.targets for share in shares):
            for share in ([share for scope, share in pairs if scope.targets] or shares)[:1]:
                share.targets[label] = targets
    return shares
