"""A profile's flags reach every build system, and are in the key."""

from pathlib import Path

import pytest

from support.desk import program, three_systems
from support.forked import forked_rock


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_a_dependents_suite_catches_an_overflow_in_a_dependency(workspace, tmp_path, compiler):
    three_systems(workspace, tmp_path)
    workspace.artifact("app", tests={"good": {"command": "app"}, "bad": {"command": "app past"}})
    profile = {"sanitize": ["address", "undefined"], "toolchain": {"cc": program(compiler)}}
    workspace.tables["profiles"]["asan"] = profile | {"build_type": "Debug"}
    run = forked_rock(workspace, "test", "--profile", "asan", "-k")
    failed = [each for each in run.json["steps"] if each["status"] == "failed"]
    assert [each.get("suite") for each in failed] == ["bad"], run.stderr
    assert "heap-buffer-overflow" in run.stderr
    for place in (".rock/files/pinned/source/src/pinned.c:4", "middle/middle.c:6", "app/app.c:4"):
        assert place in run.stderr


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_one_coverage_report_has_the_whole_stack(workspace, tmp_path, compiler):
    three_systems(workspace, tmp_path)
    workspace.artifact("app", tests={"smoke": {"command": "app"}})
    workspace.tables["profiles"]["cov"] = {"coverage": True, "toolchain": {"cc": program(compiler)}}
    workspace.append("app/other.c", '#line 1 "gone.rl"\nint lexer(void) { return 1; }\n')
    assert "builds nothing with coverage" in forked_rock(workspace, "coverage").stderr
    forked_rock(workspace, "test", "--profile", "cov")
    forked_rock(workspace, "clean")

    run = forked_rock(workspace, "coverage", "--profile", "cov")
    assert run.code == 0 and set(run.statuses.values()) == {"cached"}, run.stderr
    files = {each["file"]: (each["covered"], each["lines"]) for each in run.json["files"]}
    assert files["app/other.c"] == (0, 1)
    assert files[".rock/files/pinned/source/src/pinned.c"] == (2, 2)
    for name in ("app/app.c", "middle/middle.c", "middle/api/middle.h"):
        assert files[name][0] == files[name][1] > 0
    assert "middle.c" in Path(run.json["report"]).read_text()


def test_a_change_of_flags_compiles_again_only_what_they_name(workspace):
    workspace.library("lib", value="VALUE", build={"cflags": ["-DVALUE=1"]})
    workspace.program("app", artifact_deps=["lib"])
    workspace.script("data")
    workspace.tables["profiles"] = {"default": (profile := {})}
    for value in ("5", "7"):
        profile["per_artifact"] = {"LIB": {"cflags": ["-UVALUE", f"-DVALUE={value}"]}}
        statuses = forked_rock(workspace, "build").statuses
        assert workspace.plain("run", "app", "--", "app").stdout == f"{value}\n"
    assert statuses["data"] == "up-to-date"

    profile["per_artifact"] = {"lob": {}}
    assert "lob" in forked_rock(workspace, "check").json["errors"][0]["message"]


def test_a_missing_log_names_the_profiles_that_have_one(workspace):
    workspace.script("a")
    workspace.tables["profiles"] = {"debug": {"build_type": "Debug"}}
    assert "has not been built" in workspace.plain("log", "a", code=2).stderr
    forked_rock(workspace, "build", "--profile", "debug")
    assert "logs of default+generic+debug" in workspace.plain("log", "a", code=2).stderr


def test_an_option_is_overridden_for_one_run(workspace):
    workspace.program("app", value="VALUE", build={"options": {"CMAKE_C_FLAGS": "-DVALUE=1"}})
    override = ("-D", "APP:CMAKE_C_FLAGS=-DVALUE=2")
    first = workspace.plain("run", *override, "app", "--", "app", env={"CFLAGS": "-DVALUE=3"})
    assert first.stdout == "2\n" and first.stderr.count("builds do not see $CFLAGS") == 1
    assert workspace.plain("run", "app", "--", "app").stdout == "1\n"
    assert "ARTIFACT:OPTION=VALUE" in forked_rock(workspace, "build", "-D", "A=1").stderr


def test_a_file_that_a_flag_names_is_an_input_of_the_link(workspace):
    workspace.program("app", value="(long) &value")
    source = workspace.root / "app/app.c"
    source.write_text("extern char value;\n" + source.read_text().replace("%d", "%ld"))
    workspace.artifact("app")["build"] = {"ldflags": ["-no-pie", "-Wl,@${ROCK_SOURCE}/options"]}
    for value in (1, 2):
        workspace.write("app/options", f"--defsym=value={value}\n")
        assert workspace.plain("run", "app", "--", "app").stdout == f"{value}\n"
