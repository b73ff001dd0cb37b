"""The worker's end of Dask: a plugin that makes any Dask worker one of rock's."""

import asyncio
import fcntl
import itertools
import pickle
import signal
import socket
import threading
import traceback
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from distributed import Worker, WorkerPlugin, get_worker, secede
from distributed.comm.addressing import get_address_host
from distributed.utils import get_ip

from tasks.build.trees import MissingTree
from tasks.cache import store
from tasks.cluster.executor import Workshop
from tasks.cluster.protocol import (
    CORES,
    GPU,
    LOAD,
    MEMORY,
    Answer,
    Errand,
    Survey,
    Unfit,
    this_rock,
)
from tasks.cluster.relay import Relay
from tasks.cluster.settings import LOOPBACK, ClusterError, connecting
from tasks.fs.digests import digest_value
from tasks.host import gpus, resources
from tasks.process.jobserver import Jobserver
from tasks.steps.events import Emit, Note
from tasks.steps.progress import attended
from tasks.steps.step import Context, Control, StepFailed, Stopped
from topology.errors import RockError

_PATIENCE = "60s"
"""How long a worker waits for a scheduler that is not there yet."""
_WANTED = ("executing", "long-running")
"""Dask cannot stop a task. It gives one another state when its client has let go of it, or died."""


class Plugin(WorkerPlugin):
    name = "rock"

    def __init__(self, folder: Path | None, jobs: int, memory: int, emit: Emit) -> None:
        self.folder, self._lock = _take_folder(folder)
        self._emit = emit
        self._workshop = Workshop(self.folder, store.default_folder(), Jobserver(jobs, memory))
        self._changed = threading.Condition()
        self._running: dict[str, str] = {}
        """The client of each ticket."""
        self._closing = False
        self.resources: dict[str, int] = {
            CORES: jobs,
            MEMORY: memory,
            **Counter(GPU + each.target for each in gpus.of_this_machine()),
            self._workshop.own_toolchain().resource: 1,
            this_rock(): 1,
        }

    def setup(self, worker: Any) -> None:
        """To be called before the worker registers with its scheduler."""
        self._worker = worker
        worker.state.total_resources.update(self.resources)
        worker.state.available_resources.update(self.resources)
        worker.metrics[LOAD] = lambda _: dict(Counter(self._running.copy().values()))

    async def teardown(self, worker: Any) -> None:
        def wait() -> None:
            with self._changed:
                self._changed.wait_for(lambda: not self._running)

        self._closing = True
        await asyncio.to_thread(wait)

    def attend(self, client: str, ticket: str, request: Errand | Survey) -> None:
        def send(said: object) -> None:
            self._worker.log_event(client, {"ticket": ticket, "said": pickle.dumps(said)})

        with self._changed:
            self._running[ticket] = client
        try:
            answer = partial(self._answer, client, ticket, request, Relay(send))
            send(Answer(self._caught(answer)))
        finally:
            with self._changed:
                del self._running[ticket]
                self._changed.notify_all()

    def _answer(self, client: str, ticket: str, request: Errand | Survey, relay: Relay) -> object:
        if isinstance(request, Survey):
            stat_cache = self._workshop.stat_cache()
            return [self._workshop.objection(each, stat_cache) for each in request.demands]
        # Resources limit the steps. Dask's threads stay free for surveys.
        secede()
        context = Context(request.step, relay.emit, Control.new(), request.priority)

        def stop_if_unwanted() -> None:
            task = self._worker.state.tasks.get(ticket)
            if self._closing or not task or task.state not in _WANTED:
                context.control.draining.set()
                context.control.interrupted.set()

        self._emit(Note(f"taking {request.step}"))
        with relay.running(stop_if_unwanted):
            return attended(
                lambda it: self._workshop.perform(client, request, it, relay.following), context
            )

    def _caught(self, answer: Callable[[], object]) -> object:
        try:
            return answer()
        except (Stopped, Unfit, MissingTree, StepFailed) as error:
            return error
        except RockError as error:
            return StepFailed(error.message, error.hint)
        except OSError as error:
            return StepFailed(f"on {self._worker.name}: {error}")
        except Exception:
            return StepFailed(f"rock failed on {self._worker.name}", "", traceback.format_exc())


def attend(client: str, ticket: str, request: Errand | Survey) -> None:
    """What every Dask task of rock's does."""
    plugin = get_worker().plugins[Plugin.name]
    assert isinstance(plugin, Plugin)
    plugin.attend(client, ticket, request)


def _take_folder(chosen: Path | None) -> tuple[Path, TextIO]:
    """By default, the first beside the store that no worker has. It is held while the file is."""
    beside = store.default_folder() / "workers"
    numbered = (beside / f"{socket.gethostname()}-{n}" for n in itertools.count(1))
    for folder in [chosen.resolve()] if chosen else numbered:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("a")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
        else:
            return folder, lock
    raise RockError(f"another worker uses {chosen}", "give each a --directory of its own")


async def join(worker: Any) -> None:
    """For a worker that Dask's own tools have started."""
    memory = worker.memory_manager.memory_limit or resources.memory()
    plugin = Plugin(None, worker.state.nthreads, memory, lambda _: None)
    await worker.plugin_add(plugin=plugin, catch_errors=False)


async def serve(address: str, name: str | None, plugin: Plugin, emit: Emit) -> None:
    """Work until a signal comes. Raises `ClusterError` if the scheduler goes first."""
    name = name or f"{socket.gethostname()}-{digest_value(str(plugin.folder))[:4]}"
    with connecting(address):
        worker: Any = Worker(
            address,
            name=name,
            host=get_ip(get_address_host(address)),
            dashboard_address=f"{LOOPBACK}:0",
            nthreads=plugin.resources[CORES],
            memory_limit=0,
            death_timeout=_PATIENCE,
            local_directory=str(plugin.folder),
            plugins=(plugin,),
        )
        await worker
    told_to = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, told_to.set)
    offers = ", ".join(f"{key}={value}" for key, value in plugin.resources.items())
    emit(Note(f"{name} works for {address} in {plugin.folder}, with {offers}"))
    ends = [asyncio.ensure_future(each) for each in (told_to.wait(), worker.finished())]
    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    await worker.close()
    if not told_to.is_set():
        raise ClusterError(f"the scheduler at {address} has gone, or has dismissed this worker")
