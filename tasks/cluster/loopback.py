"""`--cluster local`: a scheduler in this process, and one worker process.

Every user of the machine can connect to their ports, so both demand a key made for this run.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

import dask.config
from distributed import LocalCluster, Security

from tasks.cluster.connection import Connection
from tasks.cluster.settings import LOOPBACK, ClusterError
from tasks.steps import logs
from topology.errors import RockError

_CLOSING_SECONDS = 30


@contextmanager
def on_loopback(folder: Path, store: Path, jobs: int) -> Iterator[Connection]:
    """If this process is killed, the worker loses its scheduler and ends."""
    if not find_spec("cryptography"):
        raise RockError("--cluster local needs cryptography", 'pip install "rock-build[cluster]"')
    folder.mkdir(parents=True, exist_ok=True)
    security = Security.temporary()
    with ExitStack() as stack:
        no_pages = {"distributed.scheduler.http.routes": list[str]()}
        with dask.config.set(no_pages, temporary_directory=str(folder)):
            cluster = LocalCluster(
                n_workers=0,
                processes=True,
                host=LOOPBACK,
                protocol="tls://",
                security=security,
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
                | _settings_for_worker(security)
                | {"ROCK_CACHE_DIR": str(store), "PYTHONPATH": os.pathsep.join(home)},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        stack.callback(_end, worker)
        connection = stack.enter_context(closing(Connection(address, security)))
        while not connection.scheduler.workers:
            if worker.poll() is not None:
                raise ClusterError(f"the worker did not start:\n{logs.first_error(log)}")
            time.sleep(0.05)
            connection.refresh()
        yield connection


def _settings_for_worker(security: Security) -> dict[str, str]:
    """As variables, which other users cannot read, and which override Dask's files."""
    keys = security.get_tls_config_for_role("worker")
    return {
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": keys["ca_file"],
        "DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT": keys["cert"],
        "DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY": keys["key"],
        "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
    }


def _end(worker: "subprocess.Popen[bytes]") -> None:
    worker.terminate()
    try:
        worker.wait(_CLOSING_SECONDS)
    except subprocess.TimeoutExpired:
        worker.kill()
        worker.wait()
