"""Records which files a command opens, with inotify.

A build system lists some of the files that configuring reads, but not those of `file(READ)` or of
a program that it runs.
"""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from inotify_simple import INotify, flags


@dataclass
class Opened:
    paths: frozenset[str] | None = None
    """Set when the block ends. It stays None if the kernel could not report everything."""
    late: frozenset[str] = frozenset()
    """The paths that were first opened after the marker was last renamed into place."""


@contextmanager
def recording_opens(root: Path, folders: Iterable[str], marker_file: str) -> Iterator[Opened]:
    """Watch the files that lie directly in some folders. All paths are relative to `root`."""
    opened, notifier = Opened(), None
    try:
        notifier = INotify()
        watched = {notifier.add_watch(f"{root}/{each}", flags.OPEN): each for each in folders}
        folder, name = os.path.split(marker_file)
        marker = (notifier.add_watch(root / folder, flags.MOVED_TO), name) if name else (None, "")
    except OSError:  # The user's limit on watches is reached.
        watched = None
    if notifier is None or watched is None:
        if notifier:
            notifier.close()
        yield opened
        return

    seen: set[tuple[int, str]] = set()
    early: set[tuple[int, str]] | None = None
    done = threading.Event()
    lock = threading.Lock()

    def drain() -> None:
        nonlocal early
        with lock:
            while events := notifier.read(timeout=0):
                for each in events:
                    if (each.wd, each.name) == marker:
                        early = set(seen)
                    elif each.wd != marker[0] and not each.mask & flags.ISDIR:
                        seen.add((each.wd, each.name))

    def keep_draining() -> None:
        while not done.wait(0.05):
            drain()
        # Closing waits for the kernel, for longer than a small build takes.
        with lock, suppress(OSError):
            notifier.close()

    threading.Thread(target=keep_draining, daemon=True).start()
    try:
        yield opened
    finally:
        drain()
        done.set()
        # An event that belongs to no watch says that the queue overflowed.
        if all(watch in watched for watch, _ in seen):
            opened.paths, opened.late = (
                frozenset(os.path.join(watched[watch], name) for watch, name in each if name)
                for each in (seen, () if early is None else seen - early)
            )
