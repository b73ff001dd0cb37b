"""`rock watch` builds what each save reaches, and never gives a stale answer."""

import os
import signal
import time

import psutil
import pytest

from support.forked import forked_rock
from support.watching import Watching
from tasks.statcache import checker


@pytest.fixture
def watch(workspace):
    started = []

    def start(*arguments):
        started.append(Watching(workspace, *arguments))
        return started[-1]

    yield start
    for each in started:
        each.stop()


def installed(workspace, name):
    return (workspace.root / f".rock/v1/units/{name}/default+generic/tree/{name}.txt").read_text()


def test_a_save_builds_what_it_reaches_and_errors_do_not_end_the_watch(workspace, watch):
    workspace.script("low")
    workspace.script("high", artifact_deps=["low"])
    workspace.script("apart")
    watching = watch()
    watching.until("3 built")

    workspace.write("low/low.txt", "edited\n")
    assert "changed: low/low.txt" in watching.until("2 built, 1 up-to-date")
    assert installed(workspace, "low") == "edited\n"

    topology = workspace.root / "BUILD_TOPOLOGY.toml"
    good = topology.read_text()
    topology.write_text("[artifacts\n")
    watching.until("BUILD_TOPOLOGY.toml:1")
    topology.unlink()
    watching.until("error")
    topology.write_text(good + 'new = { source.path = "a/b", build.commands = ["true"] }\n')
    watching.until('"a/b", does not exist')
    workspace.write("a/b/file", "")
    watching.until("1 built, 3 up-to-date")

    assert "another rock watch" in workspace.plain("watch", code=2).stderr
    assert watching.stop() == 130


def test_it_tests_and_its_own_report_starts_no_run(workspace, watch):
    suite = {"runner": "command", "command": 'grep -q a "$ROCK_PREFIX/a.txt"'}
    workspace.script("a", source={"path": "."}, tests={"unit": suite})
    workspace.write("a.txt", "a\n")
    workspace.write(".gitignore", "*.xml\n")
    workspace.commit()
    watching = watch("test", "--junit", "report.xml")
    watching.until("built")
    # The report appears in a source folder once. Replacing it is no change.
    watching.until("changed: .")
    time.sleep(3)
    workspace.write("a.txt", "b\n")
    assert watching.until("changed: a.txt").count("changed: ") == 1
    watching.until("failed")


def test_a_stale_build_is_cancelled_but_not_for_a_swap_file(workspace, watch):
    pid = workspace.root / "pid"
    hang = f'grep -q go "$ROCK_SOURCE/a.txt" || {{ echo $$ > "{pid}"; exec sleep 300; }}'
    workspace.script("a", hang)
    watching = watch()
    while not (pid.exists() and pid.read_text()):
        assert watching.process.poll() is None
        time.sleep(0.02)
    compiler = psutil.Process(int(pid.read_text()))

    workspace.write("a/.a.txt.swp", "")
    time.sleep(0.5)
    assert compiler.is_running()
    workspace.write("a/a.txt", "go\n")
    assert "interrupted while it ran" in watching.until("1 built")
    assert not compiler.is_running()


def test_other_commands_ask_it_and_do_without_it(workspace, watch, monkeypatch):
    workspace.script("a")
    workspace.script("b")
    watching = watch("--only", "b")
    watching.until("1 built")

    def never_stat():
        checker.which_unchanged = checker.is_unchanged = None
        checker.TIMEOUT_SECONDS = 60

    assert forked_rock(workspace, "build", before=never_stat).status("a") == "built"
    for edition in "xyz":
        assert forked_rock(workspace, "build", before=never_stat).status("a") == "up-to-date"
        workspace.write("a/a.txt", edition)
        assert forked_rock(workspace, "build", before=never_stat).status("a") == "built"

    for number in (signal.SIGSTOP, signal.SIGKILL):
        watching.process.send_signal(number)
        workspace.write("a/a.txt", number.name)
        assert forked_rock(workspace, "build").status("a") == "built"
        assert installed(workspace, "a") == number.name


def test_builds_leave_no_descriptor_in_the_watcher(workspace, watch):
    workspace.script("a")
    watching = watch()
    counts = []
    for edition in range(5):
        watching.until("1 built")
        while psutil.Process(watching.process.pid).children():
            time.sleep(0.02)
        counts.append(len(os.listdir(f"/proc/{watching.process.pid}/fd")))
        workspace.write("a/a.txt", str(edition))
    assert min(counts[2:]) <= min(counts[:2])


@pytest.mark.parametrize("words", [["clean"], ["build", "--bogus"], ["--affected"]])
def test_bad_usage_is_refused_at_once(workspace, words):
    workspace.script("a")
    assert forked_rock(workspace, "watch", *words).code == 2
