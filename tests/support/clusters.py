"""A real Dask scheduler and real workers on loopback, each worker with a store of its own."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil

from support import REPOSITORY
from support.servers import free_ports
from support.workspace import ROCK


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (answer := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return answer


def text_of(file):
    return file.read_text() if file.exists() else ""


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Cluster:
    def __init__(self, folder, scheme, env):
        self.folder = folder
        self.address = f"{scheme}://127.0.0.1:{free_ports(1)[0]}"
        self.processes = {}
        self._env = {"PATH": os.environ["PATH"], "HOME": str(folder / "home"), **env}
        self._env["DASK_TEMPORARY_DIRECTORY"] = str(folder)

    def start(self, name, command, env):
        home = self.folder / name
        home.mkdir(parents=True, exist_ok=True)
        with (home / "log").open("wb") as log:
            self.processes[name] = subprocess.Popen(
                command, cwd=home, env=self._env | env, stdout=log, stderr=log
            )

    def start_scheduler(self):
        """It cannot import rock."""
        quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        dask = [sys.executable, "-m", "distributed.cli.dask_scheduler"]
        self.start("scheduler", [*dask, "--host", self.address, *quiet], {})

    def start_worker(self, name, command=None, **env):
        own = {
            "PYTHONPATH": str(REPOSITORY),
            "ROCK_CACHE_DIR": str(self.folder / name / "store"),
            "ROCK_GPUS": "none",
        }
        command = command or [*ROCK, "worker", "-j", "2"]
        self.start(name, [*command, self.address, "--name", name], own | env)

    def log(self, name):
        return text_of(self.folder / name / "log")

    def await_workers(self):
        def is_ready(name):
            assert self.processes[name].poll() is None, self.log(name)
            return name == "scheduler" or "Registered to" in self.log(name)

        eventually(lambda: all(map(is_ready, self.processes)))

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()


@contextmanager
def cluster_of(folder, scheme="tcp", env=None, **workers):
    """`workers` gives the variables of each."""
    cluster = Cluster(folder, scheme, env or {})
    try:
        cluster.start_scheduler()
        for name, variables in workers.items():
            cluster.start_worker(name, **variables)
        cluster.await_workers()
        yield cluster
    finally:
        # Workers first: `dask worker` can hang if its scheduler closes while it handles a signal.
        workers = [each for name, each in cluster.processes.items() if name != "scheduler"]
        for processes in (workers, cluster.processes.values()):
            for process in processes:
                process.terminate()
            for process in processes:
                process.wait()
