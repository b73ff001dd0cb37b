"""Measure which test programs run after an edit, and what observing them costs.

edits      rock beside running everything and beside Ninja's dependencies, over random edits
overhead   a suite's time beside that of a rock that does not observe
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from tasks.host.toolchain import bundled

HEADERS, PLUGINS, DATA_FILES = 40, 10, 40
PROGRAM = """\
#include "h{first}.h"
#include "h{second}.h"
int check_data(const char *), check_plugin(const char *), check_absent(const char *);
int own = {value};
int first = H{first}, second = H{second};
int main(void) {{ return own < 0 || first < 0 || second < 0 || {check}; }}
"""
# The library has the calls to libc, so that the programs need no system header.
LIBRARY = """\
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int version = {value};
int check_data(const char *path) {{
    int value = -1;
    FILE *file = fopen(path, "r");
    if (getenv("WORK_MS")) usleep(1000 * atoi(getenv("WORK_MS")));
    return version < 0 || !file || fscanf(file, "%d", &value) != 1 || value < 0;
}}
int check_plugin(const char *path) {{ return *(int *)dlsym(dlopen(path, RTLD_NOW), "value") < 0; }}
int check_absent(const char *path) {{ return !access(path, F_OK) && check_data(path); }}
"""
CMAKE = """\
cmake_minimum_required(VERSION 3.20)
project(app C)
enable_testing()
add_library(support SHARED support.c)
file(GLOB plugins RELATIVE ${CMAKE_SOURCE_DIR} plugin*.c)
foreach(file ${plugins})
  get_filename_component(name ${file} NAME_WE)
  add_library(${name} MODULE ${file})
endforeach()
file(GLOB tests RELATIVE ${CMAKE_SOURCE_DIR} test*.c)
foreach(file ${tests})
  get_filename_component(name ${file} NAME_WE)
  add_executable(${name} ${file})
  target_link_libraries(${name} support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}/data
                       ENVIRONMENT LD_LIBRARY_PATH=${CMAKE_BINARY_DIR})
