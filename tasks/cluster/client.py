"""A run's cluster. It sees a step through, whatever becomes of the worker that has it."""

import logging
import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tasks.build.request import BuildRequest
from tasks.build.trees import MissingTree
from tasks.cache.store import Store
from tasks.cluster import settings
from tasks.cluster.protocol import (
    CORES,
    GPU,
    Demand,
    Errand,
    Examine,
    Logged,
    Survey,
    Unfit,
)
from tasks.cluster.scheduler import EVERYTHING, Claim, Member, Pool
from tasks.cluster.upload import Courier
from tasks.host import resources
from tasks.steps.events import Note, Progress, Started
from tasks.steps.step import Context, Replan, StepFailed, Stopped
from tasks.workspace.paths import WorkspacePaths
from topology.errors import RockError

if TYPE_CHECKING:
    from tasks.cluster.connection import Connection

_MOST_LOSSES = 3


class Cluster:
    """Nothing is contacted or started until it is needed."""

    def __init__(
        self,
        address: str,
        cache: str | None,
        store: Store,
        layout: WorkspacePaths,
        jobs: int | None,
    ) -> None:
        """`jobs` are those of a local cluster, which can do without a `cache`."""
        self._is_local = address.strip().lower() == settings.LOCAL
        self._address = "" if self._is_local else settings.scheduler_address(address)
        if not (cache or self._is_local):
            raise RockError(
                "--cluster needs a remote cache, through which sources and outputs travel",
                "set ROCK_REMOTE_CACHE or --remote-cache, and leave out --offline",
            )
        is_folder = cache and "://" not in cache
        self._cache = str(Path(cache).expanduser().absolute()) if cache and is_folder else cache
        self._store = store
        self._layout = layout
        self._jobs = jobs or resources.default_jobs()
        self._stack = ExitStack()
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._resent: set[str] = set()
        self.courier = Courier(store, layout.root / "sent")

    def close(self) -> None:
        self._stack.close()

    @property
    def connection(self) -> "Connection":
        with self._lock:
            self._connection = self._connection or self._connect()
            return self._connection

    def _connect(self) -> "Connection":
        if (remote := self._store.remote) and not remote.is_up():
            raise settings.ClusterError(f"--cluster cannot do without the cache {remote.url}")
        settings.load_dask()
        from tasks.cluster.connection import Connection
        from tasks.cluster.loopback import on_loopback

        # What goes wrong is told as the failure of a step, and not again as a traceback.
        logging.disable()
        warnings.filterwarnings("ignore", module="distributed")
        if self._is_local:
            local = on_loopback(self._layout.worker, self._store.root.parent, self._jobs)
            return self._stack.enter_context(local)
        return self._stack.enter_context(closing(Connection(self._address)))

    @property
    def pool(self) -> Pool:
        return self.connection.pool

    def jobs(self) -> int:
        return sum(int(each.resources[CORES]) for each in self.pool.members)

    def cards(self) -> list[str]:
        """Of each kind of GPU, as many as one worker has."""
        most: Counter[str] = Counter()
        for member in self.pool.members:
            most |= Counter({k: int(v) for k, v in member.resources.items() if k.startswith(GPU)})
        return [each.removeprefix(GPU) for each in most.elements()]

    def survey(self, demands: Iterable[Demand]) -> None:
        """Ask each worker about the toolchains that it does not advertise."""
        from tasks.cluster.connection import Lost

        distinct, over = {each.resource: each for each in demands}, threading.Event()

        def ask(member: Member) -> None:
            if asked := tuple(d for name, d in distinct.items() if name not in member.resources):
                with suppress(Lost, Stopped):
                    said = self.connection.ask(member, Survey(asked), {}, _ignore, over.is_set)
                    for demand, objection in zip(asked, said, strict=True):
                        self.pool.rule_out(member, demand.resource, objection)

        with ThreadPoolExecutor(32) as threads:
            try:
                list(threads.map(ask, self.pool.members))
            finally:
                over.set()

    def deliver(self, digest: str, context: Context, recover: Callable[[], None]) -> None:
        """Wait until workers can get a tree. `recover` is to put it into the store."""
        store, meanwhile = self._store, partial(context.progress, "uploading")
        if not store.deliver(digest, meanwhile):
            self._refuse_broken_cache()
            recover()
            if not store.deliver(digest, meanwhile):
                self._refuse_broken_cache()
                raise StepFailed(f"the tree {digest[:12]} that it needs cannot be stored")

    def _refuse_broken_cache(self) -> None:
        if (remote := self._store.remote) and (cause := remote.failure or remote.push_failure):
            raise StepFailed(
                f"its inputs cannot be pushed to {remote.url} ({cause})",
                "--cluster needs a cache that this machine and the workers can write to",
            )

    def perform(
        self, task: BuildRequest | Examine, claim: Claim, reason: str, log: Path, context: Context
    ) -> Any:
        """A worker's answer. Its log is written to `log` as it comes."""
        from tasks.cluster.connection import Lost

        lost: list[str] = []
        while len(lost) < _MOST_LOSSES:
            with self.pool.place(claim, context) as member:
                context.details["worker"] = member.name
                resent, damaged = set(self._resent), frozenset(self._store.arrived_damaged.copy())
                errand = Errand(
                    context.step, reason, context.priority, claim.demand, task, self._cache, damaged
                )
                try:
                    return self._ask(member, errand, claim, log, context)
                except Lost:
                    lost.append(member.name)
                    self.pool.rule_out(member, EVERYTHING, "it is lost")
                    text = f"lost the worker {member.name}, which had {context.step}"
                    context.emit(Note(f"{text}; trying elsewhere", warning=True))
                except Unfit as unfit:
                    self.pool.rule_out(member, claim.demand.resource, str(unfit))
                except MissingTree as lacking:
                    digest, why = lacking.args
                    if digest not in resent:
                        self._resent.add(digest)
                        self._store.distrust(digest)
                        text = f"{member.name} cannot get what {context.step} needs ({why})"
                        raise Replan(f"{text}; sending it again") from None
                    self.pool.rule_out(member, EVERYTHING, f"it cannot get what is sent ({why})")
                del context.details["worker"]
        raise StepFailed(
            f"each worker that had it was lost: {', '.join(lost)}",
            "if it uses up their memory, set build.memory_per_job",
        )

    def _ask(
        self, member: Member, errand: Errand, claim: Claim, log: Path, context: Context
    ) -> Any:
        def hear(said: Logged | Started | Progress | Note) -> None:
            if isinstance(said, Logged):
                log.parent.mkdir(parents=True, exist_ok=True)
                with log.open("wb" if said.anew else "ab") as file:
                    file.write(os.fsencode(f"[rock] on the worker {member.name}\n") * said.anew)
                    file.write(said.content)
            elif isinstance(said, Started):
                context.begin(said.reason)
            else:
                context.emit(said)

        def unwanted() -> bool:
            control = context.control
            return (control.interrupted if context.began else control.draining).is_set()

        try:
            return self.connection.ask(member, errand, member.share(claim), hear, unwanted)
        except StepFailed as error:
            error.log = error.log and str(log)
            raise


def _ignore(_said: object) -> None:
    pass
