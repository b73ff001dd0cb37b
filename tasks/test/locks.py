"""Locks on GPUs and on what cases share. They hold between threads and between runs alike."""

import fcntl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tasks.host.gpus import Gpu
from tasks.steps.step import Context, Stopped
from tasks.workspace.paths import file_name

_POLL_SECONDS = 0.05


def _take(stack: ExitStack, folder: Path, name: str, exclusive: bool = True) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    file = stack.enter_context((folder / file_name(name)).open("a"))
    try:
        fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _pause(context: Context, what: str) -> None:
    context.progress(f"waiting for {what}")
    if context.control.draining.wait(_POLL_SECONDS):
        raise Stopped


@contextmanager
def holding(folder: Path, locks: Mapping[str, bool], context: Context) -> Iterator[None]:
    """`locks` says which are exclusive. Nobody waits with some of them, so none can deadlock."""
    while True:
        with ExitStack() as stack:
            if all(_take(stack, folder, *each) for each in sorted(locks.items())):
                yield
                return
        _pause(context, "a lock that another shard holds")


@contextmanager
def holding_gpus(
    folder: Path, among: Iterable[Gpu], count: int, context: Context
) -> Iterator[tuple[Gpu, ...]]:
    cards = list(among)
    while True:
        with ExitStack() as stack:
            held: list[Gpu] = []
            for card in cards:
                if len(held) < count and _take(stack, folder, f"{card.target}-{card.number}"):
                    held.append(card)
            if len(held) == count:
                yield tuple(held)
                return
        _pause(context, "a GPU")