endforeach()
install(FILES h0.h DESTINATION include)
"""
TOPOLOGY = """\
[artifacts.app]
source.path = "app"
tests.unit = { runner = "ctest", tree = "build", pass_env = ["WORK_MS"] }
"""
# The kinds of edit, with their weights.
KINDS = {"program": 25, "header": 25, "comment": 15, "data": 15, "plugin": 10, "new file": 7}
KINDS["library"] = 3


class Project:
    """Every file holds a number. A program fails if a number that reaches it is negative."""

    def __init__(self, root: Path, programs: int, everyone_reads_data: bool = False) -> None:
        self.root, self.source, self.programs = root, root / "workspace/app", programs
        self._everyone_reads_data = everyone_reads_data
        (self.source / "data").mkdir(parents=True)
        (self.source.parent / "BUILD_TOPOLOGY.toml").write_text(TOPOLOGY)
        (self.source / "CMakeLists.txt").write_text(CMAKE)
        for kind in ("program", "header", "data", "plugin", "library"):
            for number in range(self.count(kind)):
                self.write(kind, number, 0)

    def count(self, kind: str) -> int:
        counts = {"program": self.programs, "plugin": PLUGINS, "data": DATA_FILES, "library": 1}
        return (counts | {"new file": self.programs // 10}).get(kind, HEADERS)

    def write(self, kind: str, number: int, value: int) -> None:
        if kind == "comment":
            with (self.source / f"h{number}.h").open("a") as file:
                file.write(f"/* {value} */\n")
            return
        name, text = {
            "program": (f"test{number}.c", self._program(number, value)),
            "header": (f"h{number}.h", f"#define H{number} {value}\n"),
            "data": (f"data/{number}.txt", str(value)),
            "plugin": (f"plugin{number}.c", f"int value = {value};\n"),
            "new file": (f"data/override{number}.txt", str(value)),
            "library": ("support.c", LIBRARY.format(value=value)),
        }[kind]
        (self.source / name).write_text(text)

    def _program(self, number: int, value: int) -> str:
        chance = random.Random(number)
        first, second = chance.sample(range(HEADERS), 2)
        data = f'check_data("{chance.randrange(DATA_FILES)}.txt")'
        checks = [f'check_absent("override{number // 10}.txt")', *[data] * 4]
        checks += [f'check_plugin("libplugin{chance.randrange(PLUGINS)}.so")'] * 2 + ["0"] * 3
        check = data if self._everyone_reads_data else checks[number % 10]
        return PROGRAM.format(first=first, second=second, value=value, check=check)

    def rock(self, *arguments: str, **variables: str) -> dict:
        environment = {**os.environ, "ROCK_CACHE_DIR": str(self.root / "store"), **variables}
        command = [sys.executable, "-m", "rock", "test", "-j2", "--json", "--suite", "unit"]
        done = subprocess.run(
            [*command, *arguments], cwd=self.source.parent, env=environment, capture_output=True
        )
        assert done.returncode in (0, 1) and done.stdout, done.stderr.decode()
        return json.loads(done.stdout)

    def plain_build(self) -> set[str]:
        """The programs that Ninja links again, which are those that depend on the edit."""
        build = self.root / "plain"
        if not build.exists():
            ninja = f"-DCMAKE_MAKE_PROGRAM={bundled('ninja')}"
            configure = [bundled("cmake"), "-GNinja", ninja, "-S", self.source, "-B", build]
            subprocess.run(configure, check=True, capture_output=True)
        done = subprocess.run([bundled("ninja"), "-j2"], cwd=build, check=True, capture_output=True)
        return set(re.findall(r"Linking C executable (\w+)", done.stdout.decode()))

    def plain_failures(self) -> set[str]:
        build, names = self.root / "plain", [f"test{n}" for n in range(self.programs)]
        options = {"cwd": self.source / "data", "env": {"LD_LIBRARY_PATH": str(build)}}
        return {name for name in names if subprocess.call([build / name], **options)}


def edits(root: Path, programs: int, count: int) -> None:
    """One edit in four breaks something. That is undone and tested again, unmeasured."""
    project, chance = Project(root, programs), random.Random(0)
    project.plain_build()
    project.rock()
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    values: dict[tuple[str, int], int] = defaultdict(int)
    for turn in range(1, count + 1):
        (kind,) = chance.choices(list(KINDS), list(KINDS.values()))
        number, breaks = chance.randrange(project.count(kind)), chance.random() < 0.25
        project.write(kind, number, -turn if breaks else turn)
        by_ninja, failing = project.plain_build(), project.plain_failures()
        cases = project.rock()["cases"]
        assert len(cases) == programs
        by_rock = {case["name"] for case in cases if not case["cached"]}
        reported = {case["name"] for case in cases if case["status"] == "failed"}
        compiles = kind in ("program", "header", "comment", "library")
        row = {
            "edits": 1,
            "ninja ran": len(by_ninja),
            "rock ran": len(by_rock),
            "failures": len(failing),
            "ninja missed": len(failing - by_ninja),
            "rock missed": len(failing - reported),
            "false failures": len(reported - failing),
            "beyond ninja": len(by_rock - by_ninja) if compiles else 0,
        }
        for name in (kind, "all"):
            totals[name].update(row)
        if not breaks:
            values[kind, number] = turn
        elif kind != "comment":
            project.write(kind, number, values[kind, number])
            project.plain_build()
            project.rock()
    print(f"{'':10}" + "".join(f"{name:>16}" for name in row))
    for kind in (each for each in (*KINDS, "all") if each in totals):
        cells = dict(totals[kind])
        for name in ("ninja ran", "rock ran"):
            cells[name] = f"{cells[name] / cells['edits'] / programs:.1%}"
        print(f"{kind:10}" + "".join(f"{cells[name]:>16}" for name in row))


def overhead(root: Path, programs: int, runs: int, baseline: Path) -> None:
    """The shortest time of the suite's step, which includes recording the passes."""
    versions = {"observed": {}, "plain": {"PYTHONPATH": str(baseline.resolve())}}
    projects = {name: Project(root / name, programs, everyone_reads_data=True) for name in versions}
    for work in ("0", "100"):
        seconds: dict[str, list[float]] = defaultdict(list)
        for name in list(versions) * runs:
            steps = projects[name].rock("--rerun", WORK_MS=work, **versions[name])["steps"]
            seconds[name] += (each["seconds"] for each in steps if each["kind"] == "test")
        observed, plain = min(seconds["observed"]), min(seconds["plain"])
        print(
            f"{work:>4} ms a program: {observed:.2f} s observed, {plain:.2f} s not, "
            f"{observed / plain - 1:+.1%}, {1000 * (observed - plain) / programs:.1f} ms a program"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["edits", "overhead"])
    parser.add_argument("--programs", type=int, default=200)
    parser.add_argument("--count", type=int, help="Default: 100 edits, or 3 runs.")
    parser.add_argument("--baseline", type=Path, help="A checkout of bd88dbd, for overhead.")
    options = parser.parse_args()
    if options.what == "overhead" and not options.baseline:
        parser.error("overhead needs --baseline")
    with tempfile.TemporaryDirectory() as folder:
        if options.what == "edits":
            edits(Path(folder), options.programs, options.count or 100)
        else:
            overhead(Path(folder), options.programs, options.count or 3, options.baseline)
