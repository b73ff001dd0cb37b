"""Checks of the keys for cross-compiling."""

from collections.abc import Iterator

from topology.errors import KeyPath, Problem
from topology.model.artifacts import Artifact, Topology

_HOST_KEYS = ("host", "sysroot", "cmake_file", "emulator")


def profile_problems(topology: Topology) -> Iterator[Problem]:
    for name, profile in topology.document.profiles.items():
        chain, path = profile.toolchain, ("profiles", name, "toolchain")
        for key in (each for each in _HOST_KEYS if getattr(chain, each) and not chain.host):
            message = f'the profile {name} has "{key}", which is for cross builds, and no host'
            yield Problem((*path, key), message, 'add one, such as host = "aarch64-linux-gnu"')


def artifact_problems(name: str, artifact: Artifact, path: KeyPath) -> Iterator[Problem]:
    for key in (each for each in _HOST_KEYS if getattr(artifact.build.toolchain, each)):
        message = f'{name} sets "{key}", which must be the same for every artifact'
        yield Problem(
            (*path, "build", "toolchain", key), message, "set it in a profile's toolchain"
        )
