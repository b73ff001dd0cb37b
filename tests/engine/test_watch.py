"""`rock watch` builds what each save reaches, and never gives a stale answer."""

import mmap
import os
import time

import psutil
import pytest

from support.forked import forked_rock
from support.watching import Watching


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
    workspace.script(
        "high", 'cp "$ROCK_PREFIX/low.txt" "$ROCK_INSTALL/high.txt"', artifact_deps=["low"]
    )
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


def test_another_command_sees_a_write_that_the_watcher_cannot(workspace, watch):
    workspace.script("a")
    watch().until("1 built")
    assert forked_rock(workspace, "build").status("a") == "up-to-date"

    with (workspace.root / "a/a.txt").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:1] = b"b"
        mapped.flush()
        assert forked_rock(workspace, "build").code == 0

        assert installed(workspace, "a") == "b\n"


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
