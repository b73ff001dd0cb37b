"""Receives the events that a gtest program sends when it is given `--gtest_stream_result_to`.

A program may replace gtest's printer, as rocBLAS does, so its output cannot tell which case is
running. The event stream comes from a listener of its own.
"""

import select
import socket
import time
from contextlib import ExitStack, suppress
from urllib.parse import unquote

from tasks.test.cases import CaseResult
from tasks.test.failures import clipped


class GTestEvents:
    def __init__(self, prefix: str) -> None:
        """`prefix` goes before each case's name."""
        self._prefix = prefix
        self._messages: list[str] = []
        self.suite = ""
        """The start of the names in the last suite that began."""
        self.running: str | None = None
        self.running_since = 0.0
        self.results: dict[str, CaseResult] = {}
        """The stream does not tell a skip from a failure, so both are "failed" here."""

    @property
    def messages(self) -> str:
        """The failed assertions of the running case."""
        return clipped("\n".join(self._messages))

    def parse(self, line: bytes) -> None:
        pairs = (each.partition("=") for each in line.decode(errors="replace").split("&"))
        fields = {key: value for key, _, value in pairs}
        match fields:
            case {"event": "TestCaseStart", "name": name}:
                self.suite = f"{self._prefix}{name}."
            case {"event": "TestStart", "name": name}:
                self.running, self.running_since = self.suite + name, time.monotonic()
                self._messages.clear()
            case {"event": "TestPartResult", "file": file, "line": row, "message": message}:
                if len(self._messages) < 20 and not message.startswith("Succeeded"):
                    self._messages.append(unquote(f"{file}:{row}\n{message}"))
            case {"event": "TestEnd", "passed": passed, "elapsed_time": elapsed} if self.running:
                seconds = int(elapsed[:-2][:12]) / 1000 if elapsed[:-2].isdecimal() else 0.0
                self.results[self.running] = (
                    CaseResult(self.running, "passed", seconds)
                    if passed == "1"
                    else CaseResult(self.running, "failed", seconds, "it failed", self.messages)
                )
                self.running = None


class EventServer(ExitStack):
    """Listens on the loopback interface. The kernel buffers what arrives between two polls."""

    def __init__(self, events: GTestEvents) -> None:
        super().__init__()
        self._events = events
        self._server = self.enter_context(socket.create_server(("127.0.0.1", 0), backlog=4096))
        self._partial_lines: dict[socket.socket, bytes] = {}
        self.callback(self._close_connections)
        self.address = "{}:{}".format(*self._server.getsockname())

    def _close_connections(self) -> None:
        for connection in self._partial_lines:
            connection.close()

    def poll(self, finished: bool = False) -> str | None:
        """Parse what has arrived, and return the running case. Death tests connect too."""
        while True:
            sockets = {each.fileno(): each for each in (self._server, *self._partial_lines)}
            poller = select.poll()
            for descriptor in sockets:
                poller.register(descriptor, select.POLLIN)
            # After the program's end, its last events may still be in the sender's buffer.
            if not (ready := poller.poll(250 if finished and self._partial_lines else 0)):
                return self._events.running
            for descriptor, _ in ready:
                self._receive(sockets[descriptor])

    def _receive(self, connection: socket.socket) -> None:
        if connection is self._server:
            self._partial_lines[connection.accept()[0]] = b""
            return
        data = b""
        with suppress(ConnectionError):
            data = connection.recv(1 << 20)
        lines = (self._partial_lines[connection] + data).split(b"\n")
        self._partial_lines[connection] = lines.pop()
        for line in lines:
            self._events.parse(line)
        if not data:
            del self._partial_lines[connection]
            connection.close()
