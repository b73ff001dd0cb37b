"""rock init."""

import pytest

from tasks.init.discover import find_projects
from tasks.init.draft import draft

PROJECT = "cmake_minimum_required(VERSION 3.20)\nproject({} NONE)\n"


def edges(workspace):
    drafted = workspace.rock("init").json["artifacts"]
    assert workspace.rock("check").json["errors"] == []
    listed = workspace.rock("list").json["artifacts"]
    assert len(listed) == len(drafted)
    return {each["name"]: each["artifact_deps"] for each in listed}


def test_the_draft_builds_in_the_order_that_the_projects_need(workspace):
    workspace.write("libs/zed/ZConfig.cmake.in", "")
    workspace.write(
        "libs/zed/CMakeLists.txt",
        PROJECT.format("zed")
        + "install(FILES ZConfig.cmake.in DESTINATION lib/cmake/Z RENAME ZConfig.cmake)",
    )
    workspace.write("app/CMakeLists.txt", PROJECT.format("app") + "find_package(Z REQUIRED)")
    assert edges(workspace) == {"zed": [], "app": ["zed"]}
    assert workspace.rock("build", "--only", "app").statuses == {"zed": "built", "app": "built"}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("CMakeLists.txt", '\ufeffPROJECT(app)\r\nFIND_PACKAGE (\r\n  "Low" 1.0 REQUIRED)\r\n'),
        ("CMakeLists.txt", "project(app)\npkg_check_modules(other REQUIRED zlib low>=1.0)"),
        ("CMakeLists.txt", 'project(app)\nset(a "#") #[[\nfind_package(other)]] find_package(low)'),
        ("meson.build", "project('app')\ndependency('low', version: '>1') # dependency('other')"),
        ("configure.ac", "PKG_CHECK_MODULES([other], [liblow >= 1.0])\ndnl pkg-config --x other"),
        ("Makefile", "LIBS = $(shell pkg-config --libs low) # pkg-config --libs other\n"),
        ("pyproject.toml", '[project]\nname = "app"\ndependencies = ["low>=1"]\n'),
    ],
)
def test_edges_are_read_from_each_kind_of_build_file(workspace, file, text):
    for name in ("low", "other"):
        workspace.write(f"{name}/CMakeLists.txt", PROJECT.format(name))
    workspace.write(f"app/{file}", text.encode())
    assert edges(workspace) == {"low": [], "other": [], "app": ["low"]}


def test_a_name_leaves_out_the_version_of_its_folder(workspace):
    for folder in ("zlib-1.2.13", "sdl2", "lua-5.3", "lua-5.4"):
        workspace.write(f"{folder}/CMakeLists.txt", PROJECT.format("any"))
    assert edges(workspace).keys() == {"zlib", "sdl2", "lua", "lua-5.4"}


def test_a_cycle_loses_its_optional_edge_and_says_so(workspace):
    workspace.write("a/CMakeLists.txt", PROJECT.format("a") + "find_package(b)")
    workspace.write("b/CMakeLists.txt", PROJECT.format("b") + "find_package(a REQUIRED)")
    assert "would close a cycle" in workspace.plain("init", "--dry-run").stderr
    assert edges(workspace) == {"a": [], "b": ["a"]}


def test_odd_and_equal_folder_names_give_a_valid_topology(workspace):
    for folder in ("x/core", "y/Core", 'a "b": c=d', "größe", "x_core"):
        workspace.write(f"{folder}/Makefile", "")
    workspace.write("app/CMakeLists.txt", PROJECT.format("app") + "find_package(core)")
    assert "core may be any of" in workspace.plain("init", "--dry-run").stdout
    assert len(edges(workspace)) == 6


def test_the_parts_and_build_folders_of_one_project_are_not_projects(workspace):
    workspace.write("CMakeLists.txt", PROJECT.format("whole") + "message(${GPU_TARGETS})")
    workspace.write("src/CMakeLists.txt", "find_package(Boost)")
    workspace.write("docs/Makefile", "")
    workspace.write("build/CMakeCache.txt", "")
    workspace.write("build/_deps/gtest/CMakeLists.txt", PROJECT.format("gtest"))
    assert edges(workspace) == {"workspace": []}
    text = (workspace.root / "BUILD_TOPOLOGY.toml").read_text()
    assert "# no artifact provides: Boost" in text
    assert 'GPU_TARGETS = "${ROCK_TARGET}"' in text


def test_an_existing_topology_is_kept_and_an_empty_folder_is_refused(workspace):
    assert "no project" in workspace.plain("init", code=2).stderr
    workspace.write("a/Makefile", "")
    file = workspace.write("BUILD_TOPOLOGY.toml", "# mine\n")
    assert "exists" in workspace.plain("init", code=2).stderr
    assert "[artifacts.a]" in workspace.plain("init", "--dry-run").stdout
    assert file.read_text() == "# mine\n"


