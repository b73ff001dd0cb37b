"""The stored format of a CI plan, which `--json` prints and the jobs read."""

from typing import Literal

from msgspec import Struct

from topology.graph.units import Unit
from topology.model.ci import Trigger
from topology.model.fields import Strings

MATRIX_LIMIT = 256
"""The most jobs that GitHub Actions makes of one matrix."""
Kind = Literal["build", "test"]


class WorkItem(Struct, frozen=True, kw_only=True):
    """A unit to build, or a suite to run."""

    artifact: str
    variant: str
    target: str | None
    suite: str | None = None
    tier: str | None = None
    shard: str | None = None
    reason: str
    seconds: float | None = None

    def __str__(self) -> str:
        suite = f"/{self.suite}" if self.suite else ""
        shard = f" {self.shard}" if self.shard else ""
        return f"{Unit(self.artifact, self.variant, self.target)}{suite}{shard}"


class Job(Struct, frozen=True, kw_only=True):
    id: str
    kind: Kind
    profile: str
    platform: str = "linux"
    targets: Strings
    wave: int
    """From 1. Tests come after the last wave of builds."""
    needs: Strings
    """The jobs whose outputs it takes."""
    runner: Strings
    image: str | None
    container_options: str = ""
    timeout_minutes: int
    seconds: float | None
    """The sum of its work's recorded times, if any."""
    work: tuple[WorkItem, ...]
    commands: tuple[Strings, ...]
    """The arguments with which `rock ci run` runs rock, in the workspace."""


class Skip(Struct, frozen=True, kw_only=True):
    kind: Kind
    profile: str
    platform: str = "linux"
    artifact: str
    suite: str | None = None
    target: str | None = None
    reason: str
    unproven: bool = False
    """True if the change may have broken it."""

    def __str__(self) -> str:
        suite = f"/{self.suite}" if self.suite else ""
        return f"{Unit(self.artifact, target=self.target)}{suite}"


class ProfileSummary(Struct, frozen=True, kw_only=True):
    """How one profile's work was chosen."""

    profile: str
    base: str | None = None
    head: str | None = None
    everything: bool
    reason: str
    proves: bool = False
    """Whether a pass makes `head` the base of the branch's next push."""


class CiPlan(Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    event: Trigger
    branch: str | None
    trusted: bool
    gpu_runners: Strings
    """The targets that have a runner."""
    profiles: tuple[ProfileSummary, ...]
    jobs: tuple[Job, ...]
    skipped: tuple[Skip, ...]
    warnings: Strings
    notes: Strings
