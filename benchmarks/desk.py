"""Time the edit-and-build loop beside its peers, with and without `rock watch`.

Runs are interleaved, as in peers.py. Under `watch`, the time is from the save to the run's last
line. Run this with the Python that rock is installed in.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from peers import CMAKE, NINJA, ROCK, Bench, Sample, edit, edits, report, rounds, timed
from stacks import Stack, commit

import topology
from tasks.fs.files import remove

REPOSITORY = Path(__file__).resolve().parents[1]
LAST_LINE = re.compile(r"nothing to do|\d+ (built|cached|failed)")
# The default profile, each artifact with a header that most of its objects include.
HEADERS = {
    "composable-kernel": "codegen/include/ck/host/stringutils.hpp",
    "sysdeps-hwloc": "include/private/misc.h",
    "half": "include/half.hpp",
}


class Watch:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        self.process, self._lines = psutil.Process(process.pid), process.stdout

    def wait_for_run(self, wanted: str = "") -> None:
        for line in self._lines:
            if "failed" in line or line.startswith("warning"):
                print(line, end="", file=sys.stderr)
            if LAST_LINE.match(line) and wanted in line:
                return
        sys.exit("rock watch has ended")

    def wait_until_idle(self) -> None:
        while self.process.children() or self.process.status() != psutil.STATUS_SLEEPING:
            time.sleep(0.01)

    def after(self, save: Callable[[], None]) -> Sample:
        began = time.perf_counter()
        save()
        self.wait_for_run("built")
        sample = Sample(time.perf_counter() - began)
        self.wait_until_idle()
        return sample


@contextmanager
def watching(root: Path, jobs: int) -> Iterator[Watch]:
    environment = os.environ | {"ROCK_CACHE_DIR": f"{root}-store"}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = [*ROCK, "watch", f"-j{jobs}"]
    with subprocess.Popen(command, cwd=root, env=environment, text=True, **streams) as process:
        try:
            watch = Watch(process)
            watch.wait_for_run()
            watch.wait_until_idle()
            yield watch
        finally:
            process.terminate()


class Desk(Bench):
    def googletest(self) -> None:
        """The edited file is one line that is added to gtest_main, so the compile is short."""
        ours, watched, theirs = (self.folder / f"gtest-{n}" for n in ("rock", "watch", "ninja"))

        def save(root: Path) -> None:
            (root / "src/small.cc").write_text(f"int small() {{ return {next(edits)}; }}\n")

        for root in (each for each in (ours, watched, theirs) if not each.exists()):
            shutil.copytree(self.options.googletest, root / "src")
            with (root / "src/CMakeLists.txt").open("a") as file:
                file.write("target_sources(gtest_main PRIVATE ${CMAKE_SOURCE_DIR}/small.cc)\n")
            save(root)
            (root / "BUILD_TOPOLOGY.toml").write_text(
                '[artifacts.googletest]\nsource.path = "src"\n'
                'build = { build_type = "None", options = { BUILD_GMOCK = false } }\n'
            )
            commit(root)
        options = ("-DBUILD_GMOCK=OFF", f"-DCMAKE_INSTALL_PREFIX={theirs}/build/prefix")
        timed(theirs, CMAKE, "-G", "Ninja", "-S", "src", "-B", "build", *options)
        with watching(watched, self.options.jobs) as watch:
            cases = {
                "rock": lambda: (save(ours), timed(ours, *self.build))[1],
                "watch": lambda: watch.after(lambda: save(watched)),
                "ninja": lambda: (save(theirs), timed(theirs, *self.super_build, "install"))[1],
            }
            rounds(2, **cases)
            times = rounds(self.options.runs, **cases)
        report("one edit in googletest: rock / ninja install", times["rock"], times["ninja"])
        report("one edit in googletest: rock watch / ninja install", times["watch"], times["ninja"])

    def copying(self, name: str, components: int) -> Path:
        """A stack whose recipes only copy, so that all the time is rock's."""
        stack = Stack(components)
        return self.workspace(name, lambda root: stack.for_rock(root, compiling=False), stack)

    def watched_null(self) -> None:
        ours = self.copying("small", self.options.components)
        flat = self.workspace("ninja", self.stack.for_ninja)
        cases = {"rock": lambda: timed(ours, *self.build), "ninja": lambda: timed(flat, NINJA)}
        rounds(2, **cases)
        alone = rounds(self.options.runs, **cases)
        with watching(ours, self.options.jobs):
            rounds(1, **cases)
            times = rounds(self.options.runs, **cases)
        report("nothing to do: rock / flat Ninja", alone["rock"], alone["ninja"])
        report(
            "nothing to do, with watch running: rock / flat Ninja", times["rock"], times["ninja"]
        )

    def watched_scale(self) -> None:
        """The last component is a leaf in both stacks."""
        count, jobs = self.options.components, self.options.jobs
        small, large = self.copying("small", count), self.copying("large", 10 * count)
        with watching(small, jobs) as on_small, watching(large, jobs) as on_large:
            cases = {
                "small": lambda: on_small.after(lambda: edit(small, f"c{count - 1}")),
                "large": lambda: on_large.after(lambda: edit(large, f"c{10 * count - 1}")),
            }
            rounds(2, **cases)
            times = rounds(self.options.runs, **cases)
        report("one edit under watch: ten times the files", times["large"], times["small"])

    def leaks(self) -> None:
        root = self.copying("tiny", 3)
        with watching(root, self.options.jobs) as watch:
            for number in range(1, self.options.builds + 1):
                watch.after(lambda: edit(root, "c2"))
                if number in (10, self.options.builds):
                    memory, files = watch.process.memory_info().rss, watch.process.num_fds()
                    print(f"after {number} builds: {memory >> 10} KiB, {files} descriptors")

    def real_stack(self) -> None:
        """ccache is emptied before each clean build, as rock's store is."""
        names = self.options.artifact or list(HEADERS)
        ours, theirs = self.folder / "stack-rock", self.folder / "stack-super"
        for root in (ours, theirs):
            remove(root)
            shutil.copytree(REPOSITORY / "stack", root / "stack")
            shutil.copy(REPOSITORY / "BUILD_TOPOLOGY.toml", root)
        for name in names:
            timed(theirs, *ROCK, "develop", name, store=self.folder / "stack-sources")
            subdir = topology.load(REPOSITORY).artifacts[name].source.subdir
            for root in (ours, theirs):
                copy_sources(theirs / "develop" / name / subdir, root / "src" / name)
        write_super_build(theirs, names)
        sources = [word for name in names for word in ("--source", f"{name}=src/{name}")]
        build = (*self.build, "--only", ",".join(names), *sources)
        cached = ("env", f"CCACHE_DIR={theirs}/build/ccache", "CC=ccache cc", "CXX=ccache c++")

        def rock() -> Sample:
            for path in (ours / ".rock", f"{ours}-store"):
                remove(path)
            return timed(ours, *build)

        def peer() -> Sample:
            remove(theirs / "build")
            configuring = timed(theirs, CMAKE, "-G", "Ninja", "-B", "build")
            return Sample(configuring.seconds + timed(theirs, *cached, *self.super_build).seconds)

        def after_edit(root: Path, *command: str) -> Sample:
            with (root / "src" / names[0] / HEADERS[names[0]]).open("a") as header:
                header.write(f"typedef int edit_{next(edits)};\n")
            return timed(root, *command)

        times = rounds(self.options.clean_runs, rock=rock, peer=peer)
        report("the ROCm stack, clean: rock / super-build", times["rock"], times["peer"])
        times = rounds(
            self.options.clean_runs,
            rock=lambda: after_edit(ours, *build),
            peer=lambda: after_edit(theirs, *cached, *self.super_build),
        )
        report("the ROCm stack, a header edit: rock / super-build", times["rock"], times["peer"])


