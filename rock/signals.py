"""Ctrl-C, SIGTERM and SIGHUP: all three end rock at once, with all that it has started.

A thread that waits for a server or a disk cannot be interrupted, so the process ends without it.
That is safe, since rock's state must survive a kill at any moment anyway.
"""

import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

INTERRUPTED = 130
_SIGNALS = [getattr(signal, e) for e in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, e)]


def end_on_signals() -> None:
    """Treat SIGTERM and SIGHUP as Ctrl-C, unless they are ignored."""
    for number in _SIGNALS:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def exit_interrupted() -> NoReturn:
    """Kill what this process has started, and exit without waiting for its threads."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    killed: set[int] = set()
    sessions: set[int] = set()
    while found := _descendants(sessions) - killed:
        for pid in found:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= found
    os._exit(INTERRUPTED)


def _descendants(sessions: set[int]) -> set[int]:
    """With the orphans in the sessions that they lead, which are added to `sessions`."""
    processes = {}
    for pid in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as file:
            _, parent, _, session = file.read().rpartition(b") ")[2].split()[:4]
            processes[int(pid)] = (int(parent), int(session))
    found = {os.getpid()}
    while more := {
        pid
        for pid, (parent, session) in processes.items()
        if pid not in found and (parent in found or session in sessions)
    }:
        found |= more
        sessions.update(pid for pid in more if processes[pid][1] == pid)
    return found - {os.getpid()}
