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
from peers import CMAKE, ROCK, Bench, Sample, edit, edits, report, rounds, timed
from stacks import Stack, commit

import topology
from tasks.fs.files import remove

REPOSITORY = Path(__file__).resolve().parents[1]
LAST_LINE = re.compile(r"nothing to do|\d+ (built|cached|failed)")
CONFIGURE = f"{CMAKE} -G Ninja -DCMAKE_INSTALL_PREFIX={{root}}/own/prefix"
# For each artifact: the file to edit, and how its own tool configures and installs it.
OWN_TOOLS = {
    "googletest": (
        "googletest/src/gtest_main.cc",
        CONFIGURE + " -DBUILD_GMOCK=OFF -DCMAKE_POSITION_INDEPENDENT_CODE=ON ../src",
        "ninja -j{jobs} install",
    ),
    "composable-kernel": (
        "codegen/src/utils.cpp",
        CONFIGURE + " -DROCK_SOURCE={root}/src ../stack/composable-kernel/host",
        "ninja -j{jobs} install",
    ),
    "sysdeps-hwloc": (
        "hwloc/bind.c",
        "../src/configure --prefix={root}/own/prefix CFLAGS=-O2 {options}",
        "make -j{jobs} install",
    ),
}
SAME_WORK = """[artifacts.sysdeps-hwloc.build]
autoreconf = false
post_install = []
"""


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
        os.sync()
        began, before = time.perf_counter(), self._used()
        save()
        self.wait_for_run("built")
        seconds = time.perf_counter() - began
        self.wait_until_idle()
        cpu, written = (now - then for now, then in zip(self._used(), before, strict=True))
        return Sample(seconds, cpu=cpu, written=written)

    def _used(self) -> tuple[float, float]:
        """By the watcher, and by the children that have ended."""
        return sum(self.process.cpu_times()[:4]), self.process.io_counters().write_bytes / 1e6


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

    def native(self) -> None:
        """Real components, each beside its own tool: a clean build, then one edited line."""
        for name in self.options.artifact or OWN_TOOLS:
            self._beside_its_tool(name, *OWN_TOOLS[name])

    def _beside_its_tool(self, name: str, edited: str, configure: str, install: str) -> None:
        root = self.folder / f"native-{name}"
        remove(root)
        shutil.copytree(REPOSITORY / "stack", root / "stack")
        shutil.copy(REPOSITORY / "BUILD_TOPOLOGY.toml", root)
        timed(root, *ROCK, "develop", name, store=self.folder / "sources")
        artifact = topology.load(REPOSITORY).artifacts[name]
        copy_sources(root / "develop" / name / artifact.source.subdir, root / "src")
        remove(root / "develop")
        remove(root / "rock.local.toml")
        (root / "rock.toml").write_text(SAME_WORK)
        build = (*self.build, "--only", name, "--source", f"{name}=src")
        table = artifact.build
        options = [f"{k}={'no' if v is False else v}" for k, v in table.options.items()]
        words = {
            "root": root,
            "jobs": self.options.jobs,
            "options": shlex.join([*table.args, *options]),
        }

        def own_tool(*lines: str) -> Sample:
            return timed(root / "own", "sh", "-ec", "; ".join(lines).format(**words))

        def rock() -> Sample:
            for path in (root / ".rock", f"{root}-store"):
                remove(path)
            return timed(root, *build)

        def peer() -> Sample:
            remove(root / "own")
            (root / "own").mkdir()
            return own_tool(configure, install)

        def after_edit() -> Sample:
            with (root / "src" / edited).open("a") as file:
                file.write(f"int edit_{next(edits)};\n")
            return timed(root, *build)

        times = rounds(self.options.clean_runs, rock=rock, peer=peer)
        report(f"{name}, clean, CPU: rock / its tool", times["rock"], times["peer"], "cpu")
        times = rounds(self.options.runs, rock=after_edit, peer=lambda: own_tool(install))
        report(f"{name}, one line, CPU: rock / its tool", times["rock"], times["peer"], "cpu")


def copy_sources(checkout: Path, destination: Path) -> None:
    """With one mtime for all files, so that automake regenerates nothing."""
    shutil.copytree(checkout, destination, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    for file in destination.rglob("*"):
        os.utime(file, (10**9, 10**9), follow_symlinks=False)


def main() -> None:
    cases = ["googletest", "native", "watched-scale", "leaks"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=cases, help="default: all")
    parser.add_argument("--components", type=int, default=100, help="of 200 files each")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--clean-runs", type=int, default=2, help="for native")
    parser.add_argument("--builds", type=int, default=1000, help="for leaks")
    parser.add_argument("--artifact", action="append", choices=OWN_TOOLS, help="for native")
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
