"""What a build used of the host is in its record, and what it did not use rebuilds nothing."""

import json
import shutil
import subprocess

import pytest

from support import unavailable
from support.caching import checkout_of
from support.forked import forked_rock
from support.workspace import ROCK

QUICK = {"options": {"CMAKE_C_COMPILER_FORCED": True}}


def build(workspace, *arguments, code=0, **options):
    run = forked_rock(workspace, "build", *arguments, **options)
    assert run.code == code, run.text
    return run


def installed(workspace, name="app"):
    return (workspace.root / f".rock/v1/units/{name}/default+generic/tree/out").read_text()


def host_facts(workspace):
    build(workspace, "--manifest", "m.json")
    return json.loads((workspace.root / "m.json").read_text())["outputs"][0]["footprint"]["host"]


USES = {
    "data": ("cat a", "echo 2 > a", "a changed"),
    "size": ("stat -c %s a", "echo 22 > a", "a changed"),
    "mode": ("if test -x a; then echo x; fi", "chmod +x a", "a changed"),
    "missing file": ("cat new || :", "echo 1 > new", "new was added"),
    "missing folder": ("cat no/../a || :", "mkdir no", "no was added"),
    "removed file": ("cat a || :", "rm a", "a was removed"),
    "link on the way": ("cat current/v", "ln -sfn two current", "current changed"),
    "text of a link": ("readlink current", "ln -sfn ./one current", "current changed"),
    "listing": ("ls one", "touch one/new", "one changed"),
    "script's interpreter": ("./script", "cp /bin/echo interpreter", "interpreter changed"),
    "path from a descriptor": ("cat /dev/fd/3/v 3<one", "echo 3 > one/v", "one/v changed"),
    "module": ("python3 -c 'import m'", "echo 'print(22)' > m.py", "m.py changed"),
}


@pytest.mark.parametrize("use", USES)
def test_a_change_of_what_was_used_of_the_host_rebuilds_and_is_named(workspace, tmp_path, use):
    line, change, named = USES[use]
    (host := tmp_path / "host").mkdir()
    setup = (
        "echo 1 > a; mkdir one two; echo 1 > one/v; echo 2 > two/v; ln -s one current; "
        'cp /bin/true interpreter; echo "#!$PWD/interpreter" > script; chmod +x script; '
        "echo 'print(1)' > m.py"
    )
    subprocess.run(setup, shell=True, cwd=host, check=True)
    workspace.script("app", f'cd "{host}"; {{ {line}; }} > "$ROCK_INSTALL/out"')
    build(workspace)
    before = installed(workspace)
    (host / "two/unrelated").touch()
    assert build(workspace).status("app") == "up-to-date"

    subprocess.run(change, shell=True, cwd=host, check=True)

    assert f"the host's {host}/{named}" in forked_rock(workspace, "why", "app").stdout
    assert build(workspace).status("app") == "built"
    assert installed(workspace) != before


def test_a_build_for_this_cpu_has_the_cpu_in_its_record(workspace):
    workspace.script("app", "cc -c -xc /dev/null")
    assert "<CPU>" not in host_facts(workspace)
    workspace.script("app", "echo -march=native > flags; cc @flags -c -xc /dev/null")
    assert "<CPU>" in host_facts(workspace)


def test_the_loaders_cache_counts_by_its_answers(workspace):
    workspace.script("app", "/bin/true")
    facts = host_facts(workspace)
    assert facts["<loader>/libc.so.6"].startswith("/")
    assert not [name for name in facts if "ld.so.cache" in name]


def test_the_order_of_options_counts_where_a_command_gets_it(workspace):
    workspace.write(
        "app/Makefile", 'all:\ninstall:\n\techo $(MAKEOVERRIDES) > "$$ROCK_INSTALL/out"\n'
    )
    workspace.program("other")
    for names in ("AB", "BA"):
        options = dict.fromkeys(names, 1)
        workspace.artifact("app", source={"path": "app"}, build={"options": options})
        workspace.artifact("other", build={"options": options | QUICK["options"]})
        workspace.tables["metadata"] = {"description": names}  # Dictionaries compare without order.
        statuses = build(workspace).statuses
    assert statuses == {"app": "built", "other": "up-to-date"}


def test_what_no_command_used_rebuilds_nothing_on_any_machine(workspace, tmp_path):
    workspace.env["ROCK_REMOTE_CACHE"] = str(tmp_path / "remote")
    workspace.library("low", build=QUICK)
    workspace.append("low/CMakeLists.txt", "install(FILES unused.h DESTINATION include)\n")
    workspace.program("app", artifact_deps=["low"], build=QUICK)
    for text in ("1", "22"):
        for path in ("low/unused.h", "app/README.md", f"app/.ci/{text}.yml"):
            workspace.write(path, text)
        if text == "1":
            build(workspace, "--push")

    assert build(checkout_of(workspace)).statuses == {"low": "built", "app": "cached"}
    run = build(workspace)
    assert run.statuses == {"low": "built", "app": "up-to-date"}
    assert "none of its commands used what has changed" in workspace.plain("log", "app").stdout


