"""A run as reports see it. These classes are also the JSON that `rock report` writes and reads."""

from typing import Annotated

from msgspec import Meta, Struct

from topology.graph.units import Unit
from topology.model.artifacts import DEFAULT

Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Bytes = Annotated[int, Meta(ge=0, le=2**62)]


class Step(Struct, frozen=True, kw_only=True):
    id: str
    """As the terminal names it: `build miopen@gfx942`."""
    artifact: str
    variant: str = DEFAULT
    target: str | None = None
    kind: str
    status: str
    reason: str = ""
    start: Seconds = 0.0
    seconds: Seconds = 0.0
    needs: tuple[str, ...] = ()
    mode: str = ""
    """`clean` or `incremental`, for a build that was done."""
    peak_memory: Bytes = 0
    size: Bytes = 0
    saved: Seconds = 0.0
    slowest: tuple[tuple[str, Seconds], ...] = ()

    @property
    def unit(self) -> Unit:
        return Unit(self.artifact, self.variant, self.target)

    @property
    def end(self) -> float:
        return self.start + self.seconds

    @property
    def worked(self) -> bool:
        """Whether it did more than find that there was nothing to do."""
        return self.status in ("built", "cached", "passed", "failed")


class Run(Struct, frozen=True, kw_only=True):
    id: str
    started: str
    command: str
    profile: str
    jobs: int
    seconds: Seconds
    steps: tuple[Step, ...]
    """Each after those that it needs."""
