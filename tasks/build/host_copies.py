"""Finds where a build took part of the stack from the host, rather than from a dependency.

This looks at a build's record, not at the build, so a cached result is judged as a fresh one is.
"""

from collections.abc import Mapping

from tasks.cache.results import Result
from tasks.steps.step import StepFailed
from topology.model.artifacts import Artifact, Topology
from topology.names import fold

# Every program gets these from the host, whatever a stack calls its artifacts.
SYSTEM_LIBRARIES = frozenset(
    {"c", "m", "dl", "rt", "pthread", "threads", "util", "resolv", "crypt", "anl"}
    | {"atomic", "gfortran", "gomp", "quadmath", "gcc_s", "stdc++"}
)


def library_name(soname: str) -> str:
    return soname.removeprefix("lib").partition(".so")[0]


class HostCopies:
    def __init__(self, topology: Topology) -> None:
        self._providers = {
            fold(name).removeprefix("lib"): artifact
            for artifact, table in topology.artifacts.items()
            for name in (artifact, *table.aliases, *table.provides)
        }

    def provider(self, name: str) -> str | None:
        """The artifact that a package or library is named like."""
        if name.lower() in SYSTEM_LIBRARIES:
            return None
        return self._providers.get(fold(name).removeprefix("lib"))

    def check(self, name: str, table: Artifact, result: Result) -> None:
        if error := self.error(name, table, result.host_uses):
            raise error

    def error(self, name: str, table: Artifact, uses: Mapping[str, str]) -> StepFailed | None:
        for used, where in sorted(uses.items()):
            provider = self.provider(used)
            if provider and provider != name and provider not in table.build.from_host:
                return StepFailed(
                    f"it uses the host's {used} ({where}), which the stack provides as {provider}",
                    f'add "{provider}" to its artifact_deps, or to build.from_host if you mean it',
                )
        return None
