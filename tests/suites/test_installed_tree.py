"""The checks that every installed tree gets."""

import subprocess

import pytest

from support.testing import cases, rock_test


def compiled(workspace, name, code, flags="", **table):
    workspace.write(f"{name}/code.c", code)
    line = f'cc -shared -fPIC "$ROCK_SOURCE/code.c" -o "$ROCK_INSTALL/lib/lib{name}.so" {flags}'
    workspace.script(name, 'mkdir "$ROCK_INSTALL/lib"', line, **table)


def fault(workspace, path, *options):
    return cases(rock_test(workspace, *options, code=1), "install", "message")[path]


def test_a_missing_runtime_dependency_names_the_library_and_its_artifact(workspace):
    workspace.library("hwloc")
    workspace.tables["artifacts"]["sysdeps"] = workspace.tables["artifacts"].pop("hwloc")
    workspace.program("rocrtst", artifact_deps=["hwloc"], tests={"unit": {"command": "rocrtst"}})
    table = workspace.artifact("rocrtst", artifact_deps=["sysdeps"])
    assert rock_test(workspace, "--only", "rocrtst").json["totals"]["passed"] == 2

    table["runtime_deps"] = []
    run = rock_test(workspace, "--only", "rocrtst", code=1)

    assert run.status("rocrtst") == "up-to-date"
    assert cases(run) == {"unit": "failed"}
    assert cases(run, "install", "message")["bin/rocrtst"] == (
        "it needs libhwloc.so, which is not found; "
        "sysdeps provides libhwloc.so: add it to runtime_deps of rocrtst"
    )


@pytest.mark.parametrize(
    ("code", "flags", "said"),
    [
        (
            "int gone(void); int f(void) { return gone(); }",
            "-Wl,--no-as-needed -lm",
            "nothing defines its symbols gone",
        ),
        ("int f;", "-Wl,-rpath,/opt/elsewhere", "RPATH holds /opt/elsewhere"),
        ("int f;", "'-Wl,-rpath,$ORIGIN/../..'", "which is outside the tree"),
        ("__attribute__((constructor)) void f(void) { __builtin_trap(); }", "", "loading it ended"),
    ],
)
def test_a_library_that_would_not_load_for_a_user_fails(workspace, code, flags, said):
    compiled(workspace, "bad", code, flags)

    assert said in fault(workspace, "lib/libbad.so")


def test_a_library_of_the_host_must_be_allowed(workspace):
    compiled(workspace, "app", "int f;", "-Wl,--no-as-needed -l:libz.so.1 -lm")
    assert "libz.so.1, which only the host has" in fault(workspace, "lib/libapp.so")

    workspace.artifact("app", tests={"install": {"allowed_libraries": ["libz"]}})
    rock_test(workspace)


def test_an_rpath_may_lead_outside_to_an_allowed_library(workspace, tmp_path):
    (vendor := tmp_path / "vendor").mkdir()
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", vendor / "libv.so"], check=True)
    flags = f"-Wl,--no-as-needed,-rpath,{vendor}:/opt/unused -L{vendor} -lv"
    compiled(workspace, "app", "int f;", flags, tests={"install": {"allowed_libraries": ["libv"]}})

    said = fault(workspace, "lib/libapp.so")
    assert said == "its RPATH holds /opt/unused, which is outside the tree"


def test_a_forbidden_library_fails_also_when_a_dependency_brings_it(workspace):
    compiled(workspace, "cudart", "int f;")
    compiled(workspace, "mid", "int g;", "-Wl,--no-as-needed -lcudart", artifact_deps=["cudart"])
    compiled(workspace, "app", "int h;", "-Wl,--no-as-needed -lmid", artifact_deps=["mid"])
    workspace.artifact("app", tests={"install": {"forbidden_libraries": ["libcuda*"]}})

    assert "libcudart.so, which is forbidden" in fault(workspace, "lib/libapp.so", "--only", "app")


def test_console_scripts_must_start(workspace):
    scripts = {
        "good": "#!/bin/sh\necho usage; exit 2\n",
        "broken": "#!/usr/bin/env python3\nimport not_installed\n",
        "orphan": "#!/usr/bin/env no-such-interpreter\n",
    }
    for name, text in scripts.items():
        workspace.write(f"app/bin/{name}", text, executable=True)
    points = "[console_scripts]\ngood = app:main\nbroken = app:main\n"
    workspace.write("app/lib/python/app-1.dist-info/entry_points.txt", points)
    workspace.script("app")

    assert cases(rock_test(workspace, code=1), "install") == {
        "bin/good": "passed",
        "bin/broken": "failed",
        "bin/orphan": "failed",
    }
