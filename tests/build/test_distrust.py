"""`--sandbox` and `--verify`, which find what a build reads without declaring it."""

import os
import shutil

import pytest

from support import unavailable
from support.workspace import Workspace


@pytest.fixture
def bubblewrap():
    if not shutil.which("bwrap"):
        unavailable("bubblewrap is not installed")


def reading(workspace, file):
    workspace.script("reader", f'cp "{file}" "$ROCK_INSTALL/read"')


def test_an_undeclared_read_fails_in_the_sandbox_even_if_a_result_is_cached(workspace, bubblewrap):
    reading(workspace, workspace.write("data/table.txt", "1"))
    workspace.rock("build")

    step = workspace.rock("build", "--sandbox", code=1).step("reader")

    assert 'add "data/table.txt" to its inputs' in step["hint"]


def test_a_sandboxed_result_serves_every_run(workspace, bubblewrap, tmp_path):
    workspace.library("low")
    workspace.program("app", artifact_deps=["low"])

    assert workspace.rock("build", "--sandbox").statuses == {"low": "built", "app": "built"}

    assert workspace.plain("run", "app", "--", "app").stdout == "1\n"
    assert set(workspace.rock("build", "--sandbox").statuses.values()) == {"up-to-date"}
    assert set(workspace.rock("build").statuses.values()) == {"up-to-date"}
    shutil.copytree(workspace.root, tmp_path / "other", ignore=shutil.ignore_patterns(".rock"))
    other = Workspace(tmp_path / "other", workspace.store)
    assert set(other.rock("build", "--sandbox").statuses.values()) == {"cached"}


def test_the_sandbox_has_only_a_loopback_of_its_own(workspace, bubblewrap):
    workspace.script("net", "tail -n +3 /proc/self/net/dev | cut -d: -f1 > $ROCK_INSTALL/links")
    workspace.rock("build", "--sandbox")

    links = (workspace.root / workspace.plain("prefix", "net").stdout.strip() / "links").read_text()

    assert "lo" in links.split()
    assert not [name for name in links.split() if name.startswith(("eth", "en", "wl"))]


def test_verify_passes_an_incremental_result(workspace):
    workspace.library("low")
    workspace.program("app", artifact_deps=["low"])
    workspace.rock("build")
    workspace.append("low/low.c", "int more;\n")

    run = workspace.rock("build", "--verify")

    assert [run.status(name, "verify") for name in ("low", "app")] == ["passed", "passed"]
    assert "passed     app verify: a clean build" in run.stderr
    assert set(workspace.rock("build").statuses.values()) == {"up-to-date"}


def test_verify_lists_what_differs_and_the_next_build_mends_it(workspace):
    os.mkfifo(service := workspace.root / "service")  # No footprint has what is not a file.
    workspace.script("reader", f'stat -c %a "{service}" > "$ROCK_INSTALL/read"')
    remote = ("--remote-cache", workspace.root.with_name("remote"))
    workspace.rock("build", "--push", *remote)
    service.chmod(0o700)

    verified = workspace.rock("build", "--verify", *remote, code=1).step("reader", "verify")

    assert verified["differing"] == ["read"]
    step = workspace.rock("build", *remote).step("reader")
    assert step["status"] == "built"
    assert "--verify found that a clean build differs" in step["reason"]
    assert workspace.rock("build", "--verify").status("reader", "verify") == "passed"
