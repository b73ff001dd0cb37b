"""clangd and gdb show the user's own files."""

import json
import shlex
import subprocess

import pytest

from support.desk import clangd, program, three_systems
from support.forked import forked_rock
from support.workspace import Workspace


@pytest.fixture(scope="module")
def checkouts(tmp_path_factory):
    """One that compiled everything, and one that took everything from the store."""
    top = tmp_path_factory.mktemp("desk")
    found = {}
    for name, status in (("first", "built"), ("second checkout", "cached")):
        found[name] = workspace = three_systems(Workspace(top / name, top / "store"), top)
        workspace.commit()
        assert set(forked_rock(workspace, "ide").statuses.values()) == {status}
    return found


@pytest.fixture(params=["first", "second checkout"])
def checkout(checkouts, request):
    return checkouts[request.param]


def database(workspace):
    entries = json.loads((workspace.root / "compile_commands.json").read_text())
    return {each["file"].removeprefix(f"{workspace.root}/"): each for each in entries}


def test_clangd_has_no_complaint_and_leads_to_a_dependencys_source(checkout):
    root, pinned = checkout.root, checkout.root / ".rock/files/pinned/source"
    app, middle = root / "app/app.c", root / "middle/middle.c"
    assert set(database(checkout)) == {
        *("app/app.c", "app/other.c", "middle/middle.c"),
        ".rock/files/pinned/source/src/pinned.c",
    }
    with clangd(checkout) as editor:
        for file in (app, middle):
            assert editor.diagnostics(file) == []
        assert editor.definition(app, "twice(") == (root / "middle/api/middle.h").as_uri()
        assert editor.definition(app, "middle/middle.h") == (root / "middle/api/middle.h").as_uri()
        assert editor.definition(middle, "pinned(") == (pinned / "include/pinned.h").as_uri()
        assert editor.diagnostics(pinned / "src/pinned.c") == []


def gdb_stops_everywhere(checkout, start):
    """`start` gets gdb's command line, which lacks only the program, and returns the output."""
    places = {
        "app/app.c:4": "int n = twice(",
        "middle/middle.c:5": "calloc(4, 1)",
        ".rock/files/pinned/source/src/pinned.c:4": "return text[at]",
        "middle/api/middle.h:5": "return n * MIDDLE_VERSION",
    }
    script = ["set breakpoint pending on"]
    script += [f"break '{checkout.root}/{place.replace(':', chr(39) + ':')}" for place in places]
    script += ["run", *["continue"] * len(places)]
    words = (word for line in script for word in ("-ex", line))
    shown = start([program("gdb"), "-batch", "-nx", *words, "--args"])
    assert all(line in shown for line in places.values()), shown
    assert "2 app/app.c middle/middle.c" in shown


def test_gdb_stops_at_absolute_paths_and_lists_the_source(checkout):
    folder = checkout.root / "middle/api"
    gdb_stops_everywhere(
        checkout, lambda gdb: checkout.plain("run", "app", "--", *gdb, "app", cwd=folder).text
    )


@pytest.mark.parametrize("through", ["shell", "wrapper"])
def test_gdb_needs_no_set_up_however_rock_starts_it(workspace, tmp_path, through):
    three_systems(workspace, tmp_path)
    workspace.artifact("app", tests={"smoke": {"command": "app"}})
    forked_rock(workspace, "build")
    starts = {
        "shell": lambda gdb: ("shell", "app", "--build", "--", *gdb, "./app"),
        "wrapper": lambda gdb: ("test", "--only", "app", "--wrapper", shlex.join(gdb)),
    }
    gdb_stops_everywhere(workspace, lambda gdb: workspace.plain(*starts[through](gdb)).text)


@pytest.mark.parametrize(("command", "code"), [("app", 0), ("app past", 1)])
def test_under_gdb_a_sanitized_program_decides_the_result(workspace, tmp_path, command, code):
    three_systems(workspace, tmp_path)
    workspace.artifact("app", tests={"smoke": {"command": command}})
    workspace.tables["profiles"]["default"]["sanitize"] = ["address"]
    gdb = f"{program('gdb')} -batch -nx -ex run --args"
    run = workspace.plain("test", "--only", "app", "--wrapper", gdb, code=code)
    assert ("heap-buffer-overflow" in run.text) == bool(code)


def test_what_rock_ide_writes_is_no_change(checkout):
    assert checkout.git("status", "--porcelain") == ""
    assert forked_rock(checkout, "affected", "--base", "HEAD").json["build"] == []


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_a_makefile_at_the_root_keeps_its_key_and_its_database(workspace, compiler):
    workspace.write("src/a.c", '#include "made.h"\nint main(void) { return puts(__FILE__) < 0; }\n')
    workspace.write(
        "Makefile",
        "all:\n\techo '#include <stdio.h>' > src/made.h\n"
        "\tcd src && for f in *.c; do cc -g -c $$f; done && cc *.o -o a\n"
        "install:\n\tinstall -D src/a $(DESTDIR)$(PREFIX)/bin/a\n",
    )
    workspace.artifact("a", source={"path": "."}, build={"toolchain": {"cc": program(compiler)}})
    key = forked_rock(workspace, "ide").step("a")["key"]
    workspace.write(".cache/clangd/index/a.idx", "")
    assert forked_rock(workspace, "build").step("a")["key"] == key
    assert workspace.plain("run", "a", "--", "a").stdout == "src/a.c\n"
    with clangd(workspace) as editor:
        assert editor.diagnostics(workspace.root / "src/a.c") == []

    workspace.write("src/b.c", "int b;\n")
    forked_rock(workspace, "build")
    for _ in range(2):  # The second entry empties the build directory.
        workspace.plain("shell", "a", "--build", "--", "true")
    assert set(database(workspace)) == {"src/a.c", "src/b.c"}


def test_each_source_of_a_unity_build_has_its_own_artifacts_command(workspace):
    workspace.program("one", value="ONE")
    workspace.append("one/CMakeLists.txt", "target_compile_definitions(one PRIVATE ONE=1)\n")
    workspace.artifact("one", build={"options": {"CMAKE_UNITY_BUILD": True}})
    workspace.write("two/two.c", "int main(void) { return TWO; }\n")
    workspace.write("two/more.c", "int more = TWO;\n")
    program = "executable('two', 'two.c', 'more.c', c_args: '-DTWO=0', install: true)"
    workspace.write("two/meson.build", f"project('two', 'c')\n{program}\n")
    workspace.artifact("two", source={"path": "two"}, build={"options": {"unity": "on"}})
    assert forked_rock(workspace, "ide").code == 0
    assert set(files := database(workspace)) == {"one/one.c", "two/two.c", "two/more.c"}
    with clangd(workspace) as editor:
        assert [editor.diagnostics(workspace.root / each) for each in files] == [[], [], []]


def test_an_artifact_that_does_not_compile_has_its_commands(workspace):
    workspace.program("app", value="undeclared")
    assert forked_rock(workspace, "ide", "--configure-only").code == 0
    (entry,) = database(workspace).values()
    done = subprocess.run(entry["arguments"], cwd=entry["directory"], capture_output=True)
    assert f"{workspace.root}/app/app.c:2:".encode() in done.stderr

    forked_rock(workspace, "clean")
    assert forked_rock(workspace, "ide").code == 1
    assert list(database(workspace)) == ["app/app.c"]


def test_a_database_of_the_users_own_is_not_replaced(workspace):
    workspace.script("a")
    own = workspace.write("compile_commands.json", "[]")
    run = forked_rock(workspace, "ide")
    assert run.code == 2 and "rock did not write it" in run.stderr
    assert own.read_text() == "[]"
