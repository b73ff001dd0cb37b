"""The order in which waiting steps get workers."""

import threading

from support.clusters import eventually
from tasks.cluster.protocol import CORES, LOAD, MEMORY, WorkerRequirements, code_version
from tasks.cluster.scheduler import Scheduler, StepNeeds
from tasks.steps.step import Context, Control

ANY = WorkerRequirements({})


def worker(name, cores=1, memory=8, load=None):
    resources = {CORES: cores, MEMORY: memory, code_version(): 1}
    return {name: {"name": name, "resources": resources, "metrics": {LOAD: load or {}}}}


def pool_of(workers):
    pool = Scheduler("scheduler", "us")
    pool.update(workers)
    return pool


def context(priority=0):
    return Context(None, None, Control(), priority)


def test_the_critical_path_goes_first_and_to_a_worker_that_joins_late():
    pool, placed, queued = pool_of(worker("busy")), [], set()

    def wait(priority):
        # A step that is in the queue keeps asking whether the run is ending.
        step = context(priority)
        step.control.draining.is_set = lambda: queued.add(priority)
        with pool.reserve(StepNeeds(ANY), step) as worker:
            placed.append((priority, worker.name))

    with pool.reserve(StepNeeds(ANY), context()):
        threads = [threading.Thread(target=wait, args=[each]) for each in (1, 3, 2)]
        for thread in threads:
            thread.start()
        eventually(lambda: len(queued) == 3)
        pool.update(worker("busy") | worker("late"))
        for thread in threads:
            thread.join()

    assert placed == [(3, "late"), (2, "late"), (1, "late")]


def test_a_step_prefers_enough_memory_then_its_build_directory_then_the_least_load():
    shared = worker("shared", 8, load={"them": 6})
    pool = pool_of(shared | worker("idle", 4, load={"us": 4}) | worker("large", 1, memory=64))

    def chosen(**needs):
        with pool.reserve(StepNeeds(ANY, **needs), context()) as worker:
            return worker.name

    assert chosen() == "idle"
    assert chosen(last_worker="shared") == "shared"
    assert chosen(last_worker="shared", memory=16) == "large"
    assert chosen(memory=1000) == "idle"


def test_a_worker_of_another_version_is_refused():
    old = {"name": "old", "resources": {CORES: 1, MEMORY: 1, "rock-0": 1}, "metrics": {}}
    no_worker_error = pool_of({"old": old}).no_worker_error(StepNeeds(ANY))
    assert no_worker_error.excerpt == "old: it runs another version of rock"