def copy_sources(checkout: Path, destination: Path) -> None:
    """With one mtime for all files, so that automake regenerates nothing."""
    shutil.copytree(checkout, destination, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    for file in destination.rglob("*"):
        os.utime(file, (10**9, 10**9), follow_symlinks=False)


def write_super_build(root: Path, names: list[str]) -> None:
    """The same recipes as ExternalProjects. make has no jobserver here, so it is given -j."""
    hwloc = topology.load(REPOSITORY).artifacts["sysdeps-hwloc"].build
    options = [f"{k}={'no' if v is False else v}" for k, v in hwloc.options.items()]
    prefix = root / "build/prefix"
    steps = {
        "composable-kernel": f"SOURCE_DIR {root}/stack/composable-kernel/host CMAKE_ARGS "
        f"-DROCK_SOURCE={root}/src/composable-kernel -DCMAKE_INSTALL_PREFIX={prefix}",
        "sysdeps-hwloc": f"SOURCE_DIR {root}/src/sysdeps-hwloc CONFIGURE_COMMAND "
        f"<SOURCE_DIR>/configure --prefix={prefix} CFLAGS=-O2 {shlex.join([*hwloc.args, *options])}"
        f" BUILD_COMMAND make -j{os.cpu_count()} INSTALL_COMMAND make install",
        "half": f'SOURCE_DIR {root}/src/half CONFIGURE_COMMAND "" BUILD_COMMAND "" '
        f"INSTALL_COMMAND install -D -t {prefix}/include/half <SOURCE_DIR>/include/half.hpp",
    }
    (root / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(super NONE)\ninclude(ExternalProject)\n"
        + "".join(f"ExternalProject_Add({name} {steps[name]} BUILD_ALWAYS ON)\n" for name in names)
    )


def main() -> None:
    cases = ["googletest", "watched-null", "watched-scale", "leaks", "real-stack"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=cases, help="default: all")
    parser.add_argument("--components", type=int, default=100, help="of 200 files each")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--clean-runs", type=int, default=2, help="for real-stack")
    parser.add_argument("--builds", type=int, default=1000, help="for leaks")
    parser.add_argument("--artifact", action="append", choices=HEADERS, help="for real-stack")
    parser.add_argument("--googletest", type=Path, default=Path("/usr/src/googletest"))
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--keep", type=Path, help="a folder to generate into, and to use again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(exist_ok=True)
        desk = Desk(options, folder)
        for case in options.case or cases:
            getattr(desk, case.replace("-", "_"))()


if __name__ == "__main__":
    main()
