"""Tells whether stat sets are unchanged: by asking `rock watch` if it runs, or else by `stat`.

The watcher's socket is abstract, so a killed watcher leaves nothing behind. Its name holds the user
and the view of the file system, so a command in another container never finds it. The no-op build
imports this module, which therefore uses `_socket`: `socket` takes milliseconds to import.
"""

import _socket
import marshal
import os
import struct

from tasks.statcache.forks import which_unchanged
from tasks.statcache.stat_set import Frozen, is_unchanged

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# A watcher may be suspended, or busy with a scan.
TIMEOUT_SECONDS = 1.0
_CREDENTIALS = struct.Struct("iII")


class StatChecker:
    """Lasts for one command. It checks each set once."""

    def __init__(
        self,
        unchanged: set[Frozen] | None = None,
        on_use: "Callable[[Frozen, bool], None] | None" = None,
    ) -> None:
        """A run that the watcher has forked gets both arguments from it."""
        self.workspace: str | None = None
        """Whose watcher to ask."""
        self._is_unchanged = dict.fromkeys(unchanged or (), True)
        self._on_use = on_use
        self._may_ask = True

    def forget(self) -> None:
        self._is_unchanged.clear()

    def report_use(self, used: Frozen, settled: bool) -> None:
        if self._on_use:
            self._on_use(used, settled)

    def all_unchanged(self, sets: list[Frozen], may_fork: bool = False) -> bool:
        if unknown := [each for each in sets if each not in self._is_unchanged]:
            answers = self._ask_watcher(unknown) or (
                which_unchanged(unknown) if may_fork else map(is_unchanged, unknown)
            )
            self._is_unchanged.update(zip(unknown, answers, strict=True))
        return all(map(self._is_unchanged.__getitem__, sets))

    def _ask_watcher(self, sets: list[Frozen]) -> list[bool] | None:
        if not (self._may_ask and self.workspace):
            return None
        connection = _socket.socket(_socket.AF_UNIX)
        try:
            connection.settimeout(TIMEOUT_SECONDS)
            connection.connect(address(self.workspace))
            refuse_other_users(connection)
            send(connection, sets)
            answers = receive(connection)
            return answers if isinstance(answers, list) else None
        except OSError:
            self._may_ask = False
            return None
        finally:
            connection.close()


def address(workspace: str) -> str:
    places = map(os.stat, (workspace, "/", "/proc/self/ns/mnt"))
    identity = "-".join(f"{each.st_dev:x}.{each.st_ino:x}" for each in places)
    return f"\0rock-watch-1-{os.geteuid()}-{identity}"


def refuse_other_users(connection: _socket.socket) -> None:
    peer = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, _CREDENTIALS.size)
    if _CREDENTIALS.unpack(peer)[1] != os.geteuid():
        raise PermissionError("the peer belongs to another user")


def send(connection: _socket.socket, message: list[Frozen] | list[bool]) -> None:
    connection.sendall(marshal.dumps(message, 4))
    connection.shutdown(_socket.SHUT_WR)


def receive(connection: _socket.socket) -> object:
    """Raises `OSError` unless the peer sends a whole message."""
    try:
        return marshal.loads(b"".join(iter(lambda: connection.recv(1 << 18), b"")))
    except (EOFError, ValueError) as error:
        raise ConnectionError(error) from None
