"""The client's end of Dask: it hands a worker one request, and gives back what the worker says.

Workers talk through Dask's events, on the topic of the client, which the scheduler forgets after
the client has left. Answers come the same way, so no one has to reach a worker's own port.
"""

import itertools
import pickle
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client

from tasks.cluster.protocol import Answer, Errand, Survey
from tasks.cluster.scheduler import POLL_SECONDS, Member, Pool
from tasks.cluster.settings import connecting
from tasks.steps.step import StepFailed, Stopped

_ROSTER_SECONDS = 0.5
_STOPPING_SECONDS = 10


class Lost(Exception):
    """The worker went away before it answered."""


class _Call:
    """Unpickling this on a worker does the work, so the scheduler needs no rock."""

    def __init__(self, *arguments: object) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        from tasks.cluster.worker import attend

        return attend, self._arguments


class Connection:
    def __init__(self, address: str) -> None:
        self.address = address
        with connecting(address):
            self._client: Any = Client(address, set_as_default=False, name="rock")
        self._stream = self._client.scheduler_comm
        self.pool = Pool(address, self._client.id)
        self._inboxes: dict[str, queue.SimpleQueue[bytes]] = {}
        self._tickets = itertools.count()
        self._closed = threading.Event()
        self._client.subscribe_topic(self._client.id, self._receive)
        self.refresh()
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        with suppress(OSError, TimeoutError):
            self._client.close()

    def refresh(self) -> None:
        told = self._client.sync(self._client.scheduler.identity, n_workers=-1)
        self.pool.update(told["workers"])

    def _watch(self) -> None:
        while not self._closed.wait(_ROSTER_SECONDS):
            # Whoever waits for a worker sees for itself that the scheduler is gone.
            with suppress(Exception):
                self.refresh()

    def _receive(self, event: tuple[float, Any]) -> None:
        match event[1]:
            case {"ticket": ticket, "said": said} if inbox := self._inboxes.get(ticket):
                inbox.put(said)

    def ask(
        self,
        member: Member,
        request: Errand | Survey,
        resources: Mapping[str, int],
        hear: Callable[[Any], None],
        unwanted: Callable[[], bool],
    ) -> Any:
        """The worker's answer. Raises what the worker raised, `Lost` and `Stopped`."""
        with self._submitted(member, request, resources) as (future, inbox):
            deadline = None
            while not deadline or time.monotonic() < deadline:
                try:
                    said = pickle.loads(inbox.get(timeout=POLL_SECONDS))
                except queue.Empty:
                    if member.gone:
                        break
                    if not deadline:
                        self._refuse_if_failed(member, future)
                else:
                    if isinstance(said, Answer):
                        return _value(said, cancelled=bool(deadline))
                    hear(said)
                if not deadline and unwanted():
                    # The worker answers once its commands have ended.
                    future.release()
                    deadline = time.monotonic() + _STOPPING_SECONDS
            raise Stopped if deadline else Lost

    @contextmanager
    def _submitted(
        self, member: Member, request: Errand | Survey, resources: Mapping[str, int]
    ) -> Iterator[tuple[Any, "queue.SimpleQueue[bytes]"]]:
        self._refuse_if_cut_off()
        client = self._client
        ticket = f"rock-{client.id[-36:]}-{next(self._tickets)}"
        self._inboxes[ticket] = queue.SimpleQueue()
        future = client.submit(
            pickle.loads,
            pickle.dumps(_Call(client.id, ticket, request)),
            key=ticket,
            workers=[member.address],
            resources={name: amount for name, amount in resources.items() if amount} or None,
        )
        try:
            yield future, self._inboxes[ticket]
        finally:
            future.release()
            del self._inboxes[ticket]

    def _refuse_if_failed(self, member: Member, future: Any) -> None:
        self._refuse_if_cut_off()
        if future.status == "error":
            raise StepFailed(f"Dask failed on {member.name}: {future.exception()!r}")
        if future.status == "cancelled":
            raise StepFailed("the scheduler cancelled it", "run this again")

    def _refuse_if_cut_off(self) -> None:
        """Dask connects anew by itself, but without the tasks and the subscription."""
        if self._client.status != "running" or self._client.scheduler_comm is not self._stream:
            raise StepFailed(
                f"the connection to the scheduler at {self.address} is lost",
                "run this again when it is back; what has finished is in the cache",
            )


def _value(answer: Answer, cancelled: bool) -> object:
    """A worker that stops a step unasked is shutting down."""
    if isinstance(answer.value, Stopped) and not cancelled:
        raise Lost
    if isinstance(answer.value, Exception):
        raise answer.value
    return answer.value
