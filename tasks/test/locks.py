"""Locks on GPUs and on resources that cases share. They work across threads and processes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path

from tasks.fs.locks import locked
from tasks.host.gpus import Gpu
from tasks.steps.step import Context, Stopped
from tasks.workspace.paths import file_name

_POLL_SECONDS = 0.05


def _try_lock(stack: ExitStack, folder: Path, name: str, exclusive: bool = True) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        stack.enter_context(locked(folder / file_name(name), shared=not exclusive, wait=False))
    except BlockingIOError:
        return False
    return True


def _wait(context: Context, what: str) -> None:
    context.progress(f"waiting for {what}")
    if context.control.draining.wait(_POLL_SECONDS):
        raise Stopped


@contextmanager
def lock_resources(folder: Path, exclusive: Mapping[str, bool], context: Context) -> Iterator[None]:
    """Take all the locks or none, so that two shards cannot deadlock."""
    while True:
        with ExitStack() as stack:
            if all(_try_lock(stack, folder, *each) for each in sorted(exclusive.items())):
                yield
                return
        _wait(context, "a lock that another shard holds")


@contextmanager
def lock_gpus(
    folder: Path, cards: Sequence[Gpu], count: int, context: Context
) -> Iterator[tuple[Gpu, ...]]:
    while True:
        with ExitStack() as stack:
            free = (c for c in cards if _try_lock(stack, folder, f"{c.target}-{c.number}"))
            if len(held := tuple(islice(free, count))) == count:
                yield held
                return
        _wait(context, "a GPU")
