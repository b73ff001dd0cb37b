"""The interface of a recipe, and what recipes share."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tasks.recipes.build_env import BuildEnv
from topology.model.artifacts import Option
from topology.names import near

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
    """Default: `BuildEnv.working_dir`."""
    variables: dict[str, str] = {}
    """Set for this command, unless the artifact's `env` sets them."""


class Regeneration(NamedTuple):
    """A command that generates the build files again, before they are run."""

    command: Command
    warning: str = ""
    warning_if_failed: str = ""
    """If this is given, a failure is no error: the build uses the shipped files."""


class Recipe:
    uses_ninja = False
    """Only Ninja records what each output was made from, so only its outputs can be reused."""
    has_configure_step = False
    """Whether a configuration is worth saving. Without one, every build is a clean build."""
    saved_after_scripts = ""
    """A file that the build system renames into the build directory once the project's scripts
    have ended. From then on, configuring reads nothing of a shared library but its SONAME."""

    def regeneration(self, env: BuildEnv) -> Regeneration | None:
        return None

    def prepare(self, env: BuildEnv) -> None:
        """Writes what configuring expects to find in the build directory."""

    def configure(self, env: BuildEnv) -> list[Command]:
        """Runs once in a build directory, never twice."""
        return []

    def compile(self, env: BuildEnv) -> list[Command]:
        return []

    def install(self, env: BuildEnv) -> list[Command]:
        """Fills `env.install`, which is empty."""
        return []

    def unpack(self, env: BuildEnv) -> None:
        """Adds to `env.install` what no command can, before `post_install`."""

    def host_uses(self, env: BuildEnv) -> dict[str, str]:
        """After configuring: what was found outside the prefix, and where."""
        return {}

    def configure_warnings(self, env: BuildEnv, output: str) -> list[str]:
        """After configuring: options that had no effect, and inputs that are not in the key."""
        return []

    def failure_hint(self, env: BuildEnv, error: str) -> str:
        """A change to the build table that may cure a command's error."""
        return ""

    def configure_inputs(self, env: BuildEnv) -> list[str]:
        """After configuring: the build system's own list of the files that it read."""
        return []

    def is_script(self, name: str) -> bool:
        """Whether a file of this name is a part of the project's build description."""
        return False

    def unobserved_uses(self, scripts: str) -> tuple[bool, str]:
        """Whether the scripts ask for a file's size, and their commands that run a program.

        Either can depend on a file without opening it.
        """
        return False, ""


def unused_option(name: str, known: Iterable[str]) -> str:
    meant = near(name, set(known) - {name}, cutoff=0.8)
    remedy = f"did you mean {meant[0]}?" if meant else "check its spelling, or remove it"
    return f"the project did not use the option {name}; {remedy}"


def shell(lines: Iterable[str]) -> list[Command]:
    return [Command(["/bin/sh", "-e", "-c", line]) for line in lines]


def option_text(env: BuildEnv, value: Option, booleans: tuple[str, str], separator: str) -> str:
    if isinstance(value, bool):
        return booleans[value]
    return env.expand(separator.join(value) if isinstance(value, tuple) else str(value))
