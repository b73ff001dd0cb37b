"""Problems of the CI tables that only show against the rest of the topology."""

from collections.abc import Callable, Iterable, Iterator

from topology.errors import KeyPath, Problem, RockError
from topology.graph.gpu_targets import Targets
from topology.graph.options import PLATFORMS
from topology.model.artifacts import Topology
from topology.model.ci import labels_of
from topology.model.fields import Strings
from topology.names import Names


def policy_problems(topology: Topology, targets: Targets) -> Iterator[Problem]:
    def target(name: str) -> object:
        return targets.expand([name])

    ci = topology.document.ci
    runners: dict[KeyPath, str | Strings] = {("ci", "runner"): ci.runner}
    if not ci.branches:
        yield Problem(("ci", "branches"), "CI has no branch", 'name one, such as "main"')
    for name in ci.gpu_runners:
        yield from _unknown(("ci", "gpu_runners", name), [name], target)
    for name, profile in topology.document.profiles.items():
        path, own = ("profiles", name, "ci"), profile.ci
        yield from _unknown((*path, "opt_in_targets"), own.opt_in_targets, target)
        yield from _unknown((*path, "opt_in_artifacts"), own.opt_in_artifacts, topology.resolve)
        yield from _unknown(
            (*path, "platforms"), own.platforms, Names("platform", PLATFORMS).resolve
        )
        if not own.platforms:
            yield Problem(
                (*path, "platforms"), f"{name} has no platform", 'name one, such as "linux"'
            )
        if own.build_runner is not None:
            runners[(*path, "build_runner")] = own.build_runner
    for place, runner in runners.items():
        if not labels_of(runner):
            yield Problem(place, "a runner has no label", 'name one, such as "ubuntu-24.04"')


def _unknown(
    path: KeyPath, names: Iterable[str], resolve: Callable[[str], object]
) -> Iterator[Problem]:
    for name in names:
        try:
            resolve(name)
        except RockError as error:
            yield Problem(path, error.message, error.hint, None if name == path[-1] else name)
