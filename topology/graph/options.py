"""Build options: the profile, platform, GPU targets and variants that a command uses."""

import platform as host
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import asdict, replace

from topology.errors import RockError
from topology.graph.flags import has_flags, with_flags
from topology.graph.gpu_targets import Targets
from topology.model.artifacts import (
    DEFAULT,
    Artifact,
    Profile,
    Toolchain,
    Topology,
    split_edge,
    variants_of,
)
from topology.model.fields import Strings
from topology.names import Names

PLATFORMS = ("linux", "windows", "darwin")


@dataclass(frozen=True)
class BuildOptions:
    profile_name: str
    profile: Profile
    platform: str
    processor: str
    targets: Strings
    variants: dict[str, str]

    def variant_of(self, name: str) -> str:
        return self.variants.get(name, DEFAULT)

    def why_disabled(self, artifact: Artifact) -> str | None:
        if self.platform in map(str.lower, artifact.disable_platforms):
            return f"is disabled on {self.platform}"
        for platform, flag in artifact.disable_platforms_if_flags_not_set.items():
            if platform.lower() == self.platform and flag not in self.profile.flags:
                return f"is disabled on {self.platform} without the flag {flag}"
        if self.processor in map(str.lower, artifact.disable_processors):
            return f"is disabled on {self.processor}"
        return None


def find_profile(topology: Topology, spelling: str | None) -> tuple[str, Profile]:
    """A profile's canonical name and its table. The default profile need not be declared."""
    profiles = topology.document.profiles
    name = Names("profile", [DEFAULT, *profiles]).resolve(spelling or DEFAULT)
    return name, profiles.get(name, Profile())


def choose(
    topology: Topology,
    profile: str | None = None,
    targets: Iterable[str] = (),
    variants: Iterable[tuple[str, str]] = (),
    platform: str | None = None,
) -> BuildOptions:
    """`targets` replace the profile's, and `variants` override the profile's one by one."""
    name, chosen = find_profile(topology, profile)
    requested: dict[str, str] = {}
    for spelling, given in variants:
        artifact = topology.resolve(spelling)
        known = variants_of(topology.artifacts[artifact])
        variant = Names(f"{artifact} variant", known).resolve(given)
        if (first := requested.setdefault(artifact, variant)) != variant:
            raise RockError(
                f"--variant names two variants of {artifact}: {first} and {variant}",
                "a run uses one variant of each artifact, so run rock once for each",
            )
    return BuildOptions(
        profile_name=name,
        profile=chosen,
        platform=Names("platform", PLATFORMS).resolve(platform or host.system()),
        processor=host.machine().lower(),
        targets=Targets(topology.document.gpu_families).expand(tuple(targets) or chosen.targets),
        variants=chosen.variants | requested,
    )


class ProfileResolver:
    """Fills an artifact's table with the profile's defaults, so later code reads only the table."""

    def __init__(self, topology: Topology, choices: BuildOptions) -> None:
        self._topology = topology
        self._choices = choices
        self._bootstrap = self._bootstrap_artifacts(choices.profile.toolchain.artifact)

    def resolve(self, name: str, variant: str) -> Artifact:
        profile = self._choices.profile
        artifact = self._topology.variant(name, variant)
        if has_flags(profile):
            artifact = with_flags(artifact, name, profile, name in self._bootstrap)
        inherited = profile.toolchain
        if name in self._bootstrap or artifact.build.toolchain.cc or artifact.build.toolchain.cxx:
            inherited = _without_provider(inherited)
        own = {key: value for key, value in asdict(artifact.build.toolchain).items() if value}
        toolchain = replace(inherited, **own)
        provider = (toolchain.artifact,) if toolchain.artifact else ()
        return replace(
            artifact,
            variants={},
            artifact_deps=tuple(dict.fromkeys(artifact.artifact_deps + provider)),
            runtime_deps=artifact.needed_to_run,
            build=replace(
                artifact.build,
                build_type=artifact.build.build_type or profile.build_type,
                toolchain=toolchain,
            ),
        )

    def _bootstrap_artifacts(self, provider: str | None) -> set[str]:
        """The toolchain artifact and its dependencies, which cannot be compiled with it."""
        names: set[str] = set()
        edges = [provider] if provider else []
        while edges:
            name, variant = split_edge(edges.pop())
            if name not in names:
                names.add(name)
                artifact = self._topology.variant(name, variant or self._choices.variant_of(name))
                edges += artifact.artifact_deps + artifact.needed_to_run
        return names


def _without_provider(toolchain: Toolchain) -> Toolchain:
    return replace(toolchain, artifact=None, cc=None, cxx=None) if toolchain.artifact else toolchain


def named(topology: Topology, choices: BuildOptions, spellings: Iterable[str]) -> list[str]:
    """Resolve the artifact names that a user gave. One that is disabled here is an error."""
    names = list(dict.fromkeys(map(topology.resolve, spellings)))
    for name in names:
        if why := choices.why_disabled(topology.variant(name, choices.variant_of(name))):
            raise RockError(f"{name} {why}", "see its table in the topology")
    return names
