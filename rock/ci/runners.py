"""CI's runners: those that the topology declares, overridden by `ROCK_RUNNERS`."""

from dataclasses import dataclass

import msgspec

from topology.errors import RockError
from topology.graph.gpu_targets import NATIVE, Targets
from topology.model.artifacts import Topology
from topology.model.ci import Ci, GpuRunner, ProfileCi, labels_of
from topology.model.fields import Strings
from topology.names import fold

VARIABLE = "ROCK_RUNNERS"
_LIKE = 'write JSON such as {"gfx942": "mi300", "gfx950": ["self-hosted", "mi350"], "gfx90a": ""}'


@dataclass(frozen=True)
class Machine:
    labels: Strings
    gpus: Strings = ()
    """The target of each of its GPUs."""
    container_options: str = ""


class Runners:
    def __init__(self, topology: Topology, override: str = "") -> None:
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
