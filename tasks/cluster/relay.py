"""Sends a step's events and log to its client while the step runs."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tasks.cluster.protocol import LogChunk
from tasks.fs.files import remove
from tasks.steps.events import Event, Progress

_EVERY_SECONDS = 0.2
# The scheduler keeps a client's last thousand messages.
_CHUNK = 32 << 10


class EventRelay:
    def __init__(self, send: Callable[[object], None]) -> None:
        self._send = send
        self._lock = threading.RLock()
        self._progress: Progress | None = None
        self._log: Path | None = None
        self._file: BinaryIO | None = None

    def emit(self, event: Event) -> None:
        """Only the latest progress event is sent."""
        if isinstance(event, Progress):
            self._progress = event
        else:
            self._send(event)

    @contextmanager
    def following(self, log: Path) -> Iterator[None]:
        """When the block ends, all of the log has been sent."""
        remove(log)
        self._log = log
        try:
            yield
        finally:
            with self._lock:
                self._flush()
                if self._file:
                    self._file.close()
                self._log = self._file = None

    @contextmanager
    def running(self, tick: Callable[[], None]) -> Iterator[None]:
        done = threading.Event()

        def forward() -> None:
            while not done.wait(_EVERY_SECONDS):
                tick()
                self._flush()
                if progress := self._progress:
                    self._progress = None
                    self._send(progress)

        thread = threading.Thread(target=forward, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _flush(self) -> None:
        """A log that is replaced, as for a second attempt, is sent again from its start."""
        with self._lock, suppress(FileNotFoundError):
            if not self._log:
                return
            status, file = self._log.stat(), self._file
            restart = not file or not os.path.samestat(status, os.fstat(file.fileno()))
            if restart or not file:
                self._file = self._log.open("rb")
                if file:
                    file.close()
                file = self._file
            while restart or file.tell() < status.st_size:
                self._send(LogChunk(content := file.read(_CHUNK), restart))
                restart = False
                if not content:
                    return
