"""A Fortran compiler is in the key of every build that uses it, and of no other."""

import shutil
import subprocess

import pytest

from support import unavailable
from support.forked import forked_rock

MODULE = "module numbers\n  integer, parameter :: answer = {}\nend module\n"
MAIN = "program app\n  use numbers\n  include 'more.inc'\n  print '(i0)', answer + more\nend\n"
BUILD_FILES = {
    "CMakeLists.txt": """\
        cmake_minimum_required(VERSION 3.20)
        project(app Fortran)
        add_executable(app app.f90 numbers.f90)
        install(TARGETS app)
    """,
    "meson.build": """\
        project('app', 'fortran')
        executable('app', 'app.f90', 'numbers.f90', install: true)
    """,
    "Makefile": """\
        app:
        \t$(FC) numbers.f90 app.f90 -o app
        install:
        \tinstall -D app $(DESTDIR)$(PREFIX)/bin/app
    """,
}


@pytest.fixture
def project(workspace):
    if not shutil.which("gfortran"):
        unavailable("gfortran is not installed")
    workspace.write("app/numbers.f90", MODULE.format(1))
    workspace.write("app/more.inc", "integer, parameter :: more = 10\n")
    workspace.write("app/app.f90", MAIN)
    workspace.artifact("app", source={"path": "app"})
    return workspace


def printed(workspace):
    run = forked_rock(workspace, "prefix", "app")
    assert run.code == 0, run.text
    return int(subprocess.check_output([f"{run.json['prefix']}/bin/app"]))


@pytest.mark.parametrize("name", BUILD_FILES)
def test_the_compiler_must_be_declared_and_each_edit_reaches_the_program(project, name):
    project.write(f"app/{name}", BUILD_FILES[name])
    run = forked_rock(project, "build")
    assert run.code == 1
    assert "which is not in its key" in run.text

    project.artifact("app", build={"tools": ["gfortran"]})
    assert printed(project) == 11
    project.write("app/numbers.f90", MODULE.format(2))
    assert printed(project) == 12
    project.write("app/more.inc", "integer, parameter :: more = 20\n")
    assert printed(project) == 22


def test_the_key_covers_the_program_behind_the_driver(project):
    real = subprocess.check_output(["gfortran", "-print-prog-name=f951"], text=True).strip()
    f951 = project.write("own/f951", f'#!/bin/sh\nexec {real} "$@"\n', executable=True)
    driver = f'#!/bin/sh\nexec {shutil.which("gfortran")} -B{f951.parent} "$@"\n'
    project.write("own/gfortran", driver, executable=True)
    project.write("app/Makefile", BUILD_FILES["Makefile"])
    project.artifact("app", build={"tools": ["own/gfortran"]})
    assert forked_rock(project, "test").status("app", "test") == "passed"
    project.append("own/f951", "# another version\n")
    assert "toolchain gfortran changed" in forked_rock(project, "build").step("app")["reason"]
