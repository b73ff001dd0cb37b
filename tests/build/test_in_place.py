"""An edit runs the commands that it reaches, and a build that stopped goes on from there."""

import signal
import time

import pytest

from support.caching import checkout_of
from support.forked import forked_rock
from tasks.fs.sizes import size_of

BUILD_FILES = {
    "cmake": {
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nset(CMAKE_C_COMPILER_FORCED ON)\n"
        "project(p C)\nadd_library(p STATIC a.c b.c c.c)\ninstall(TARGETS p)\n"
    },
    "meson": {
        "meson.build": "project('p', 'c')\n"
        "static_library('p', 'a.c', 'b.c', 'c.c', install: true)\n"
    },
    "make": {
        "Makefile": "all:\n\t$(MAKE) libp.a\nlibp.a: a.o b.o c.o\n\tar rcD $@ $?\n\tranlib -D $@\n"
        'install:\n\tcp libp.a "$$ROCK_INSTALL"\n'
    },
    "libtool": {
        "configure.ac": "AC_INIT([p], [1])\nAM_INIT_AUTOMAKE([foreign])\nAC_PROG_CC\n"
        "LT_INIT([disable-static])\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
        "Makefile.am": "lib_LTLIBRARIES = libp.la\nlibp_la_SOURCES = a.c b.c c.c\n",
    },
}


def project(workspace, system, more=""):
    for name, text in BUILD_FILES[system].items():
        workspace.write(f"p/{name}", text + more)
    workspace.write("p/b.h", "#define B 1\n")
    workspace.write("p/a.c", "int a = 1;\n")
    workspace.write("p/b.c", '#include "b.h"\nint b = B;\n')
    workspace.write("p/c.c", "int c = 1;\n")
    workspace.artifact("p", source={"path": "p"})


def build(workspace, *arguments, code=0):
    run = forked_rock(workspace, "build", "-j1", *arguments)
    assert run.code == code, run.text
    return run.step("p")


def ran(step):
    return {each["command"].rpartition("/")[2]: each["reason"] for each in step["commands"]}


def compiled(step):
    return sorted(name[0] for name in ran(step) if name.endswith((".o", ".lo")))


@pytest.mark.parametrize("system", BUILD_FILES)
def test_an_edit_compiles_what_read_it_whether_or_not_the_project_says_so(workspace, system):
    project(workspace, system)
    build(workspace)
    for path, expected in (("a.c", ["a"]), ("b.h", ["b"]), ("c.c", ["c"])):
        workspace.append(f"p/{path}", f"int {path[0]}2;\n")
        step = build(workspace)
        assert compiled(step) == expected
        assert f"p/{path} changed" in ran(step).values()
        assert "configured" not in step["reason"]
    assert "p/c.c changed" in workspace.plain("why", "p").stdout
    assert build(workspace, "--verify")["clean"] is False


GENERATORS = """\
add_custom_command(OUTPUT g.h COMMAND sed 1q ${CMAKE_SOURCE_DIR}/g.txt > g.h DEPENDS g.txt)
add_custom_command(OUTPUT other.h COMMAND cp ${CMAKE_SOURCE_DIR}/b.h other.h)
target_sources(p PRIVATE g.h other.h)
set_source_files_properties(a.c PROPERTIES COMPILE_OPTIONS -includeg.h)
"""


def test_a_generator_runs_only_if_it_read_the_change_and_an_equal_output_stops_there(workspace):
    project(workspace, "cmake", GENERATORS)
    workspace.write("p/g.txt", "int g = 1;\n")
    build(workspace)

    workspace.append("p/g.txt", "ignored\n")
    assert list(ran(build(workspace))) == ["g.h"]
    workspace.write("p/g.txt", "int g = 2;\n")
    assert list(ran(build(workspace))) == ["g.h", "a.c.o", "libp.a"]


def test_an_edge_that_the_project_forgot_is_followed_and_named(workspace):
    project(
        workspace,
        "cmake",
        "add_custom_command(OUTPUT first COMMAND cp ${CMAKE_SOURCE_DIR}/b.h first)\n"
        "add_custom_command(OUTPUT second COMMAND cp first second)\n"
        "add_custom_target(both ALL DEPENDS first second)\n"
        "install(FILES ${CMAKE_BINARY_DIR}/second DESTINATION .)\n",
    )
    edge = {"command": "second", "file": "build/first", "made_by": "first"}
    assert build(workspace)["undeclared_edges"] == [edge]

    workspace.write("p/b.h", "#define B 2\n")
    text = workspace.plain("build", "-j1", "-v").stdout

    assert "ran second: build/first changed" in text
    assert "undeclared edge: second reads build/first" in text
    build(workspace, "--verify")


