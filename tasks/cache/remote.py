"""A cache shared between machines. Its first failure is its last: the run goes on without it."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

from tasks.cache.transports import Report, Transport, transport_for, without_password
from tasks.fs.files import NO_ROOM
from tasks.fs.sizes import size_text
from tasks.steps.events import Emit, Note
from tasks.steps.progress import AT_ONCE
from tasks.steps.step import Stopped

_PATIENCE_SECONDS = 5


class Remote:
    def __init__(self, url: str, pushing: bool, emit: Emit) -> None:
        self.url = without_password(url)
        self.pushing = pushing
        self.failure = ""
        """Why it is no longer asked."""
        self.push_failure = ""
        """Why it is no longer written to. A cache that refuses writes is still read."""
        self._transport = transport_for(url, pushing)
        self._emit = emit
        self._lock = threading.RLock()
        self._greeted = False
        self._present: set[str] = set()
        self._uploads = ThreadPoolExecutor(AT_ONCE)
        self._queued: list[Future[None]] = []
        self._files: dict[str, Future[None]] = {}
        self._sent: dict[str, tuple[int, int]] = {}
        self._abandoned = False

    def has(self, name: str) -> bool:
        if name not in self._present and self.is_up():
            with self._reading() as transport:
                if transport.exists(name):
                    self._present.add(name)
        return name in self._present and not self.failure

    def read(self, name: str) -> bytes | None:
        if self.is_up():
            with self._reading() as transport:
                return transport.read(name)
        return None

    def download(self, name: str, path: Path, report: Report) -> bool:
        if self.is_up():
            with self._reading(keeps=True) as transport:
                transport.download(name, path, report)
                self._present.add(name)
                return True
        self._present.discard(name)
        return False

    def push_content(self, name: str, content: bytes) -> None:
        """Later, unless the cache holds the same."""

        def write() -> None:
            if self.read(name) != content and not self.failure:
                self._transport.write(name, content)
                self._sent[name] = (len(content), len(content))

        self._later(write)

    def push_file(self, name: str, path: Path, then: Callable[[], None]) -> None:
        def report(done: int, total: int) -> None:
            if self._abandoned:
                raise Stopped
            self._sent[name] = (done, total)

        def upload() -> None:
            self._transport.upload(name, path, report)
            self._present.add(name)
            then()

        self._sent[name] = (0, path.stat().st_size)
        self._files[name] = self._later(upload)

    def is_pushing(self, name: str, patience: float) -> bool:
        """Whether a file is still on its way after that many seconds."""
        return name in self._files and bool(wait([self._files[name]], patience).not_done)

    def flush(self) -> bool:
        """Wait for what is being pushed. True if all of it has arrived."""
        while wait(self._queued, _PATIENCE_SECONDS).not_done:
            done, total = map(sum, zip((0, 0), *self._sent.copy().values(), strict=True))
            self._emit(Note(f"pushing to {self.url}: {size_text(done)} of {size_text(total)}"))
        arrived = not (self.pushing and (self.failure or self.push_failure))
        if self._sent and arrived:
            total = sum(size for _, size in self._sent.values())
            self._emit(Note(f"pushed {size_text(total)} to {self.url}"))
        self._sent = {}
        return arrived

    def abandon(self) -> None:
        self._abandoned = True
        self._uploads.shutdown(wait=False, cancel_futures=True)

    def _later(self, push: Callable[[], None]) -> Future[None]:
        def guarded() -> None:
            try:
                if self.is_up() and not self.push_failure:
                    push()
            except Stopped:
                pass
            except Exception as error:
                with self._lock:
                    if not (self.push_failure or self.failure):
                        self.push_failure = _cause(error)
                        text = f"cannot push to {self.url} ({self.push_failure})"
                        self._emit(Note(f"{text}; the results stay on this machine", warning=True))

        self._queued.append(future := self._uploads.submit(guarded))
        return future

    def is_up(self) -> bool:
        with self._lock:
            if not self._greeted:
                self._greeted = True
                with self._reading() as transport:
                    transport.greet()
        return not self.failure

    @contextmanager
    def _reading(self, keeps: bool = False) -> Iterator[Transport]:
        """Ends the block quietly if the object is absent, and with a warning on any failure."""
        try:
            yield self._transport
        except FileNotFoundError:
            pass
        except Stopped:
            raise
        except Exception as error:  # Three libraries deep, they share no narrower class.
            if keeps and isinstance(error, OSError) and error.errno in NO_ROOM:
                raise
            with self._lock:
                if not self.failure:
                    self.failure = _cause(error)
                    text = f"the remote cache {self.url} cannot be used ({self.failure})"
                    self._emit(Note(f"{text}; going on without it", warning=True))


def _cause(error: Exception) -> str:
    if isinstance(error, ImportError):
        return f'{error.name} is not installed: pip install "rock-build[remote]"'
    if "Timeout" in type(error).__name__:
        return "it does not answer"
    return " ".join(map(without_password, str(error).split())) or type(error).__name__
