"""The helper process that starts one shard's commands and records the paths that they use.

It is a process of its own because each system call of a test waits for it, and must not wait for
rock's interpreter lock. It imports little, since it starts once for each shard.

Its last argument is a `commands.Scope`. Standard input and output carry `marshal` messages:

    observer: why it cannot observe, or ""
    rock:     (arguments, folder, environment)
    observer: the command's process id, or the negated errno
    observer: (exit status, [(child's arguments, paths, opaque)], whether a call was interrupted)
"""

import marshal
import os
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

from tasks.test.observe.seccomp import (
    ALIAS,
    CALLS,
    EXECUTE,
    OPAQUE,
    OPEN,
    SYMLINK,
    WRITE,
    Listener,
    adopt_orphans,
)

_AT_FDCWD = 2**32 - 100
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_SELF = (b"/proc/self/", b"/proc/thread-self/", b"/dev/fd/")
# Process ids are reused, though never this soon.
_OWNER_CACHE_SECONDS = 0.1


class _Owner:
    """The accesses of one child of the command with its descendants, or of the command itself."""

    def __init__(self, arguments: list[bytes] | None = None) -> None:
        self.arguments = arguments
        """None for the command. Empty for a process whose parents are gone."""
        self.paths: set[tuple[int, bytes]] = set()
        self.opaque = ""
        """Why `paths` may be incomplete."""


class _Recorder:
    def __init__(self, listener: Listener, spawner: int) -> None:
        self._listener = listener
        self._spawner = spawner
        self._next_serial: int | None = None
        self._cache: dict[int, _Owner] = {}
        self._cache_expires = 0.0
        self._by_child = sys.argv[-1] == "files by child"
        self._reset()

    def _reset(self) -> None:
        self._command, self._orphans = _Owner(), _Owner([])
        self._children: dict[tuple[int, bytes], _Owner] = {}
        self._cache.clear()
        self._interrupted = False

    def report(self) -> tuple[object, bool]:
        owners = (self._command, self._orphans, *self._children.values())
        report = [(each.arguments, each.paths, each.opaque) for each in owners], self._interrupted
        self._reset()
        return report

    def handle_call(self) -> None:
        try:
            serial, thread, name, arguments = self._listener.receive()
            # The kernel drops a call from its queue when a signal arrives. If the handler lacks
            # SA_RESTART, the program then gets an EINTR that it would not get without the filter.
            self._interrupted |= self._next_serial not in (None, serial)
            self._next_serial = (serial + 1) % 2**64
            if thread != self._spawner:
                self._record(thread, name, arguments)
            self._listener.resume(serial)
        except FileNotFoundError:
            self._interrupted = True

    def _record(self, thread: int, name: str | None, arguments: tuple[int, ...]) -> None:
        owner = self._owner_of(thread) if self._by_child else self._command
        if name is None:
            owner.opaque = "it ran a program of another architecture"
            return
        read, path = self._listener.read, b""
        try:
            for action, at, index in CALLS[name][2]:
                if action == OPAQUE:
                    owner.opaque = f"it called {name}"
                    continue
                if not (text := read(thread, arguments[index])):
                    continue  # The call is about a descriptor, whose opening was recorded.
                if action == SYMLINK:
                    action, text = ALIAS, os.path.join(os.path.dirname(path), text)
                elif action == OPEN:
                    flags = arguments[index + 1]
                    if name == "openat2":
                        flags = int.from_bytes(read(thread, flags, 8), sys.byteorder)
                    action = WRITE if flags & _WRITING else OPEN
                elif action == EXECUTE and owner.arguments == [] and owner is not self._orphans:
                    owner.arguments = self._strings(thread, arguments[index + 1])
                path = _absolute(thread, arguments[at] % 2**32 if at >= 0 else _AT_FDCWD, text)
                owner.paths.add((action, path))
        except PermissionError:
            owner.opaque = "one of its processes may not be inspected"
        except OSError:
            pass  # The process is gone or the descriptor is invalid, so the call has no effect.

    def _strings(self, thread: int, address: int) -> list[bytes]:
        read, strings = self._listener.read, []
        while pointer := int.from_bytes(read(thread, address, 8), sys.byteorder):
            strings.append(read(thread, pointer))
            address += 8
        return strings

    def _owner_of(self, thread: int) -> _Owner:
        if (now := time.monotonic()) > self._cache_expires:
            self._cache.clear()
            self._cache_expires = now + _OWNER_CACHE_SECONDS
        if thread not in self._cache:
            self._cache[thread] = self._find_owner(thread)
        return self._cache[thread]

    def _find_owner(self, thread: int) -> _Owner:
        chain = []
        try:
            process = _process_of(thread)
            while process != self._spawner:
                # A process is identified by its id and its start time.
                fields = _read(f"/proc/{process}/stat").rpartition(b") ")[2].split()
                chain.append((process, fields[19]))
                if (process := int(fields[1])) == os.getpid():
                    return self._orphans
        except OSError:
            return self._orphans
        return self._children.setdefault(chain[-2], _Owner([])) if chain[1:] else self._command


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(1024)


