"""Recognises the usual configure, build and install commands, which a recipe can run."""

import os
import re
from typing import NamedTuple

from tasks.init.superbuild.commands import StepCommand

_BUILDS = re.compile(
    r"(?:make|ninja|meson compile|cmake --build \.(?: --target| -t)?)((?: \w[\w.+-]*)*)"
)
_INSTALLS = re.compile(r"(?:make|ninja|meson|cmake --build \. (?:--target|-t)) install")
_ONLY_INSTALLS = re.compile(r"cmake --install \.|meson install --no-rebuild")
_VERBOSITY = re.compile(r"(V|VERBOSE)=\w*|-v|--verbose|-s|--silent")
_GENERATES_CONFIGURE = re.compile(r"autogen(\.sh)?|bootstrap(\.sh)?|autoreconf|autoconf")


class StandardSteps(NamedTuple):
    before: list[StepCommand]
    configure: StepCommand
    goals: list[str]
    """Empty for the default goal."""
    installs: bool
    after: list[StepCommand]

    @property
    def generates_configure(self) -> bool:
        programs = (os.path.basename(word) for each in self.before for word in each.words[:2])
        return any(map(_GENERATES_CONFIGURE.fullmatch, programs))


def standard_steps(commands: list[StepCommand], build_folder: str) -> StandardSteps | None:
    """None if anything but a plain build and install follows the last configure command."""
    configures = [index for index, each in enumerate(commands) if each.step == "configure"]
    if not configures:
        return None
    before, (configure, *rest) = commands[: configures[-1]], commands[configures[-1] :]
    if any(configured_system(each) for each in before if each.step == "configure"):
        return None
    if any(
        each.modifications for each in (configure, *rest) if each.step in ("configure", "build")
    ):
        return None

    def plain(step: str) -> str:
        """The next command, if it is of this step and sets no variable that configuring lacks."""
        if not rest or rest[0].step != step or rest[0].modifications:
            return ""
        own = (each for each in rest[0].variables if each not in configure.variables)
        if not all(map(_VERBOSITY.fullmatch, own)):
            return ""
        words = (each for each in rest[0].words if not _VERBOSITY.fullmatch(each))
        text = " ".join("." if each == build_folder else each for each in words)
        return re.sub(r" -C \.(?= |$)| --$", "", text)

    goals = list[str]()
    while found := _BUILDS.fullmatch(plain("build")):
        goals += found[1].split() or ["all"]
        del rest[0]
    if _INSTALLS.fullmatch(plain("install")):
        goals.append("install")
        del rest[0]
    installs = "install" in goals
    if _ONLY_INSTALLS.fullmatch(plain("install")):
        installs = bool(rest.pop(0))
    by_hand = ("build",) if installs else ("build", "install")
    if not goals or any(each.step in by_hand for each in rest):
        return None
    # The install goal builds the default one first.
    goals = list(dict.fromkeys("all" if each == "install" else each for each in goals))
    return StandardSteps(before, configure, [] if goals == ["all"] else goals, installs, rest)


def configured_system(command: StepCommand) -> str | None:
    """The build system that a command configures, if it does nothing else."""
    words = command.words
    if command.uses_shell:
        return None
    if not words or (words[0] == "cmake" and not {"-E", "-P", "--build"}.intersection(words)):
        return "cmake"
    if words[0] == "meson":
        return "meson"
    # A script that takes `-prefix`, as Qt's does, is not Autoconf's and knows no DESTDIR.
    is_configure = os.path.basename(script_and_arguments(words)[0]) == "configure"
    return "autotools" if is_configure and "-prefix" not in words else None


def script_and_arguments(words: list[str]) -> list[str]:
    return words[1:] if os.path.basename(words[0]) in ("sh", "bash") and words[1:] else words
