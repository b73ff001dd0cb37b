"""Checks the CI tables' references to targets, artifacts, platforms and runners."""

from collections.abc import Iterator

from topology.errors import KeyPath, Problem
from topology.graph.gpu_targets import Targets
from topology.graph.options import PLATFORMS
from topology.loading.checks.names import unknown_names
from topology.model.artifacts import Topology
from topology.model.ci import labels_of
from topology.model.fields import Strings
from topology.names import Names


def ci_problems(topology: Topology, targets: Targets) -> Iterator[Problem]:
    ci = topology.document.ci
    runners: dict[KeyPath, str | Strings] = {("ci", "runner"): ci.runner}
    if ci.branches == ():
        yield Problem(("ci", "branches"), "CI has no branch", 'name one, such as "main"')
    for name in ci.gpu_runners:
        yield from unknown_names(("ci", "gpu_runners", name), [name], targets.members)
    for name, profile in topology.document.profiles.items():
        path, own = ("profiles", name, "ci"), profile.ci
        yield from unknown_names((*path, "opt_in_targets"), own.opt_in_targets, targets.members)
        yield from unknown_names(
            (*path, "opt_in_artifacts"), own.opt_in_artifacts, topology.resolve
        )
        yield from unknown_names(
            (*path, "platforms"), own.platforms, Names("platform", PLATFORMS).resolve
        )
        if not own.platforms:
            yield Problem(
                (*path, "platforms"), f"{name} has no platform", 'name one, such as "linux"'
            )
        if own.build_runner is not None:
            runners[(*path, "build_runner")] = own.build_runner
    for key_path, runner in runners.items():
        if not labels_of(runner):
            yield Problem(key_path, "a runner has no label", 'name one, such as "ubuntu-24.04"')