def _process_of(thread: int) -> int:
    return int(_read(f"/proc/{thread}/status").partition(b"\nTgid:")[2].split(None, 1)[0])


def _absolute(thread: int, folder: int, path: bytes) -> bytes:
    if path.startswith(_SELF):
        # Links such as /proc/self/cwd mean nothing once the process has ended.
        rest = path[5:] if path.startswith(b"/dev/") else path.split(b"/", 3)[3]
        parts = rest.split(b"/")
        length = 2 if parts[0] == b"fd" else 1
        if parts[0] in (b"fd", b"cwd", b"root") and parts[length:]:
            base = os.readlink(b"/proc/%d/%s" % (thread, b"/".join(parts[:length])))
            return b"/".join([base, *parts[length:]])
    if path.startswith(b"/"):
        return path
    link = b"cwd" if folder == _AT_FDCWD else b"fd/%d" % folder
    return os.readlink(b"/proc/%d/%s" % (thread, link)) + b"/" + path


def _send(descriptor: int, message: object) -> None:
    with open(descriptor, "wb", closefd=False) as file:
        file.write(marshal.dumps(message))  # type: ignore[arg-type]


def _spawn_commands(events: int) -> None:
    """Runs under the filter. Commands inherit standard error, which is the log."""
    with suppress(EOFError, BrokenPipeError):
        while True:
            arguments, folder, environment = marshal.load(sys.stdin.buffer)
            try:
                process = subprocess.Popen(
                    arguments,
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=2,
                    close_fds=False,
                    start_new_session=True,
                )
            except OSError as error:
                _send(events, ("started", -(error.errno or 1)))
                continue
            _send(events, ("started", process.pid))
            _send(events, ("ended", process.wait()))


def _start_spawner(events: int, started: list[tuple[Listener, int] | OSError]) -> None:
    try:
        listener = Listener(libraries_only=sys.argv[-1] == "libraries")
    except OSError as error:
        started.append(error)
        return
    if (spawner := os.fork()) == 0:
        try:
            os.close(listener.descriptor)
            _spawn_commands(events)
        finally:
            os._exit(0)
    started.append((listener, spawner))


def _serve(listener: Listener, spawner: int, events: int) -> None:
    recorder, poller = _Recorder(listener, spawner), select.poll()
    poller.register(events, select.POLLIN)
    poller.register(listener.descriptor, select.POLLIN)
    with open(events, "rb", buffering=0) as messages:
        while True:
            ready = dict(poller.poll())
            if events in ready:
                kind, value = marshal.load(messages)
                _send(1, value if kind == "started" else (value, *recorder.report()))
            elif ready[listener.descriptor] & select.POLLIN:
                recorder.handle_call()


def main() -> None:
    events, spawner_end = os.pipe()
    started: list[tuple[Listener, int] | OSError] = []
    adopt_orphans()
    # A filter applies to one thread, so the main thread stays free to answer it.
    thread = threading.Thread(target=_start_spawner, args=(spawner_end, started))
    thread.start()
    thread.join()
    os.close(spawner_end)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the orphans.
    with suppress(EOFError, BrokenPipeError):
        if isinstance(started[0], OSError):
            _send(1, started[0].strerror)
        else:
            _send(1, "")
            _serve(*started[0], events)
    os._exit(0)
