"""Jobs, signals, failures and what they leave behind."""

import os
import pty
import re
import signal
import subprocess
import time

import psutil
import pytest


def wait_for(file):
    deadline = time.monotonic() + 120
    while not (file.exists() and file.read_text().endswith("\n")):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return file.read_text()


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def hanging(workspace, name, **table):
    """An artifact whose build hangs until the file `go` exists, having written its child's id."""
    root = workspace.root
    hang = f'test -e "{root}/go" || {{ env -i sleep 300 & echo $! > "{root}/pid"; wait; }}'
    workspace.script(name, hang, 'touch "$ROCK_INSTALL/done"', **table)


def test_after_a_kill_finished_steps_are_kept_and_no_command_lives_on(workspace):
    workspace.script("first")
    hanging(workspace, "second", artifact_deps=["first"])
    process = workspace.start("build")
    orphan = wait_for(workspace.root / "pid")
    process.kill()
    process.communicate()
    while alive(orphan):  # Its observer ends it. The test's timeout is the limit.
        time.sleep(0.02)

    workspace.write("go", "")
    assert workspace.rock("build").statuses == {"first": "up-to-date", "second": "built"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_every_child(workspace, number):
    hanging(workspace, "slow")
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    process = workspace.start("build", "--json", preexec_fn=default)
    child = wait_for(workspace.root / "pid")
    process.send_signal(number)
    stdout, _ = process.communicate()
    assert process.returncode == 130
    assert "the run was interrupted" in stdout
    assert not alive(child)


def test_a_timeout_ends_the_build(workspace):
    hanging(workspace, "slow", build={"timeout": "1s"})
    assert "timeout of 1s" in workspace.rock("build", code=1).step("slow")["reason"]
    assert not alive(wait_for(workspace.root / "pid"))


def test_two_runs_in_one_workspace_take_turns(workspace):
    root = workspace.root
    os.mkfifo(root / "go")  # A file that appears would be an input that has changed.
    workspace.script("a", f'echo ran >> "{root}/runs"; cat "{root}/go"')
    first = workspace.start("build")
    wait_for(root / "runs")
    second = workspace.start("build")
    assert "waiting for another rock" in second.stdout.readline()
    workspace.write("go", "")
    assert "nothing to do" in second.communicate()[0]
    first.communicate()
    assert (first.returncode, second.returncode, wait_for(root / "runs")) == (0, 0, "ran\n")


def test_neither_standard_input_nor_a_daemon_hangs_a_build(workspace):
    workspace.script("reader", "cat")
    workspace.script("daemon", f'setsid sleep 300 & echo $! > "{workspace.root}/pid"')
    never_closed, keep_open = os.pipe()
    assert set(workspace.rock("build", stdin=never_closed).statuses.values()) == {"built"}
    os.close(keep_open)
    assert not alive(wait_for(workspace.root / "pid"))


def test_a_failure_keeps_every_byte_and_shows_the_first_error(workspace):
    say = r"seq 100; printf 'a.c:1: error: \000 \377 [/red]\n'; seq 100; echo b.c: error: x; exit 3"
    workspace.script("bad", say)
    run = workspace.rock("build", code=1)
    step = run.step("bad")
    assert step["error"].startswith("a.c:1: error: \ufffd \ufffd [/red]")
    assert "exit status 3" in step["reason"]
    with open(step["log"], "rb") as log:
        assert b"error: \0 \xff [/red]\n" in log.read()
    assert all(part in run.stderr for part in ("[/red]", step["log"], "rock shell bad --build"))

    inside = workspace.start("shell", "bad", "--build", stdin=subprocess.PIPE)
    assert inside.communicate('cat "$ROCK_SOURCE/bad.txt"')[0] == "bad\n"


def test_a_compiler_error_names_the_users_own_file(workspace):
    workspace.program("app", value="undeclared")
    error = workspace.rock("build", code=1).step("app")["error"]
    assert error.startswith(f"{workspace.root}/app/app.c:2:")


def test_keep_going_builds_all_that_does_not_need_the_failure(workspace):
    workspace.script("bad", "false")
    workspace.script("user", artifact_deps=["bad"])
    workspace.script("zero")
    workspace.script("later", artifact_deps=["zero"])
    run = workspace.rock("build", "-k", "-j1", code=1)
    assert run.statuses == {"bad": "failed", "user": "skipped", "zero": "built", "later": "built"}
    assert run.step("user")["reason"] == "it needs bad, whose build failed"


def counting(workspace, name, tool, **build):
    """Six jobs, which log when they start and end."""
    log = workspace.root / "jobs"
    job = f'echo + >> "{log}"; sleep 0.4; echo - >> "{log}"'
    goals = [f"job{number}" for number in range(6)]
    workspace.write(f"{name}/Makefile", f"all: {' '.join(goals)}\njob%:\n\t{job}\n")
    edges = "".join(f"build {goal}: job\n" for goal in goals)
    workspace.write(f"{name}/build.ninja", f"rule job\n  command = {job}\n{edges}")
    workspace.script(name, f'{tool} -C "$ROCK_SOURCE"', build=build)


def most_at_once(workspace):
    marks = (workspace.root / "jobs").read_text().split()
    return max(marks[:end].count("+") - marks[:end].count("-") for end in range(len(marks)))


@pytest.mark.parametrize("tools", [["make"], ["ninja"], ["make", "ninja", "ninja", "make"]])
def test_one_budget_bounds_all_builds_and_a_lone_one_gets_it_all(workspace, tools):
    for number, tool in enumerate(tools):
        counting(workspace, f"part{number}", tool)
    workspace.rock("build", "-j3")
    assert most_at_once(workspace) == 3


def test_hungry_jobs_run_only_as_many_as_fit_in_memory(workspace):
    from tasks.host.resources import memory

    for name in ("one", "two"):
        counting(workspace, name, "make", memory_per_job=f"{memory() // 2500}K")
    workspace.rock("build", "-j6")
    assert most_at_once(workspace) == 2


def test_a_compiler_killed_for_memory_is_tried_again_with_fewer_jobs(workspace):
    once = f'mkdir "{workspace.root}/killed" && kill -9 $$ || true'
    workspace.script("big", once)
    run = workspace.rock("build", "-j4")
    assert "for want of memory; trying again with -j 2" in run.stderr


def test_the_tokens_of_a_killed_make_come_back(workspace):
    workspace.write("thief/Makefile", "all: a b c\na b:\n\tsleep 9\nc:\n\tkill -9 $$PPID\n")
    workspace.script("thief", 'make -C "$ROCK_SOURCE" || true')
    counting(workspace, "after", "make")
    workspace.artifact("after", artifact_deps=["thief"])
    workspace.rock("build", "-j3")
    assert most_at_once(workspace) == 3


def test_the_longest_chain_starts_first(workspace):
    for name in ("a", "b", "y", "z"):
        workspace.script(name, f'ls "$ROCK_SOURCE"; echo {name} >> "{workspace.root}/order"')
    workspace.script("long", "sleep 1", artifact_deps=["y"])
    workspace.rock("build", "-j1")
    for name in ("a", "b", "y", "z"):
        workspace.write(f"{name}/new", "")
    (workspace.root / "order").unlink()
    workspace.rock("build", "-j1")
    assert (workspace.root / "order").read_text().split()[0] == "y"


def on_a_terminal(workspace, *arguments, **env):
    leader, follower = pty.openpty()
    process = workspace.start(
        *arguments, stdout=follower, stderr=follower, env={"TERM": "xterm"} | env
    )
    os.close(follower)
    shown = b""
    with pytest.raises(OSError, match="Input/output"):
        while True:
            shown += os.read(leader, 4096)
    process.wait()
    return shown.decode()


def test_a_terminal_gets_a_live_view_and_a_pipe_plain_lines(workspace):
    workspace.script("a", "echo '[1/4] compiling [/red]'; sleep 1; false")
    coloured = re.compile(r"\x1b\[[0-9;]*3[1-6]m")
    shown = on_a_terminal(workspace, "build")
    assert "25% compiling [/red]" in shown
    assert coloured.search(shown)
    assert not coloured.search(on_a_terminal(workspace, "build", NO_COLOR="1"))
    assert "\x1b" not in workspace.plain("build", code=1).text


def test_clean_keeps_the_prefix_of_a_running_program(workspace):
    workspace.script("low")
    workspace.script("app", artifact_deps=["low"])
    script = 'echo ready; read go; cat "$ROCK_PREFIX/low.txt"'
    program = workspace.start("run", "app", "--", "sh", "-c", script, stdin=subprocess.PIPE)
    assert program.stdout.readline() == "ready\n"
    cleaned = workspace.rock("clean").json
    assert (len(cleaned["removed"]), len(cleaned["in_use"])) == (1, 1)
    assert program.communicate("\n")[0] == "low\n"
    assert workspace.rock("clean").json["removed"] == cleaned["in_use"]
