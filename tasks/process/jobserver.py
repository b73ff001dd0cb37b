"""One budget of jobs for all inner builds, as a GNU jobserver.

A client has one implicit job, so a step takes a token before it starts any command. The pool is
a pipe: make 4.3 dies on a named one, and the Ninja that rock brings joins either.
"""

import os
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tasks.steps.step import Context, Stopped

_POLL_SECONDS = 0.05


class _TokenPool:
    def __init__(self, tokens: int) -> None:
        self.fds = os.pipe()
        os.set_blocking(self.fds[0], False)
        self.give(tokens)

    def give(self, tokens: int) -> None:
        os.write(self.fds[1], b"+" * tokens)

    def take(self, most: int = 1) -> int:
        with suppress(BlockingIOError):
            return len(os.read(self.fds[0], most))
        return 0

    def has_tokens(self, wait: float = 0) -> bool:
        poll = select.poll()
        poll.register(self.fds[0], select.POLLIN)
        return bool(poll.poll(wait * 1000))

    def close(self) -> None:
        for fd in self.fds:
            os.close(fd)


class JobSlot:
    """One job of the budget, held by a step while it runs commands.

    Most steps share the one pool. One that may not use every job gets a pool of its own, which
    `rebalance` keeps fed from the shared one as far as its limit and the memory allow.
    """

    def __init__(self, jobs: "Jobserver", memory_per_job: int, limit: int) -> None:
        self._jobs = jobs
        self.memory_per_job = memory_per_job
        self.limit = limit
        self.private = limit < jobs.count or memory_per_job * jobs.count > jobs.memory
        self.pool = _TokenPool(0) if self.private else jobs.pool
        self.held = 0

    @property
    def makeflags(self) -> str:
        return f"-j{self._jobs.count} --jobserver-auth={self.pool.fds[0]},{self.pool.fds[1]}"

    def rebalance(self) -> None:
        if self.private:
            self._jobs.rebalance(self)


class Jobserver:
    def __init__(self, count: int, memory: int) -> None:
        self.count = count
        self.memory = memory
        self.pool = _TokenPool(count)
        self._changed = threading.Condition()
        self._waiting: dict[JobSlot, float] = {}
        self._running: set[JobSlot] = set()

    @contextmanager
    def lease(
        self, context: Context, memory_per_job: int = 0, limit: int | None = None
    ) -> Iterator[JobSlot]:
        """Wait for a job, behind the steps of higher priority. Raises `Stopped`."""
        slot = JobSlot(self, memory_per_job, limit or self.count)
        try:
            self._wait(slot, context)
            slot.rebalance()
            yield slot
        finally:
            self._release(slot)

    def _wait(self, slot: JobSlot, context: Context) -> None:
        with self._changed:
            self._waiting[slot] = context.priority
        while not context.control.draining.is_set():
            with self._changed:
                fitting = (each for each in self._waiting if not self._running or self._fits(each))
                if max(fitting, key=self._waiting.__getitem__, default=None) is not slot:
                    self._changed.wait(_POLL_SECONDS)
                    continue
                if self.pool.take():
                    del self._waiting[slot]
                    slot.held = 1
                    self._running.add(slot)
                    self._changed.notify_all()
                    return
            self.pool.has_tokens(wait=_POLL_SECONDS)
        raise Stopped

    def _fits(self, slot: JobSlot) -> bool:
        """True if one more job fits in RAM, assuming every free slot goes to the build that needs
        the most."""
        slots = self._running | {slot}
        held = {each: each.held + (each is slot) for each in slots if each.private}
        used = sum(each.memory_per_job * count for each, count in held.items())
        shared = max((each.memory_per_job for each in slots if not each.private), default=0)
        return used + shared * max(0, self.count - sum(held.values())) <= self.memory

    def rebalance(self, slot: JobSlot) -> None:
        with self._changed:
            if self._waiting:
                idle = slot.pool.take(self.count)
                slot.held -= idle
                self.pool.give(idle)
            elif not slot.pool.has_tokens():
                while slot.held < slot.limit and self._fits(slot) and self.pool.take():
                    slot.held += 1
                    slot.pool.give(1)

    def _release(self, slot: JobSlot) -> None:
        with self._changed:
            self._waiting.pop(slot, None)
            self._running.discard(slot)
            if self._running:
                self.pool.give(slot.held)
            else:
                # A killed client never returns its tokens, so refill the pool while it is idle.
                self.pool.take(self.count * 2)
                self.pool.give(self.count)
            if slot.private:
                slot.pool.close()
            self._changed.notify_all()

    def close(self) -> None:
        self.pool.close()
