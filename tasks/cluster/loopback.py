"""`--cluster local`: a scheduler in this process, and one worker process."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import dask.config
from distributed import LocalCluster

from tasks.cluster.connection import Connection
from tasks.cluster.settings import LOOPBACK, ClusterError
from tasks.steps import logs

_CLOSING_SECONDS = 30


@contextmanager
def on_loopback(folder: Path, store: Path, jobs: int) -> Iterator[Connection]:
    """If this process is killed, the worker loses its scheduler and ends."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with dask.config.set(temporary_directory=str(folder)):
            cluster = LocalCluster(
                n_workers=0,
                processes=True,
                host=LOOPBACK,
                silence_logs=False,
                scheduler_kwargs={"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"},
            )
        stack.enter_context(cluster)
        address, log = cluster.scheduler_address, folder / "worker.log"
        home = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        options = ["--directory", str(folder), "--jobs", str(jobs), "--name", "local"]
        with log.open("wb") as file:
            worker = subprocess.Popen(
                [sys.executable, "-m", "rock", "worker", address, *options],
                cwd=folder,
                env=os.environ
                | {"ROCK_CACHE_DIR": str(store), "PYTHONPATH": os.pathsep.join(home)},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        stack.callback(_end, worker)
        connection = stack.enter_context(closing(Connection(address)))
        while not connection.scheduler.workers:
            if worker.poll() is not None:
                raise ClusterError(f"the worker did not start:\n{logs.first_error(log)}")
            time.sleep(0.05)
            connection.refresh()
        yield connection


def _end(worker: "subprocess.Popen[bytes]") -> None:
    worker.terminate()
    try:
        worker.wait(_CLOSING_SECONDS)
    except subprocess.TimeoutExpired:
        worker.kill()
        worker.wait()