def test_a_change_that_only_configuring_saw_costs_only_that_on_any_machine(workspace, tmp_path):
    workspace.env["ROCK_REMOTE_CACHE"] = str(tmp_path / "remote")
    (host := tmp_path / "host").mkdir()
    workspace.program("app", value="N", build=QUICK)
    workspace.append(
        "app/CMakeLists.txt",
        f"file(GLOB found {host}/*.so)\nlist(LENGTH found n)\nadd_definitions(-DN=${{n}})\n",
    )
    digest = build(workspace, "--push").step("app")["digest"]
    (host / "unrelated").touch()

    step = build(checkout_of(workspace)).step("app")
    assert (step["status"], step["digest"]) == ("cached", digest)
    assert "configuring wrote the same files" in step["reason"]
    step = build(workspace, "--push").step("app")
    assert (step["commands"], step["clean"], step["digest"]) == ([], True, digest)

    (host / "found.so").touch()
    assert build(checkout_of(workspace, "third")).step("app")["digest"] != digest


def test_a_build_has_no_network_unless_it_says_so(workspace):
    """In a namespace of its own, whose loopback device also has an address for documentation."""
    if not shutil.which("ip") or subprocess.run(["unshare", "-rn", "true"]).returncode:
        unavailable("ip is not installed, or no network namespace can be made")
    reach = "import socket, sys; s = socket.create_server((sys.argv[1], 8080)); "
    reach += "socket.create_connection(s.getsockname())"
    set_up = 'ip link set lo up && ip address add 192.0.2.1/32 dev lo && exec "$@"'

    def step(address, **table):
        workspace.script("app", f"python3 -c '{reach}' {address}", build=table)
        workspace.save()
        command = ["unshare", "-rn", "sh", "-c", set_up, "sh", *ROCK, "build", "--json"]
        done = subprocess.run(command, cwd=workspace.root, env=workspace.env, capture_output=True)
        return json.loads(done.stdout)["steps"][0]

    assert step("127.0.0.1")["status"] == "built"
    refused = step("192.0.2.1")
    assert refused["status"] == "failed"
    assert "192.0.2.1 port 8080" in refused["hint"] and "pinned source" in refused["hint"]
    assert step("192.0.2.1", network=True)["status"] == "built"


@pytest.mark.parametrize(("signal", "said"), [("KILL", "has ended"), ("STOP", "stopped answering")])
def test_a_step_fails_if_its_observer_does(workspace, signal, said):
    def be_impatient():
        from tasks.observe import commands

        commands.STALL_SECONDS = 1

    workspace.script("app", f"kill -{signal} $PPID; ls")
    assert said in build(workspace, code=1, before=be_impatient).step("app")["reason"]


WITH_A_LISTENER = """\
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char **words) {
  struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  int flags = SECCOMP_FILTER_FLAG_NEW_LISTENER;
  struct sock_fprog filter = {1, &allow};
  return dup(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter)) < 0
         || execv(words[1], words + 1);
}
"""


@pytest.fixture
def with_a_listener(tmp_path):
    """A process tree can have only one."""
    command = ["cc", "-xc", "-", "-o", tmp_path / "listening"]
    subprocess.run(command, input=WITH_A_LISTENER, text=True, check=True)
    return str(tmp_path / "listening")


def test_without_an_observer_every_build_is_clean_and_serves_no_machine_that_has_one(
    workspace, with_a_listener
):
    def build_unobserved():
        workspace.save()
        command = [with_a_listener, *ROCK, "build", "--json"]
        done = subprocess.run(command, cwd=workspace.root, env=workspace.env, capture_output=True)
        return json.loads(done.stdout)["steps"], done.stderr.decode()

    workspace.library("low", build=QUICK)
    workspace.script("other")
    assert build_unobserved()[1].count("rock cannot observe commands") == 1
    assert {step["status"] for step in build_unobserved()[0]} == {"up-to-date"}
    workspace.write("low/README", "")

    (step,) = (each for each in build_unobserved()[0] if each["artifact"] == "low")

    assert (step["status"], step["clean"]) == ("built", True)
    assert set(build(workspace).statuses.values()) == {"built"}


def test_a_test_may_have_a_listener_of_its_own(workspace, with_a_listener):
    workspace.script("app", tests={"unit": {"command": f"{with_a_listener} /bin/true"}})
    run = forked_rock(workspace, "test")
    assert run.code == 0
    assert "running again without observation" in run.stderr


def test_a_path_that_no_search_of_the_tree_finds_is_found_by_a_test(workspace):
    hidden = 'echo "$ROCK_BUILD/data" | rev > "$ROCK_INSTALL/where"'
    suite = {"command": 'grep one "$(rev "$ROCK_PREFIX/where")"'}
    workspace.script("app", 'cp "$ROCK_SOURCE/data" .', hidden, tests={"unit": suite})
    workspace.write("app/data", "one")
    assert forked_rock(workspace, "test").code == 0

    assert build(checkout_of(workspace, store=workspace.store)).status("app") == "built"
    workspace.write("app/data", "two")
    assert forked_rock(workspace, "test").code == 1
