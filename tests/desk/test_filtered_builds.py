"""`rock test --filter` compiles only the programs of the chosen ctest cases."""

import re

import pytest

from support.forked import forked_rock

PASSES = "int main(void) { return 0; }\n"


def project(workspace, cmake="", **sources):
    """Each source is a test program, and is installed."""
    lines = ["cmake_minimum_required(VERSION 3.20)", "project(app C)", "enable_testing()"]
    for name, text in ({"alpha": PASSES, "beta": PASSES} | sources).items():
        workspace.write(f"app/{name}.c", text)
        lines += [f"add_executable({name} {name}.c)", f"install(TARGETS {name})"]
        lines.append(f"add_test(NAME {name} COMMAND {name})")
    workspace.write("app/CMakeLists.txt", "\n".join([*lines, cmake, ""]))
    tests = {"unit": {"runner": "ctest", "tree": "build"}}
    workspace.artifact("app", source={"path": "app"}, tests=tests)


def filtered(workspace, text):
    run = forked_rock(workspace, "test", "--only", "app", "--filter", text)
    log = (workspace.root / ".rock/v1/units/app/default+generic/build.log").read_text()
    return run, sorted(re.findall(r"Building C object \S*?(\w+)\.c\.o", log))


def suite(run):
    return run.step("app", "test", suite="unit")


def test_only_the_chosen_program_is_compiled_and_no_result_is_recorded(workspace):
    project(workspace, beta="broken\n")
    run, compiled = filtered(workspace, "alpha")
    assert (run.code, compiled, suite(run)["status"]) == (0, ["alpha"], "passed")
    assert "only alpha" in run.step("app")["reason"]
    assert run.status("app", "test", suite="install") == "skipped"

    run, compiled = filtered(workspace, "alpha")
    assert (compiled, suite(run)["status"]) == ([], "up-to-date")

    workspace.write("app/alpha.c", "int main(void) { return 1; }\n")
    run, compiled = filtered(workspace, "alpha")
    assert (run.code, compiled, suite(run)["status"]) == (1, ["alpha"], "failed")
    assert forked_rock(workspace, "build").status("app") == "failed"

    project(workspace)
    assert forked_rock(workspace, "test").code == 0
    assert forked_rock(workspace, "build", "--verify").code == 0


def test_fixtures_arguments_and_generated_data_are_built_too(workspace):
    cmake = """
        add_library(plugin MODULE plugin.c)
        add_custom_target(data ALL COMMAND touch data.txt)
        add_test(NAME wanted COMMAND sh -c "test -e data.txt -a -e $0" $<TARGET_FILE:plugin>)
        set_tests_properties(alpha PROPERTIES FIXTURES_SETUP ready)
        set_tests_properties(wanted PROPERTIES FIXTURES_REQUIRED ready)
    """
    workspace.write("app/plugin.c", "int value;\n")
    project(workspace, cmake)
    run, compiled = filtered(workspace, "wanted")
    assert (run.code, compiled) == (0, ["alpha", "plugin"])


@pytest.mark.parametrize(
    "script",
    ["./beta", "test ! -e beta || exit 0; exit 1", "ls | grep -q beta", "$ROCK_PREFIX/bin/beta"],
)
def test_a_test_that_uses_what_it_does_not_name_gets_the_whole_build(workspace, script):
    project(workspace, sloppy=f'#include <stdlib.h>\nint main() {{ return !!system("{script}"); }}')
    run, compiled = filtered(workspace, "sloppy")
    assert (run.code, suite(run)["status"]) == (0, "passed")
    assert "beta" in compiled and "building all of app, since a test looked for" in run.stderr


def test_cases_that_only_a_build_can_list_get_a_clean_whole_build(workspace):
    cmake = """
        add_custom_command(TARGET beta POST_BUILD COMMAND cp ${CMAKE_SOURCE_DIR}/found.cmake .)
        set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES ${CMAKE_SOURCE_DIR}/maybe.cmake)
    """
    workspace.write("app/maybe.cmake", "include(found.cmake OPTIONAL)\n")
    workspace.write("app/found.cmake", "add_test(alpha_too /bin/false)\n")
    project(workspace, cmake)
    run, compiled = filtered(workspace, "alpha")
    assert (run.code, compiled) == (1, ["alpha", "beta"])
    assert "alpha_too" in run.text
    assert run.step("app")["clean"]


def test_an_artifact_that_something_else_needs_is_built_whole(workspace):
    project(workspace)
    workspace.script("user", artifact_deps=["app"])
    run = forked_rock(workspace, "test", "--filter", "alpha")
    assert run.code == 0 and "only" not in run.step("app")["reason"]
    assert forked_rock(workspace, "build").status("app") == "up-to-date"
