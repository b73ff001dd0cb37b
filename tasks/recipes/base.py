"""What every recipe answers."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from tasks.recipes.build_env import BuildEnv
from topology.model.artifacts import Option

OPTIMISATION = {
    "Release": "-O2",
    "Debug": "-O0 -g",
    "RelWithDebInfo": "-O2 -g",
    "MinSizeRel": "-Os",
    "None": "",
}


class Command(NamedTuple):
    arguments: list[str]
    folder: Path | None = None
    """Default: the build directory."""
    variables: dict[str, str] = {}
    """Set for this command, unless the artifact's `env` sets them."""


class Recipe:
    engine: Literal["ninja", "make"] | None = None
    """What decides what to recompile. Without one, every build starts from nothing."""

    def configure(self, site: BuildEnv) -> list[Command]:
        """Runs once in a build directory, never twice."""
        return []

    def compile(self, site: BuildEnv) -> list[Command]:
        return []

    def install(self, site: BuildEnv) -> list[Command]:
        """Fills `site.install`, which is empty."""
        return []

    def unpack(self, site: BuildEnv) -> None:
        """Adds to `site.install` what no command can, before `post_install`."""

    def host_uses(self, site: BuildEnv) -> dict[str, str]:
        """After configuring: what was found outside the prefix, and where."""
        return {}


def shell(lines: Iterable[str]) -> list[Command]:
    return [Command(["/bin/sh", "-e", "-c", line]) for line in lines]


def option_text(site: BuildEnv, value: Option, booleans: tuple[str, str], separator: str) -> str:
    if isinstance(value, bool):
        return booleans[value]
    return site.expand(separator.join(value) if isinstance(value, tuple) else str(value))
