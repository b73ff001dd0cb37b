"""Which files of a unit's source copy its commands open, as the kernel reports it.

Build tools know the files that compilers read. They do not know those that a configure step reads
by hand, or that a rule forgot to declare.
"""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from inotify_simple import INotify, flags


class Reads:
    def __init__(self) -> None:
        self.places: set[str] | None = None
        """Once the block has ended: what was opened, or None if that could not be told."""


@contextmanager
def recording(root: Path, folders: Iterable[str]) -> Iterator[Reads]:
    reads = Reads()
    notifier = None
    try:
        notifier = INotify()
        watched = {notifier.add_watch(f"{root}/{each}", flags.OPEN): each for each in folders}
    except OSError:  # The user's limit on watches is reached.
        watched = None
    if notifier is None or watched is None:
        if notifier:
            notifier.close()
        yield reads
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
        yield reads
    finally:
        drain()
        done.set()
        # An event of no watch says that the queue overflowed.
        if all(watch in watched for watch, _ in seen):
            reads.places = {os.path.join(watched[watch], name) for watch, name in seen if name}
