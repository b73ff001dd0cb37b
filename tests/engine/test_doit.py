"""With `loader = rock`, the `doit` command works on a workspace and agrees with rock."""

import os
import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest

from support.forked import forked_rock
from support.workspace import ROCK, Run


def start_doit(workspace, *arguments):
    workspace.save()
    return subprocess.Popen(
        [sys.executable, "-m", "doit", *arguments],
        cwd=workspace.root,
        env=workspace.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def doit(workspace, *arguments, code=0):
    process = start_doit(workspace, *arguments)
    run = Run(0, *process.communicate())
    assert (process.returncode, run.crashed) == (code, False), run.text
    return run


@pytest.fixture
def stack(workspace):
    workspace.write("doit.cfg", "[GLOBAL]\nloader = rock\n")
    workspace.write("tasks.py", "raise SystemExit('the project\\'s tasks.py was imported')\n")
    workspace.script("words", 'head -c 5 "$ROCK_SOURCE/words.txt" > "$ROCK_INSTALL/word"')
    workspace.script("greet", artifact_deps=["words"], description="Says hello")
    return workspace


def test_run_list_info_and_forget_agree_with_rock(stack):
    assert doit(stack).stdout.split("\n")[:2] == [".  build:words", ".  build:greet"]
    assert set(forked_rock(stack, "build").statuses.values()) == {"up-to-date"}
    assert "status     : up-to-date" in doit(stack, "info", "build:greet").stdout

    stack.append("greet/greet.txt", "more\n")
    listed = [line.split(None, 2) for line in doit(stack, "list", "-s").stdout.splitlines()]
    assert ["R", "build:greet", "Says hello"] in listed
    assert ["U", "build:words"] in listed
    assert "greet/greet.txt changed" in doit(stack, "info", "build:greet", code=1).stdout
    assert forked_rock(stack, "build").status("greet") == "built"

    stack.append("words/words.txt", "the installed tree stays the same\n")
    assert doit(stack).stdout.split("\n")[:2] == [".  build:words", "-- build:greet"]

    doit(stack, "forget", "build:greet")
    assert forked_rock(stack, "build").statuses == {"words": "up-to-date", "greet": "cached"}
    doit(stack, "forget")
    assert set(forked_rock(stack, "build").statuses.values()) == {"cached"}


def test_a_failure_is_shown_and_keeps_the_records_of_dependents(stack):
    forked_rock(stack, "build")
    good = stack.artifact("words")["build"]["commands"]
    stack.artifact("words")["build"]["commands"] = ["echo 'a.c:1: error: no'; exit 1"]
    assert "a.c:1: error: no" in doit(stack, "--continue", code=2).stdout
    stack.artifact("words")["build"]["commands"] = good
    assert forked_rock(stack, "build").status("greet") == "up-to-date"


def test_a_projects_tasks_run_after_rocks_and_may_call_rock(stack):
    command = shlex.join([*ROCK, "prefix", "greet"]) + " > prefix.txt"
    dodo = f"""
        def task_ship():
            return dict(actions=[{command!r}], task_dep=["build:greet"], uptodate=[True],
                        file_dep=["notes.txt"])
        def task_lint():
            return dict(actions=["true"])
    """
    stack.write("dodo.py", dodo)
    stack.write("notes.txt", "")
    assert doit(stack, "lint").stdout == ".  lint\n"
    assert doit(stack, "ship").stdout.endswith(".  build:greet\n.  ship\n")
    assert os.path.exists((stack.root / "prefix.txt").read_text().strip() + "/word")
    assert doit(stack, "ship").stdout.endswith("-- build:greet\n-- ship\n")


def test_a_bad_topology_is_an_error_with_its_line(stack):
    stack.artifact("greet", artifact_deps=["wordz"])
    assert "BUILD_TOPOLOGY.toml:" in doit(stack, "list", code=3).stderr


def test_ctrl_c_stops_every_child(stack):
    pid = stack.root / "pid"
    stack.script("slow", f'sleep 300 & echo $! > "{pid}.new"; mv "{pid}.new" "{pid}"; wait')
    process = start_doit(stack, "build:slow")
    while not pid.exists():
        assert process.poll() is None
        time.sleep(0.02)
    child = psutil.Process(int(pid.read_text()))
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE


def test_another_projects_doit_is_left_alone(workspace):
    """doit loads every installed backend, so rock's must not import its `tasks` package."""
    workspace.write("tasks.py", "ACTION = 'true'\n")
    workspace.write("dodo.py", "import tasks\ndef task_a(): return dict(actions=[tasks.ACTION])\n")
    assert doit(workspace).stdout == ".  a\n"
