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


@contextmanager
def recording_opens(root: Path, folders: Iterable[str]) -> Iterator[Opened]:
    """Watch the files that lie directly in some folders. All paths are relative to `root`."""
    opened, notifier = Opened(), None
    try:
        notifier = INotify()
        watched = {notifier.add_watch(f"{root}/{each}", flags.OPEN): each for each in folders}
    except OSError:  # The user's limit on watches is reached.
        watched = None
    if notifier is None or watched is None:
        if notifier:
            notifier.close()
        yield opened
        return

    seen: set[tuple[int, str]] = set()
    done = threading.Event()
    lock = threading.Lock()

    def drain() -> None:
        with lock:
            while events := notifier.read(timeout=0):
                seen.update((each.wd, each.name) for each in events if not each.mask & flags.ISDIR)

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
            opened.paths = frozenset(os.path.join(watched[w], name) for w, name in seen if name)
