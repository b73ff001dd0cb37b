"""rock doctor."""

import shutil
from types import SimpleNamespace

import pytest

from support.workspace import Workspace
from tasks.doctor import health


def said(run, status):
    return " | ".join(each["message"] for each in run.json["checks"] if each["status"] == status)


def test_a_fit_machine_passes_and_nothing_is_written(workspace):
    workspace.program("app")
    run = workspace.rock("doctor")
    assert (said(run, "error"), run.json["install"]) == ("", None)
    assert not (workspace.root / ".rock").exists() and not workspace.store.exists()


def test_one_command_installs_all_that_the_selection_lacks(workspace, tmp_path):
    workspace.script("easy")
    workspace.program("app", host_packages=["libno-such-dev"], build={"system": "make"})
    workspace.rock("doctor", "--only", "easy")

    bare = {"PATH": str(tmp_path)}
    run = workspace.rock("doctor", env=bare, code=1)
    assert "the package libno-such-dev, for app" in said(run, "error")
    assert run.json["install"].endswith(" git libno-such-dev make")
    assert "g++" in run.json["install"] or "gcc-c++" in run.json["install"]
    assert run.json["install"] in workspace.plain("doctor", env=bare, code=1).stdout


def test_copies_of_the_stack_on_the_host_are_warned_of(workspace, tmp_path):
    workspace.script("runtime", provides=["hsa-runtime64"])
    workspace.script("names", provides=["nss_files"])
    library = workspace.write(tmp_path / "rocm/lib/libhsa-runtime64.so.1", "")
    env = {"ROCM_PATH": str(tmp_path / "rocm"), "LD_LIBRARY_PATH": str(library.parent)}
    warnings = said(workspace.rock("doctor", env=env), "warning")
    assert f"a ROCm is installed in {tmp_path}/rocm" in warnings
    assert f"{library}, another copy of runtime" in warnings
    assert "libnss_files.so.2 is another copy of names" in warnings


def test_a_compiler_that_needs_more_memory_than_there_is_is_warned_of(workspace):
    workspace.script("huge", build={"memory_per_job": "100000G"})
    assert "one compiler of huge needs" in said(workspace.rock("doctor"), "warning")


@pytest.mark.parametrize(("free", "status"), [(10**6, "error"), (10**9, "warning"), (10**11, "ok")])
def test_free_space_is_judged(monkeypatch, tmp_path, free, status):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert health.free_space("the store", tmp_path / "not/yet").status == status


def test_a_path_that_cannot_be_on_path_is_refused(tmp_path):
    workspace = Workspace(tmp_path / "a:b")
    workspace.script("app")
    assert 'holds a ":"' in said(workspace.rock("doctor", code=1), "error")
    assert 'holds a ":"' in workspace.plain("build", code=2).stderr