def test_what_the_toolchain_provides_is_not_reported_as_missing(workspace):
    finds = "find_package(Threads)\nfind_package(PkgConfig REQUIRED)\nfind_package(Boost)"
    workspace.write("a/CMakeLists.txt", PROJECT.format("a") + finds)
    workspace.write("b/meson.build", "project('b')\ndependency('threads')")
    comments = [
        x for x in workspace.plain("init", "--dry-run").stdout.splitlines() if "provides" in x
    ]
    assert comments == ["# no artifact provides: Boost"]


def test_the_drafted_suites_run_each_projects_own_tests(workspace):
    tests = "enable_testing()\nadd_test(good true)\nadd_test(bad false)\n"
    workspace.write("c/CMakeLists.txt", PROJECT.format("c") + tests)
    workspace.write(
        "m/meson.build",
        "project('m')\ntest('good', find_program('true'))\ntest('bad', find_program('false'))",
    )
    workspace.write("k/Makefile", "all:\ninstall:\ncheck:\n\ttest -f Makefile\n")
    workspace.write(
        "a/configure.ac", "AC_INIT(a,1)\nAM_INIT_AUTOMAKE(foreign)\nAC_OUTPUT(Makefile)"
    )
    workspace.write("a/Makefile.am", "TESTS = good bad\n")
    workspace.write("a/good", "#!/bin/sh\n", executable=True)
    workspace.write("a/bad", "#!/bin/sh\nexit 1\n", executable=True)
    workspace.write("none/CMakeLists.txt", PROJECT.format("none") + "# add_test(x y)")
    off = 'option(OFF_BUILD_TESTS "Build the tests" OFF)\nif(OFF_BUILD_TESTS)\n'
    workspace.write("off/CMakeLists.txt", PROJECT.format("off") + off + tests + "endif()")
    assert "# build.options.OFF_BUILD_TESTS = true" in workspace.rock("init").json["text"]

    run = workspace.rock("test", "--suite", "upstream", code=1)
    statuses = {s["artifact"]: s["status"] for s in run.json["steps"] if s["kind"] == "test"}
    assert statuses == {"a": "failed", "c": "failed", "m": "failed", "k": "passed"}
    assert (run.json["totals"]["passed"], run.json["totals"]["failed"]) == (4, 3)


@pytest.mark.parametrize(
    ("option", "default", "needed"),
    [
        ("A_BUILD_TESTS", "", ("A_BUILD_TESTS", True)),
        ("A_BUILD_TESTS", "ON", None),
        ("A_WITHOUT_TESTS", "OFF", None),
        ("DISABLE_TESTING", "on", ("DISABLE_TESTING", False)),
        ("MONO_TESTS", "OFF", ("MONO_TESTS", True)),
    ],
)
def test_an_option_may_turn_tests_on_or_off(workspace, option, default, needed):
    text = PROJECT.format("a") + f'option({option} "Help" {default})\nadd_test(good true)\n'
    workspace.write("a/CMakeLists.txt", text)
    assert [each.test_option for each in find_projects(workspace.root)] == [needed]


@pytest.mark.parametrize("tests", ["pkg", "tests"])
def test_a_drafted_pytest_suite_imports_the_built_package(workspace, tests):
    workspace.write("p/ext.c", "void *PyInit_ext(void) { return 0; }\n")
    workspace.write(
        "p/setup.py",
        """\
        from setuptools import Extension, setup
        setup(name="pkg", packages=["pkg"], ext_modules=[Extension("pkg.ext", ["ext.c"])])
        """,
    )
    for folder in ("pkg", tests):
        workspace.write(f"p/{folder}/__init__.py", "")
    test = "import importlib.util\ndef test_built():\n  assert importlib.util.find_spec('pkg.ext')"
    workspace.write(f"p/{tests}/test_built.py", test)
    workspace.rock("init")
    assert workspace.rock("test").json["totals"]["passed"] == 2


@pytest.mark.parametrize(
    ("file", "text", "drafted"),
    [
        ("CMakeLists.txt", "project(a LANGUAGES C Fortran)", True),
        ("meson.build", "project('a', 'fortran')", True),
        ("configure.ac", "AC_PROG_F77", True),
        ("Makefile", "a:\n\t$(FC) example.f90", True),
        ("CMakeLists.txt", "project(a C)", False),
    ],
)
def test_a_project_that_compiles_fortran_declares_the_compiler(tmp_path, file, text, drafted):
    (tmp_path / file).write_text(text)
    (tmp_path / "example.f90").touch()
    (artifact,) = draft(find_projects(tmp_path), "a").artifacts
    assert artifact.table["build"].get("tools") == (["gfortran"] if drafted else None)
