"""Keys decide whether a step's earlier result still serves.

A key keeps its parts, so a rebuild and its explanation cannot disagree.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from tasks.fs.digests import canonical, digest_value
from topology.graph.units import Unit
from topology.model.artifacts import Artifact, Source

RECIPES_VERSION = "1"
"""Raise this when a change to rock alters what a build installs. It empties everyone's cache."""

# These limit a build or say how it is sped up, and alter nothing that it installs.
_NOT_IN_KEY = ("memory_per_job", "timeout", "budget")
# These enter the key by what they stand for on this machine.
_RESOLVED = ("toolchain", "pass_env", "version_stamp", "from_host")

DEPENDENCY = "dependency "


@dataclass(frozen=True)
class Key:
    parts: Mapping[str, str]

    @cached_property
    def digest(self) -> str:
        return digest_value(dict(self.parts))

    def changed_since(self, earlier: Mapping[str, str]) -> list[str]:
        """Name the parts that were added, removed or altered."""
        return sorted({name for name, _ in self.parts.items() ^ earlier.items()})

    def describe_changes(self, earlier: Mapping[str, str]) -> list[str]:
        def describe(name: str) -> str:
            if name not in earlier or name not in self.parts:
                return f"{name} was {'added' if name in self.parts else 'removed'}"
            old, new = earlier[name], self.parts[name]
            short = max(len(old), len(new)) < 40
            return f"{name} changed from {old} to {new}" if short else f"{name} changed"

        return [describe(name) for name in self.changed_since(earlier)]

    def only(self, *prefixes: str) -> dict[str, str]:
        return {name: value for name, value in self.parts.items() if name.startswith(prefixes)}


def declared_parts(unit: Unit, table: Artifact) -> dict[str, str]:
    """The parts that the topology alone decides."""
    build: dict[str, Any] = msgspec.to_builtins(table.build)
    parts = {"rock": RECIPES_VERSION, "target": unit.target or "none"}
    parts |= {f"option {name}": _text(value) for name, value in build.pop("options").items()}
    parts |= {f"variable {name}": value for name, value in build.pop("env").items()}
    # A key that is unset is left out, so that a new one in a later rock moves no key.
    parts |= {
        f"recipe {name}": _text(value)
        for name, value in build.items()
        if value and name not in _NOT_IN_KEY + _RESOLVED
    }
    chain = table.build.toolchain
    if chain.artifact:
        parts["toolchain provided"] = _text([chain.artifact, chain.cc, chain.cxx])
    return parts


def pin_of(source: Source) -> str:
    """What a pinned source is, wherever it is fetched from."""
    content = (source.commit or source.sha256 or "").lower()
    name = "" if source.unpack else download_name(source)
    return digest_value([content, name, source.subdir, source.include, *source.exclude])


def download_name(source: Source) -> str:
    return (source.file or source.urls[0]).partition("?")[0].rpartition("/")[2] or "download"


def _text(value: object) -> str:
    return canonical(value).decode()
