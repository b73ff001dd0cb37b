"""What a client and a worker say to each other. Files are named by digest, and never carried.

These are pickled, so both sides must run the same code: see `this_rock`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from tasks.build.request import BuildRequest, SourceFiles
from tasks.build.trees import TreeRef
from tasks.fs.digests import digest_file, digest_value
from tasks.steps.events import StepId
from tasks.test.test_env import Shard
from topology.model.artifacts import Artifact, System

CORES, MEMORY = "cores", "memory"
GPU, TOOLCHAIN, ROCK = "gpu-", "toolchain-", "rock-"
"""Dask resources, and how the names of others start."""
LOAD = "rock"
"""A worker's metric: how many steps it has, by client."""


@cache
def this_rock() -> str:
    """The resource of the workers that run this very code."""
    home = Path(__file__).parents[2]
    files = (file for package in ("tasks", "topology") for file in (home / package).rglob("*.py"))
    return ROCK + digest_value(sorted(map(digest_file, files)))[:12]


@dataclass(frozen=True)
class Demand:
    """What a key assumes of the machine."""

    parts: Mapping[str, str]
    table: Artifact | None = None
    """Names the programs and packages, for a step that compiles."""
    system: System | None = None

    @cached_property
    def resource(self) -> str:
        return TOOLCHAIN + digest_value(dict(self.parts))[:12]


@dataclass(frozen=True)
class Examine:
    """Answered with the suite's cases if `listing`, and otherwise with the shard's results."""

    shard: Shard
    """Less its files."""
    folder: str
    files: SourceFiles
    prefix: tuple[TreeRef, ...]
    gpu: str | None
    listing: bool
    build: BuildRequest | None
    """For a suite of the build tree."""


@dataclass(frozen=True)
class Errand:
    step: StepId
    reason: str
    priority: float
    demand: Demand
    task: BuildRequest | Examine
    cache: str | None
    """None if the worker shares the client's store."""
    damaged: frozenset[str]
    """Trees whose copy in the cache is to be replaced."""


@dataclass(frozen=True)
class Survey:
    """Answered with the worker's objection to each demand, which is empty if it has none."""

    demands: tuple[Demand, ...]


@dataclass(frozen=True)
class Logged:
    content: bytes
    anew: bool


@dataclass(frozen=True)
class Answer:
    """A worker's last word. An exception is to be raised."""

    value: object


class Unfit(Exception):
    """Why this worker cannot take the step. Another may."""