def test_an_output_of_a_rule_that_is_gone_is_gone(workspace):
    rule = "add_custom_target(t ALL COMMAND mkdir -p made/sub COMMAND touch made/sub/file)\n"
    rest = "install(DIRECTORY ${CMAKE_BINARY_DIR}/made DESTINATION . OPTIONAL)\n"
    for more in (rule + rest, rest):
        project(workspace, "cmake", more)
        step = build(workspace, "--verify")
    assert compiled(step) == []


def test_a_nested_build_runs_only_its_own_stale_commands(workspace):
    nested = (
        "add_custom_command(OUTPUT stamp COMMAND make -f ${CMAKE_SOURCE_DIR}/nested.mk "
        "VPATH=${CMAKE_SOURCE_DIR} COMMAND touch stamp)\nadd_custom_target(n ALL DEPENDS stamp)\n"
        "install(FILES ${CMAKE_BINARY_DIR}/x.o ${CMAKE_BINARY_DIR}/y.o DESTINATION .)\n"
    )
    project(workspace, "cmake", nested)
    workspace.write("p/nested.mk", "all: x.o y.o\n")
    for name in "xy":
        workspace.write(f"p/{name}.c", f"int {name};\n")
    build(workspace)

    workspace.append("p/y.c", "int more;\n")

    assert compiled(build(workspace, "--verify")) == ["y"]


@pytest.mark.parametrize("system", ["cmake", "make"])
def test_a_clean_build_that_failed_goes_on_and_is_shared(workspace, tmp_path, system):
    workspace.env["ROCK_REMOTE_CACHE"] = str(tmp_path / "remote")
    project(workspace, system)
    workspace.write("p/c.c", "broken\n")
    build(workspace, "--push", code=1)
    workspace.write("p/c.c", "int c;\n")

    step = build(workspace, "--push")

    assert (compiled(step), step["clean"]) == (["c"], True)
    assert build(checkout_of(workspace), "--verify")["status"] == "cached"


def test_it_is_not_shared_if_a_finished_command_read_what_has_changed(workspace):
    project(workspace, "cmake")
    workspace.write("p/c.c", "broken\n")
    build(workspace, code=1)
    project(workspace, "cmake")
    workspace.append("p/a.c", "int more;\n")

    step = build(workspace)

    assert (compiled(step), step["clean"]) == (["a", "c"], False)


@pytest.mark.parametrize("system", ["cmake", "make"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_build_that_was_stopped_loses_no_finished_compile(workspace, tmp_path, system, number):
    project(workspace, system)
    mark = tmp_path / "mark"
    # As gcc does, it uses files when it is stopped, after the shell that started it has gone.
    waits = f"trap 'sleep 0.1; rm -f c.tmp; exit 1' INT TERM; mkdir {mark}; sleep 60 & wait"
    slow = f'#!/bin/sh\ncase "$*" in *c.c*) [ -d {mark} ] || ({waits});; esac\nexec gcc "$@"\n'
    compiler = workspace.write(tmp_path / "bin/cc", slow, executable=True)
    workspace.artifact("p", build={"toolchain": {"cc": str(compiler)}})
    process = workspace.start("build", "-j1")
    while not mark.exists():
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(number)
    process.communicate()

    step = build(workspace)

    assert (compiled(step), step["clean"]) == (["c"], True)
    build(workspace, "--verify")


def test_an_edit_installs_and_keeps_only_what_changed_and_going_back_builds_nothing(workspace):
    project(workspace, "cmake", "install(FILES big.bin b.h DESTINATION share)\n")
    workspace.write("p/big.bin", bytes(range(256)) * 8000)
    build(workspace)
    unit, stored = workspace.root / ".rock/v1/units/p/default+generic", size_of(workspace.store)
    before, digests = (unit / "tree/share/big.bin").stat(), {}

    for value in (2, 3, 4):
        workspace.write("p/b.h", f"#define B {value}\n")
        digests[value] = build(workspace)["digest"]
        assert (unit / "tree/share/b.h").read_text() == f"#define B {value}\n"

    after = (unit / "tree/share/big.bin").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert size_of(workspace.store) == stored
    assert size_of(unit / "kept-files") < 100_000
    workspace.write("p/b.h", "#define B 2\n")
    step = build(workspace, "--verify")
    assert (step["status"], step["digest"]) == ("cached", digests[2])


def test_a_script_that_changes_an_installed_file_does_so_once(workspace):
    append = 'install(CODE [[file(APPEND "$ENV{ROCK_INSTALL}/b.h" more)]])\n'
    project(workspace, "cmake", "install(FILES b.h c.c DESTINATION .)\n" + append)
    build(workspace)
    for _ in range(2):
        workspace.append("p/a.c", "int more;\n")
        build(workspace)
    build(workspace, "--verify")
