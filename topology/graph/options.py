"""Build options: the profile, platform, GPU targets and variants that a command uses."""

import platform as host
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import asdict, replace

from topology.errors import RockError
from topology.graph.cross import native_toolchain, with_toolchain_file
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
from topology.model.machines import (
    declared_variant,
    is_native,
    native_variant,
    platform_of,
    processor_of,
)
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

    def machine(self, variant: str = DEFAULT) -> tuple[str, str]:
        """The platform and processor that a unit of this variant runs on."""
        if (triple := self.profile.toolchain.host) and not is_native(variant):
            return platform_of(triple), processor_of(triple)
        return self.platform, self.processor

    def why_disabled(self, artifact: Artifact, variant: str = DEFAULT) -> str | None:
        platform, processor = self.machine(variant)
        if platform in map(str.lower, artifact.disable_platforms):
            return f"is disabled on {platform}"
        for each, flag in artifact.disable_platforms_if_flags_not_set.items():
            if each.lower() == platform and flag not in self.profile.flags:
                return f"is disabled on {platform} without the flag {flag}"
        if processor in map(str.lower, artifact.disable_processors):
            return f"is disabled on {processor}"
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
        variant = Names(f"{artifact} variant", known).resolve(declared_variant(given))
        if is_native(given) and chosen.toolchain.host:
            variant = native_variant(variant)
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
        if has_flags(profile) and not is_native(variant):
            artifact = with_flags(artifact, name, profile, name in self._bootstrap)
        inherited = native_toolchain(profile.toolchain) if is_native(variant) else profile.toolchain
        if name in self._bootstrap or artifact.build.toolchain.cc or artifact.build.toolchain.cxx:
            inherited = _without_provider(inherited)
        own = {key: value for key, value in asdict(artifact.build.toolchain).items() if value}
        toolchain = replace(inherited, **own)
        provider = (toolchain.artifact,) if toolchain.artifact else ()
        to_build, to_run = artifact.artifact_deps + provider, artifact.needed_to_run
        tools = artifact.tool_deps
        if profile.toolchain.host:
            to_build, to_run = (
                self._for_machine(e, is_native(variant)) for e in (to_build, to_run)
            )
            tools = self._for_machine(tools, native=True)
            artifact = with_toolchain_file(artifact, toolchain)
        return replace(
            artifact,
            variants={},
            artifact_deps=tuple(dict.fromkeys(to_build + tools)),
            tool_deps=(),
            runtime_deps=to_run,
            build=replace(
                artifact.build,
                build_type=artifact.build.build_type or profile.build_type,
                toolchain=toolchain,
            ),
        )

    def _for_machine(self, edges: Strings, native: bool) -> Strings:
        """The edges of a cross build, leading to units for the build machine or for the host."""

        def moved(edge: str) -> str:
            name, named = split_edge(edge)
            variant = named or self._choices.variant_of(name)
            wanted = native_variant(variant) if native else declared_variant(variant)
            return edge if wanted == variant else f"{name}:{wanted}"

        return tuple(map(moved, edges))

    def _bootstrap_artifacts(self, provider: str | None) -> set[str]:
        """The toolchain artifact and its dependencies, which cannot be compiled with it."""
        names: set[str] = set()
        edges = [provider] if provider else []
        while edges:
            name, variant = split_edge(edges.pop())
            if name not in names:
                names.add(name)
                artifact = self._topology.variant(name, variant or self._choices.variant_of(name))
                edges += artifact.needed_to_build + artifact.needed_to_run
        return names


def _without_provider(toolchain: Toolchain) -> Toolchain:
    return replace(toolchain, artifact=None, cc=None, cxx=None) if toolchain.artifact else toolchain


def named(topology: Topology, choices: BuildOptions, spellings: Iterable[str]) -> list[str]:
    """Resolve the artifact names that a user gave. One that is disabled here is an error."""
    names = list(dict.fromkeys(map(topology.resolve, spellings)))
    for name in names:
        variant = choices.variant_of(name)
        if why := choices.why_disabled(topology.variant(name, variant), variant):
            raise RockError(f"{name} {why}", "see its table in the topology")
    return names
