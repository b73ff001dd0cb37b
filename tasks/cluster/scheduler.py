"""Which worker gets which step.

Dask would bind a step to a worker when it is submitted, knowing neither how long it takes nor where
its build directory is. So steps wait here, in rock's own order, until a worker has room.
"""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tasks.cluster.protocol import CORES, GPU, LOAD, MEMORY, ROCK, Demand, this_rock
from tasks.steps.step import Context, StepFailed, Stopped

POLL_SECONDS = 0.25
EVERYTHING = ""
"""Stands for every demand, in a worker's objections."""
_MOST_SHOWN = 5


@dataclass(frozen=True)
class Claim:
    """What a step asks of a worker. It takes one job, and its inner build shares the others."""

    demand: Demand
    memory: int = 0
    gpu: str | None = None
    cards: int = 0
    favourite: str = ""
    """The name of the worker that has its build directory."""


@dataclass(eq=False)
class Member:
    address: str
    name: str
    resources: dict[str, float]
    objections: dict[str, str] = field(default_factory=dict)
    """By the resource of a demand."""
    held: Counter[str] = field(default_factory=Counter)
    others: int = 0
    """How many steps it has of other clients."""
    gone: bool = False

    def objection(self, claim: Claim) -> str:
        if said := self.objections.get(EVERYTHING) or self.objections.get(claim.demand.resource):
            return said
        if claim.gpu and (has := self.resources.get(GPU + claim.gpu, 0)) < claim.cards:
            return f"it has {has:.0f} {claim.gpu}, not {claim.cards}"
        return ""

    def share(self, claim: Claim) -> dict[str, int]:
        """The resources that a step takes. As in a local run, one alone may use all the memory."""
        share = {CORES: 1, MEMORY: min(claim.memory, int(self.resources[MEMORY]))}
        return share | ({GPU + claim.gpu: claim.cards} if claim.gpu else {})

    def has_room(self, claim: Claim) -> bool:
        return all(self.held[k] + v <= self.resources[k] for k, v in self.share(claim).items())

    @property
    def load(self) -> float:
        """With one step more."""
        return (self.held[CORES] + self.others + 1) / self.resources[CORES]


@dataclass(eq=False)
class _Waiter:
    claim: Claim
    priority: float
    answered: threading.Event = field(default_factory=threading.Event)
    member: Member | None = None
    refusal: StepFailed | None = None


class Pool:
    def __init__(self, scheduler: str, client: str) -> None:
        self._scheduler = scheduler
        self._client = client
        self._lock = threading.RLock()
        self._members: dict[str, Member] = {}
        self._waiting: list[_Waiter] = []

    @property
    def members(self) -> list[Member]:
        """Those that can take some step."""
        return [each for each in self._members.values() if EVERYTHING not in each.objections]

    def update(self, workers: Mapping[str, Mapping[str, Any]]) -> None:
        """Take what the scheduler says of its workers."""
        with self._lock:
            before = self._members
            self._members = {at: before.get(at) or _member(at, it) for at, it in workers.items()}
            for address, member in before.items():
                member.gone = address not in workers
            for address, member in self._members.items():
                load = workers[address]["metrics"].get(LOAD, {})
                member.others = sum(load.values()) - load.get(self._client, 0)
            if before.keys() != workers.keys():
                self._reconsider()

    def rule_out(self, member: Member, resource: str, objection: str) -> None:
        with self._lock:
            member.objections[resource] = objection
            self._reconsider()

    def refusal(self, claim: Claim) -> StepFailed | None:
        """Why no worker can take a step, if none can."""
        members = list(self._members.values())
        if not members:
            return StepFailed(
                "no worker can take it: the cluster has none",
                f"start one with `rock worker {self._scheduler}`",
            )
        if not all(each.objection(claim) for each in members):
            return None
        lines = [f"{each.name}: {each.objection(claim)}" for each in members[:_MOST_SHOWN]]
        lines += [f"and {len(members) - _MOST_SHOWN} more"] if members[_MOST_SHOWN:] else []
        hint = "run the workers and this command in one image, with the same rock and cache"
        return StepFailed("no worker can take it", hint, "\n".join(lines))

    @contextmanager
    def place(self, claim: Claim, context: Context) -> Iterator[Member]:
        """Wait for room, behind the steps of higher priority. Raises `Stopped` and `StepFailed`."""
        waiter = _Waiter(claim, context.priority)
        with self._lock:
            if refusal := self.refusal(claim):
                raise refusal
            self._waiting.append(waiter)
            self._assign()
        try:
            while not (waiter.answered.wait(POLL_SECONDS) or context.control.draining.is_set()):
                pass
            if waiter.refusal:
                raise waiter.refusal
            if not waiter.member or context.control.draining.is_set():
                raise Stopped
            yield waiter.member
        finally:
            with self._lock:
                if waiter.member:
                    waiter.member.held.subtract(waiter.member.share(claim))
                elif waiter in self._waiting:
                    self._waiting.remove(waiter)
                self._assign()

    def _reconsider(self) -> None:
        for waiter in list(self._waiting):
            if refusal := self.refusal(waiter.claim):
                waiter.refusal = refusal
                self._answer(waiter)
        self._assign()

    def _assign(self) -> None:
        members = self.members
        for waiter in sorted(self._waiting, key=lambda each: -each.priority):
            if all(each.held[CORES] >= each.resources[CORES] for each in members):
                return
            if member := _best(members, waiter.claim):
                member.held.update(member.share(waiter.claim))
                waiter.member = member
                self._answer(waiter)

    def _answer(self, waiter: _Waiter) -> None:
        self._waiting.remove(waiter)
        waiter.answered.set()


def _best(members: list[Member], claim: Claim) -> Member | None:
    fitting = [each for each in members if not each.objection(claim)]
    large = [each for each in fitting if each.resources[MEMORY] >= claim.memory]
    free = (each for each in large or fitting if each.has_room(claim))
    return min(free, key=lambda each: (each.name != claim.favourite, each.load), default=None)


def _member(address: str, told: Mapping[str, Any]) -> Member:
    member = Member(address, str(told["name"]), dict(told["resources"] or {}))
    if this_rock() not in member.resources:
        is_rocks = any(each.startswith(ROCK) for each in member.resources)
        member.objections[EVERYTHING] = (
            "it runs another version of rock" if is_rocks else "it is not a rock worker"
        )
    return member
