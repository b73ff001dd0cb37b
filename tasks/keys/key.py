"""Keys decide whether a step's earlier result can be reused.

A key keeps its parts, so a rebuild and its explanation cannot disagree.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import msgspec

from tasks.fs.digests import canonical, digest_value
from topology.graph.units import Unit
from topology.model.artifacts import BUILD_LIMITS, Artifact, Source
from topology.urls import has_secret_url, without_password

RECIPES_VERSION = "3"
"""Raise this when a change to rock alters what a build installs. It empties everyone's cache."""

# Not hashed as written: `InputScanner` hashes what they resolve to on this machine.
_RESOLVED = ("toolchain", "pass_env", "version_stamp", "from_host")


class Kind(Enum):
    """What a part of a build key stands for. The values are hashed and stored: never edit one."""

    ROCK = "rock"
    PLATFORM = "platform"
    TARGET = "target"
    IMAGE = "image"
    TOOLCHAIN = "toolchain"
    HOST_PACKAGE = "host package"
    VARIABLE = "variable"
    OPTION = "option"
    RECIPE = "recipe"
    STAMP = "stamp"
    INTERFACE = "interface"
    PIN = "source pin"
    SOURCE = "source"
    PATCHES = "patches"
    DEPENDENCY = "dependency"

    def part(self, name: str = "") -> str:
        """The stored name of a part. `name` tells several parts of one kind apart."""
        return f"{self.value} {name}" if name else self.value

    @classmethod
    def of(cls, part: str) -> "Kind | None":
        """None for a part of a test key."""
        return next((kind for kind in cls if f"{part} ".startswith(f"{kind.value} ")), None)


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
        return [self.describe_change(part, earlier) for part in self.changed_since(earlier)]

    def describe_change(self, part: str, earlier: Mapping[str, str]) -> str:
        name = _PRINTED.get(part, part)
        if part not in earlier or part not in self.parts:
            return f"{name} was {'added' if part in self.parts else 'removed'}"
        old, new = earlier[part], self.parts[part]
        short = max(len(old), len(new)) < 40
        return f"{name} changed from {old} to {new}" if short else f"{name} changed"

    def only(self, *kinds: Kind) -> "Key":
        return Key({part: value for part, value in self.parts.items() if Kind.of(part) in kinds})

    def without_dependencies(self) -> "Key":
        return self.only(*(kind for kind in Kind if kind is not Kind.DEPENDENCY))


_PRINTED = {Kind.ROCK.part(): "rock's recipe version", Kind.STAMP.part(): "the version stamp"}


def declared_parts(unit: Unit, table: Artifact) -> dict[str, str]:
    """The parts that the topology alone decides."""
    build: dict[str, Any] = msgspec.to_builtins(table.build)
    parts = {Kind.ROCK.part(): RECIPES_VERSION, Kind.TARGET.part(): unit.target or "none"}
    parts |= {Kind.OPTION.part(name): _text(value) for name, value in build.pop("options").items()}
    parts |= {Kind.VARIABLE.part(name): value for name, value in build.pop("env").items()}
    if table.build.autoreconf is False:
        build["autoreconf"] = "never"
    # An unset field is left out, so that a field which a later rock adds changes no key.
    parts |= {
        Kind.RECIPE.part(name): _text(value)
        for name, value in build.items()
        if value and name not in BUILD_LIMITS + _RESOLVED
    }
    # Debug information names the artifact's view.
    parts[Kind.RECIPE.part("name")] = unit.name
    chain = table.build.toolchain
    if chain.artifact:
        parts[Kind.TOOLCHAIN.part("provided")] = _text([chain.artifact, chain.cc, chain.cxx])
    if table.source and table.source.has_pins:
        parts[Kind.PIN.part()] = pin_of(table.source)
    if table.interface != "full":
        parts[Kind.INTERFACE.part()] = table.interface
    # Parts are stored and shared, and an option may be a URL with a password.
    return {k: digest_value(v) if has_secret_url(v) else v for k, v in parts.items()}


def pin_of(source: Source) -> str:
    """Identifies the pins of a source by their content, wherever they are fetched from."""
    name = "" if source.unpack else download_name(source)
    own = [source.content_id, name, source.subdir, source.include, *source.exclude]
    if not source.nested:
        return digest_value(own)
    # The patches' contents are a part of their own, which does not say where each applies.
    nested = {folder: [pin_of(pin), pin.patches] for folder, pin in source.nested.items()}
    return digest_value([own if source.pinned else None, nested, source.patches])


def download_name(source: Source) -> str:
    address = source.file or without_password(source.urls[0])
    return address.partition("?")[0].rpartition("/")[2] or "download"


def _text(value: object) -> str:
    return canonical(value).decode()
