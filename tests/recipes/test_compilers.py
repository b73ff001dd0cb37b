"""Compilers that an artifact provides, and compiler caches."""

import os
import re
import shutil
import subprocess

import pytest

from support import unavailable
from support.workspace import Workspace


def compiler(workspace, line='exec gcc -DMADE_BY=5 "$@"'):
    workspace.write("compiler/bin/cc", f"#!/bin/sh\n{line}\n", executable=True)
    workspace.script("compiler")
    workspace.tables["profiles"] = {"default": {"toolchain": {"artifact": "compiler"}}}


def output(workspace, name="app"):
    return workspace.plain("run", name, "--", name).stdout


def test_a_provided_compiler_is_built_once_and_is_in_the_keys_of_its_users(workspace):
    compiler(workspace)
    workspace.program("app", value="MADE_BY", type="target-specific")
    run = workspace.rock("build", "--target", "gfx90a,gfx942")
    assert sorted(step["artifact"] for step in run.json["steps"]) == ["app", "app", "compiler"]
    assert output(workspace) == "5\n"

    compiler(workspace, 'exec gcc -DMADE_BY=6 "$@"')
    assert "compiler" in workspace.rock("build").step("app")["reason"]
    assert output(workspace) == "6\n"
    assert os.listdir(workspace.plain("prefix", "app").stdout.strip() + "/bin") == ["app"]


@pytest.mark.parametrize("name", ["$CC", "gcc"])
def test_a_provided_compiler_gets_rocks_flags_by_any_name(workspace, name):
    compiler(workspace)
    workspace.write("app/app.c", "int main(void) { return MADE_BY - 5; }\n")
    workspace.script("app", f'{name} -g -o "$ROCK_INSTALL/app" "$ROCK_SOURCE/app.c"')
    step = workspace.rock("build").step("app")
    assert (step["status"], step.get("warnings")) == ("built", None)


def test_a_cached_compiler_that_cannot_run_here_is_named(tmp_path):
    helper = tmp_path / "only-on-the-first-machine"
    helper.symlink_to(shutil.which("gcc"))
    first, second = (Workspace(tmp_path / name, tmp_path / "store") for name in ("a", "b"))
    for workspace in (first, second):
        compiler(workspace, f'exec {helper} "$@"')
    first.rock("build")
    helper.unlink()

    second.program("app")
    run = second.rock("build", code=1)
    assert run.status("compiler") == "cached"
    assert "bin/cc of compiler does not run on this machine" in run.step("app")["reason"]
    assert helper.name in run.step("app")["error"]


def cached(root, launcher, tmp_path):
    if not shutil.which(launcher):
        unavailable(f"{launcher} is not installed")
    workspace = Workspace(root)
    workspace.env["CCACHE_DIR"] = str(tmp_path / "ccache")
    workspace.tables["profiles"] = {"default": {"toolchain": {"launcher": launcher}}}
    return workspace


def test_ccache_serves_another_checkout_with_the_same_bytes(tmp_path):
    steps = []
    for name in ("a", "longer"):
        workspace = cached(tmp_path / name, "ccache", tmp_path)
        workspace.program("app", value="(int) sizeof __FILE__", build={"build_type": "Debug"})
        steps.append(workspace.rock("build").step("app"))
        shown = subprocess.check_output(["ccache", "--print-stats"], env=workspace.env, text=True)
        hits = int(re.search(r"(?m)^preprocessed_cache_hit\t(\d+)", shown)[1])
        assert bool(hits) == (name == "longer")
    assert steps[0]["digest"] == steps[1]["digest"]
    assert "warnings" not in steps[1]


@pytest.mark.parametrize("launcher", ["ccache", "sccache"])
def test_a_compiler_cache_does_not_serve_the_objects_of_another_compiler(tmp_path, launcher):
    """The driver stays as it is, and only what it calls changes."""
    workspace = cached(tmp_path / "workspace", launcher, tmp_path)
    profiles = workspace.tables["profiles"]
    compiler(workspace, 'exec gcc $(cat "$(dirname "$0")/flags") "$@"')
    workspace.tables["profiles"]["default"]["toolchain"] |= profiles["default"]["toolchain"]
    workspace.write("app/app.c", "int main(void) { return (char) -1 < 0; }\n")
    workspace.script(
        "app", 'cc -c "$ROCK_SOURCE/app.c"; cc app.o; ./a.out || touch "$ROCK_INSTALL/signed"'
    )
    for flag, expected in (("-fsigned-char", ["signed"]), ("-funsigned-char", [])):
        workspace.write("compiler/bin/flags", flag)
        assert os.listdir(workspace.plain("prefix", "app").stdout.strip()) == expected


def test_sccache_keeps_its_objects_from_one_build_to_the_next(tmp_path):
    workspace = cached(tmp_path / "workspace", "sccache", tmp_path)
    workspace.write("app/app.c", "int x;\n")
    workspace.script("app", 'cat "$ROCK_SOURCE/app.txt"; cc -c "$ROCK_SOURCE/app.c"')
    for edit, expected in enumerate(["misses", "local_hits"]):
        workspace.write("app/app.txt", str(edit))
        assert workspace.rock("build").step("app")["compiler_cache"] == {expected: 1}


@pytest.mark.parametrize("how", ["PATH", "CC"])
def test_the_callers_own_ccache_is_passed_over(workspace, tmp_path, how):
    if not shutil.which("ccache"):
        unavailable("ccache is not installed")
    workspace.script("app", 'cc -c -x c /dev/null -o "$ROCK_INSTALL/a.o"', build={"timeout": "1m"})
    workspace.rock("build")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/cc").symlink_to(shutil.which("ccache"))
    env = {"PATH": f"{tmp_path}/bin:{workspace.env['PATH']}", "CC": "ccache cc"}
    assert workspace.rock("build", env={how: env[how]}).status("app") == "up-to-date"


def test_hip_objects_are_the_same_at_any_path_and_still_link_together(tmp_path):
    if not shutil.which("clang++-19"):
        unavailable("clang++-19 is not on PATH")
    digests = set()
    for name in ("first", "a second place"):
        workspace = Workspace(tmp_path / name)
        for folder in ("a", "b"):
            workspace.write(f"sources/{folder}/same.cpp", "static int unused;\n")
        workspace.write(
            "hip/CMakeLists.txt",
            """\
            cmake_minimum_required(VERSION 3.20)
            project(hip CXX)
            add_library(hip SHARED ../sources/a/same.cpp ../sources/b/same.cpp)
            target_compile_options(hip PRIVATE -xhip --offload-arch=gfx90a -nogpuinc -nogpulib)
            install(TARGETS hip)
            """,
        )
        build = {"toolchain": {"cxx": "clang++-19"}}
        workspace.artifact("hip", source={"path": "hip"}, inputs=["/sources/"], build=build)
        digests.add(workspace.rock("build").step("hip")["digest"])
    assert len(digests) == 1
