"""`-j` bounds every inner build, and the critical path gets the next job."""

import os
import shutil
import sys
import threading

import pytest

from support import unavailable
from support.forked import forked_rock
from tasks.engine.doit_loader import doit_config, run_steps
from tasks.engine.runner import StepRunner
from tasks.process import jobserver
from tasks.process.jobserver import Jobserver
from tasks.steps.events import Outcome, StepId
from tasks.steps.step import Step
from topology.graph.units import Unit

BUILT = Outcome(status="built", reason="")
PYTHON = os.path.realpath(sys.executable)
LAUNCHERS = {
    "python": f"{PYTHON} -c 'import subprocess; subprocess.run([\"ninja\"], check=True)'",
    "plain make rule": "make plain",
    "make behind ninja": "ninja -f outer.ninja",
    "sandbox": "make plain",
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_limit_holds_where_descriptors_are_closed(workspace, launcher):
    if launcher == "sandbox" and not shutil.which("bwrap"):
        unavailable("bubblewrap is not installed")
    # A job fails if it finds another at work.
    job = "mkdir busy && sleep 0.1 && rmdir busy"
    edges = "".join(f"build job{n}: job\n" for n in range(3))
    workspace.write("a/build.ninja", f"rule job\n  command = {job}\n{edges}")
    workspace.write("a/outer.ninja", "rule make\n  command = make plain\nbuild all: make\n")
    workspace.write("a/Makefile", "plain:\n\tninja\n")
    workspace.script("a", f'cd "$ROCK_SOURCE" && {LAUNCHERS[launcher]}')
    run = forked_rock(workspace, "build", "-j1", *["--sandbox"] * (launcher == "sandbox"))
    assert run.code == 0, run.text
    assert "warning" not in workspace.plain("log", "a").stdout


def build(name, action, *needs):
    return Step(StepId(Unit(name), "build"), tuple(each.id for each in needs), action)


def run(steps, jobs, estimates=None):
    runner = StepRunner(steps, jobs, estimates or {}, lambda event: None)
    run_steps(runner, jobs.count, jobs.count)
    assert {each.status for each in runner.outcomes.values()} == {"built"}


def test_the_critical_path_goes_first_even_if_it_asks_last(monkeypatch):
    """`head` and `tail` ask for a job only once every short step has been refused one."""
    monkeypatch.setattr(jobserver, "RESERVATION_SECONDS", 600)
    order, queued = [], threading.Semaphore(0)

    jobs = Jobserver(1, 1 << 40)
    take = jobs.pool.take
    monkeypatch.setattr(jobs.pool, "take", lambda count: queued.release() or take(count))

    def short(context):
        with jobs.slot(context):
            order.append(context.step.unit.name)
        return BUILT

    def late(context):
        while queued.acquire(blocking=False):
            pass
        # The first in the queue polls, so a second attempt shows that it was refused.
        assert all(queued.acquire(timeout=60) for _ in range(2))
        return short(context)

    head = build("head", late)
    tail = build("tail", late, head)
    run([*(build(f"s{n}", short) for n in range(20)), head, tail], jobs, {tail.id: 60.0})
    assert order[:2] == ["head", "tail"]


def test_a_step_that_never_asks_for_its_reserved_job_blocks_nobody(monkeypatch):
    monkeypatch.setattr(jobserver, "RESERVATION_SECONDS", 0.05)
    jobs, other_ran = Jobserver(1, 1 << 40), threading.Event()

    def other(context):
        with jobs.slot(context):
            other_ran.set()
        return BUILT

    first = build("first", lambda _: other_ran.wait(60) and BUILT)
    run([first, build("other", other)], jobs, {first.id: 60.0})


def test_a_run_leaves_no_descriptor_and_no_fifo():
    jobs, fifos = Jobserver(2, 1 << 40), []

    def action(context):
        with jobs.slot(context, limit=1 + len(fifos) % 2) as slot:
            fifos.append(slot.pool.path)
        return BUILT

    before = os.listdir("/proc/self/fd")
    run([build(f"s{n}", action) for n in range(10)], jobs)
    assert len(os.listdir("/proc/self/fd")) == len(before)
    assert list(filter(os.path.exists, fifos)) == []


def test_doit_gets_no_more_threads_than_steps_can_run_at_once():
    chain = [build("c0", None)]
    for n in range(1, 500):
        chain.append(build(f"c{n}", None, chain[-1]))
    fan = [build(f"f{n}", None, chain[-1]) for n in range(7)]
    assert doit_config(chain, 192)["num_process"] == 1
    assert doit_config(chain + fan, 192)["num_process"] == 7
