"""A result records the host's headers, whatever depfiles the project asks its compiler for."""

import json
import shutil
from dataclasses import replace

import pytest

from support import unavailable
from support.forked import forked_rock
from support.sloppy import KINDS, Project

# Only `first.c` includes the host's header.
COMMANDS = [
    "-o app first.c last.c",
    "-MMD -o app first.c last.c",
    "-MD -MF both.d -oapp first.c last.c",
    "-Wp,-MMD,both.d -o app first.c last.c",
    "-c first.c last.c",
    "-MD -c first.c last.c",
    "-MD -c first.c",
    "-MD -c first.c -ofirst.o",
    "-MD -c first.c -o ./first",
    "-MD first.c",
    "-MD -MF /dev/null -c first.c",
    "-MD -x c -c first.txt last.c",
    "-MD -c @sources",
    "@options -c first.c",
    "@nested -c first.c",
    "@preprocessor -c first.c",
]
FILES = {
    "first.c": "#include <host.h>\nint main() { return HOST; }",
    "first.txt": "#include <host.h>\nint main() { return HOST; }",
    "last.c": "int last;",
    "sources": "first.c last.c",
    "options": "-MMD -o first.o",
    "nested": "@options",
    "preprocessor": "-Wp,-MMD,first.d",
}
TOOLCHAINS = {
    "gcc": {},
    "ccache": {"launcher": "ccache"},
    "clang-19": {"cc": "clang-19", "launcher": "ccache"},
}


def host_files(workspace):
    run = forked_rock(workspace, "build", "--manifest", "m.json")
    assert run.code == 0, run.text
    (named,) = json.loads((workspace.root / "m.json").read_text())["outputs"]
    return named["result"].get("host_files", {})


@pytest.fixture
def headers(workspace, tmp_path):
    """Each command finds `host.h` in a folder of its own."""
    for name, text in FILES.items():
        workspace.write(f"p/{name}", f"{text}\n")
    files = [tmp_path / f"host{number}/host.h" for number in range(len(COMMANDS))]
    for file in files:
        workspace.write(file, "#define HOST 0\n")
    return files


@pytest.mark.parametrize("program", TOOLCHAINS)
def test_with_any_options_for_depfiles(workspace, headers, program):
    if not shutil.which(program):
        unavailable(f"{program} is not installed")
    commands = dict(zip(headers, COMMANDS, strict=True))
    lines = [f"cc -isystem {file.parent} {words}" for file, words in commands.items()]
    workspace.script("p", *(f'cd "$ROCK_SOURCE" && {line}' for line in lines))
    workspace.artifact("p")["build"]["toolchain"] = TOOLCHAINS[program]

    found = host_files(workspace)

    assert [words for file, words in commands.items() if str(file) not in found] == []


def test_listing_the_headers_leaves_sources_and_outputs_intact(workspace, headers):
    cc = f"cc -isystem {headers[0].parent}"
    workspace.script(
        "p",
        f'cd "$ROCK_SOURCE" && {cc} @options -c first.c && cc first.o -o app && ./app',
        f'cd "$ROCK_SOURCE" && bash -c "{cc} -MD -x c <(cat first.c) -o app" && ./app',
    )
    assert str(headers[0]) in host_files(workspace)


def test_with_a_depfile_that_the_topology_asks_for(workspace, headers):
    flags = ["-MMD", f"-isystem{headers[0].parent}"]
    workspace.script("p", 'cc -c "$ROCK_SOURCE/first.c"', build={"cflags": flags})
    assert str(headers[0]) in host_files(workspace)


def test_with_a_depfile_that_ninja_is_not_told_of(workspace, headers):
    compile_ = f"cc -isystem {headers[0].parent} -MD -MF x.o.d -o x.o -c ${{CMAKE_SOURCE_DIR}}"
    workspace.write(
        "p/CMakeLists.txt",
        f"""\
        cmake_minimum_required(VERSION 3.20)
        project(p NONE)
        add_custom_target(x ALL COMMAND {compile_}/first.c)
        install(FILES last.c DESTINATION share)
        """,
    )
    workspace.artifact("p", source={"path": "p"})
    assert str(headers[0]) in host_files(workspace)


@pytest.mark.parametrize("place", ["a response file", "the topology"])
def test_an_object_whose_depfile_omits_the_prefix_is_not_reused(workspace, place):
    kind = KINDS["-MMD hides a header of the prefix"]
    if place == "a response file":
        kind = replace(kind, flags="@SRC/options", files=kind.files | {"options": "-MMD"})
        project = Project(workspace, "cmake", [kind])
    else:
        project = Project(workspace, "cmake", [replace(kind, flags="")])
        workspace.artifact("p", build={"cflags": ["-MMD"]})
    assert forked_rock(workspace, "build").code == 0

    project.write("../dep/include/inner.h", 22)

    run = forked_rock(workspace, "build", "--verify")
    assert (run.code, run.status("p")) == (0, "built"), run.text
