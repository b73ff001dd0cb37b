"""A worker's pool of `Store` objects, each connected to a client's remote cache.

A `Store` remembers which objects the remote cache has, and stops using it after one failure. So
each is reused only for the same client, and only after a step that succeeded.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tasks.cache.store import Store
from tasks.secret import Secret

_IDLE_SECONDS = 60


class _Idle(NamedTuple):
    client: str
    store: Store
    since: float


class StorePool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._idle: list[_Idle] = []
        """Oldest first. Connecting to S3 takes longer than a small step."""

    @contextmanager
    def borrowed(self, client: str, cache: Secret | None) -> Iterator[Store]:
        with self._lock:
            while self._idle and time.monotonic() - self._idle[0].since > _IDLE_SECONDS:
                _close(self._idle.pop(0).store)
            if found := next((each for each in self._idle if each.client == client), None):
                self._idle.remove(found)
        store = found.store if found else Store(self._folder, cache, push=True)
        try:
            yield store
        except BaseException:
            _close(store)
            raise
        with self._lock:
            self._idle.append(_Idle(client, store, time.monotonic()))


def _close(store: Store) -> None:
    if store.remote:
        store.remote.cancel_uploads()
