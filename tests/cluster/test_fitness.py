"""A step goes only where it can run, and what cannot work is refused in words."""

import shutil
import subprocess
import sys

import pytest

from support import unavailable
from support.clusters import cluster_of
from support.forked import forked_rock
from support.servers import free_ports, http_server


def test_a_step_goes_only_to_a_worker_whose_tools_match_its_key(workspace, cache, tmp_path):
    def path_with(name, **tools):
        for tool, answer in tools.items():
            workspace.write(tmp_path / name / tool, f"#!/bin/sh\necho {answer}\n", True)
        return {"PATH": f"{tmp_path / name}:{workspace.env['PATH']}"}

    same, other = path_with("same", gen=1, rare=1), path_with("other", gen=2)
    workspace.env |= path_with("own", gen=1, rare=2)
    for name in "abcd":
        workspace.script(name, f'gen > "$ROCK_INSTALL/{name}"', build={"tools": ["gen"]})
    workspace.script("late", "rare", build={"tools": ["rare"]}, artifact_deps=["a"])
    dask = [sys.executable, "-m", "distributed.cli.dask_worker", "--no-nanny", "--no-dashboard"]
    dask += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]

    with cluster_of(tmp_path / "cluster", other=other) as cluster:
        cluster.start_worker("same", [*dask, "--preload", "rock.preload"], **same)
        cluster.start_worker("plain", dask)
        cluster.await_workers()
        run = workspace.rock("build", "-k", "--cluster", cluster.address, code=1)

    assert {run.step(name)["worker"] for name in "abcd"} == {"same"}
    assert run.stderr.startswith("warning: no worker can build late (")
    assert run.step("late")["reason"] == "no worker can take it"
    assert sorted(run.step("late")["error"].splitlines()) == [
        "other: it lacks toolchain rare",
        "plain: it is not a rock worker",
        "same: its toolchain rare differs",
    ]


def test_tls_is_set_up_as_dask_does_it(workspace, cache, tmp_path):
    if not shutil.which("openssl"):
        unavailable("openssl is not installed")

    def settings(name):
        key, certificate = tmp_path / f"{name}.key", tmp_path / f"{name}.pem"
        make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=dask"
        files = ["-keyout", key, "-out", certificate]
        subprocess.run([*make.split(), *files], check=True, capture_output=True)
        values = {"REQUIRE_ENCRYPTION": True, "TLS__CA_FILE": certificate}
        for role in ("SCHEDULER", "WORKER", "CLIENT"):
            values |= {f"TLS__{role}__KEY": key, f"TLS__{role}__CERT": certificate}
        return {f"DASK_DISTRIBUTED__COMM__{name}": str(value) for name, value in values.items()}

    ours = settings("ours")
    workspace.script("a")

    with cluster_of(tmp_path / "cluster", "tls", ours) as cluster:
        there = ("build", "--cluster", cluster.address)
        stranger = workspace.plain(*there, env=settings("theirs"), code=1)
        empty = workspace.plain(*there, env=ours, code=1)
        cluster.start_worker("one")
        cluster.await_workers()
        run = workspace.rock(*there, env=ours)

    assert "certificate verify failed" in stranger.stderr
    assert "the cluster has none (0.0s)\n  hint: start one with `rock worker tls" in empty.stderr
    assert run.step("a")["worker"] == "one"


def test_a_cache_that_cannot_be_written_to_fails_the_step(workspace, there, cache):
    workspace.script("a")
    with http_server(cache, writable=False) as url:
        run = workspace.rock("build", *there, "--remote-cache", url, code=1)
    assert run.step("a")["reason"].startswith(f"its inputs cannot be pushed to {url} (HTTP 403")


def test_a_scheduler_that_is_not_there_is_named(workspace, cache):
    workspace.script("a")
    address = f"127.0.0.1:{free_ports(1)[0]}"
    hasty = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "200ms"}

    run = workspace.plain("build", "--cluster", address, env=hasty, code=1)

    assert run.stderr.startswith(f"error: cannot connect to the scheduler at tcp://{address}")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--cluster", "127.0.0.1:1"], "needs a remote cache"),
        (["--cluster", "127.0.0.1:1", "--remote-cache", "cache", "--offline"], "--offline"),
        (["--cluster", ""], 'cannot be ""'),
        (["--cluster", "127.0.0.1"], "write tcp://HOST:PORT"),
        (["--cluster", "http://127.0.0.1:8787"], "write tcp://HOST:PORT"),
        (["--cluster", "127.0.0.1:99999"], "write tcp://HOST:PORT"),
        (["--cluster", "local", "--verify"], "--verify goes with none of"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_contacted(workspace, arguments, said):
    workspace.script("a")
    run = forked_rock(workspace, "build", *arguments)
    assert run.code == 2
    assert said in run.stderr
