"""Time rock beside its peers on one generated stack, and print the ratios with their spread.

Runs are interleaved, and each ratio is of two runs made one after the other. Turborepo is left out
unless --turbo names its native binary. Run this with the Python that rock is installed in.
"""

import argparse
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from stacks import Stack, commit

from tasks.fs.files import remove
from tasks.host.toolchain import bundled

ROCK = [shutil.which("rock", path=os.path.dirname(sys.executable)) or "rock"]
PYTHON = [sys.executable, "-c", "pass"]
CMAKE, NINJA = bundled("cmake"), bundled("ninja")
QUIET = {"TURBO_TELEMETRY_DISABLED": "1", "DO_NOT_TRACK": "1", "TURBO_NO_UPDATE_NOTIFIER": "1"}
edits = itertools.count(int(time.time()) % 10**8)


@dataclass
class Sample:
    seconds: float
    memory: int = 0
    cpu: float = 0.0
    written: float = 0.0
    """Megabytes."""
    output: str = ""

    def __add__(self, other: "Sample") -> "Sample":
        return Sample(self.seconds + other.seconds, cpu=self.cpu + other.cpu)


def timed(folder: Path, *command: str, store: Path | None = None) -> Sample:
    environment = os.environ | QUIET | {"ROCK_CACHE_DIR": f"{store or folder}-store"}
    environment["PATH"] = f"{os.path.dirname(NINJA)}:{environment['PATH']}"
    os.sync()  # A write counts only if its page was clean.
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        log.seek(0)
        output = log.read()
    if process.returncode:
        sys.exit(f"{command} failed in {folder}:\n{output[-2000:]}")
    return Sample(seconds, usage.ru_maxrss, sum(usage[:2]), usage.ru_oublock * 512e-6, output)


def rounds(count: int, **cases: Callable[[], Sample]) -> dict[str, list[Sample]]:
    rows = [[case() for case in cases.values()] for _ in range(count)]
    return dict(zip(cases, map(list, zip(*rows, strict=True)), strict=True))


def report(title: str, over: list[Sample], under: list[Sample], field: str = "seconds") -> None:
    top, bottom = ([getattr(each, field) for each in side] for side in (over, under))
    ratios = [a / b for a, b in zip(top, bottom, strict=True)]
    spread = f"({min(ratios):.2f} to {max(ratios):.2f})"
    figures = " / ".join(f"{statistics.median(side):.4g}" for side in (top, bottom))
    unit = {"memory": "KiB", "written": "MB"}.get(field, "s")
    print(f"{title:52} {statistics.median(ratios):7.2f}x {spread:20} {figures} {unit}", flush=True)


def edit(root: Path, name: str) -> None:
    """Another constant inside a function, and so other object code behind the same interface."""
    file = root / name / "src/f1.c"
    before, _, after = file.read_text().partition("return ")
    file.write_text(f"{before}return {next(edits)}{after.lstrip('0123456789')}")


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.stack = Stack(options.components)
        self.build = (*ROCK, "build", f"-j{options.jobs}")
        self.super_build = (NINJA, "-C", "build", f"-j{options.jobs}")

    def workspace(
        self, name: str, write: Callable[[Path], None], stack: Stack | None = None
    ) -> Path:
        root = self.folder / name
        if not root.exists():
            (stack or self.stack).write_sources(root)
            write(root)
            commit(root)
        return root

    def built(self) -> tuple[Path, Path]:
        ours = self.workspace("rock", self.stack.for_rock)
        theirs = self.workspace("super", self.stack.for_super_build)
        timed(ours, *self.build)
        timed(theirs, CMAKE, "-G", "Ninja", "-B", "build")
        timed(theirs, *self.super_build)
        return ours, theirs

    def clean(self) -> None:
        ours = self.workspace("rock", self.stack.for_rock)
        theirs = self.workspace("super", self.stack.for_super_build)
        second = self.workspace("second", self.stack.for_rock)

        def rock() -> Sample:
            for path in (ours / ".rock", f"{ours}-store", second / ".rock"):
                remove(path)
            return timed(ours, *self.build)

        def peer() -> Sample:
            remove(theirs / "build")
            configuring = timed(theirs, CMAKE, "-G", "Ninja", "-B", "build")
            return configuring + timed(theirs, *self.super_build)

        def checkout() -> Sample:
            return timed(second, *self.build, store=ours)

        times = rounds(self.options.clean_runs, rock=rock, second=checkout, peer=peer)
        report("clean build: rock / super-build", times["rock"], times["peer"])
        report("clean build / second checkout, warm store", times["rock"], times["second"])

    def null(self) -> None:
        ours, theirs = self.built()
        doit = self.workspace("doit", self.stack.for_doit)
        flat = self.workspace("ninja", self.stack.for_ninja)
        cases = {
            "rock": lambda: timed(ours, *self.build),
            "flat Ninja": lambda: timed(flat, NINJA),
            "super-build": lambda: timed(theirs, *self.super_build),
            "doit": lambda: timed(doit, sys.executable, "-m", "doit"),
        }
        if turbo := self.options.turbo:
            packages = self.workspace("turbo", self.stack.for_turborepo)
            cases["Turborepo"] = lambda: timed(
                packages, turbo, "run", "build", "--output-logs=none"
            )
        rounds(1, **cases)
        times = rounds(self.options.runs, **cases)
        report("nothing to do: rock / flat Ninja", times["rock"], times.pop("flat Ninja"))
        for name in list(times)[1:]:
            report(f"nothing to do: {name} / rock", times[name], times["rock"])

    def edits(self) -> None:
        ours, theirs = self.built()
        leaf = self.stack.names[-1]

        def after_edit(root: Path, name: str, *command: str) -> Sample:
            edit(root, name)
            return timed(root, *command)

        def inner() -> Sample:
            build = f"build/{leaf}-prefix/src/{leaf}-build"
            compiling = after_edit(theirs, leaf, NINJA, "-C", build)
            return Sample(compiling.seconds + timed(theirs, CMAKE, "--install", build).seconds)

        # Apart from the root's edits, since a leaf whose prefix has changed is configured again.
        after_edit(ours, leaf, *self.build)
        times = rounds(
            self.options.runs,
            leaf=lambda: after_edit(ours, leaf, *self.build),
            null=lambda: timed(ours, *self.build),
            inner=inner,
        ) | rounds(
            self.options.runs,
            root=lambda: after_edit(ours, "c0", *self.build),
            peer=lambda: after_edit(theirs, "c0", *self.super_build),
        )
        pairs = zip(times["leaf"], times["inner"], strict=True)
        share = [Sample(whole.seconds - own.seconds) for whole, own in pairs]
        report("edit in a leaf: rock's share / its null build", share, times["null"])
        report("body edit in the root: super-build / rock", times["peer"], times["root"])

    def scale(self) -> None:
        """With recipes that only copy, so that all the time is rock's."""
        roots, first = {}, {}
        for name, factor in (("small", 1), ("large", 10)):
            stack = Stack(self.options.components * factor)
            root = self.workspace(name, lambda at, s=stack: s.for_rock(at, compiling=False), stack)
            for path in (root / ".rock", f"{root}-store"):
                remove(path)
            roots[name], first[name] = root, [timed(root, *self.build)]

        def null(name: str) -> Callable[[], Sample]:
            return lambda: timed(roots[name], *self.build)

        def edited(name: str) -> Callable[[], Sample]:
            return lambda: (edit(roots[name], "c9"), timed(roots[name], *self.build))[1]

        for title, times in (
            ("first build", first),
            ("nothing to do", rounds(self.options.runs, small=null("small"), large=null("large"))),
            ("one edit", rounds(self.options.runs, small=edited("small"), large=edited("large"))),
        ):
            for field in ("seconds", "memory"):
                report(
                    f"ten times the size, {title}: {field}", times["large"], times["small"], field
                )

    def chain(self) -> None:
        def plan(length: int) -> Callable[[], Sample]:
            root = self.folder / f"chain-{length}"
            root.mkdir(exist_ok=True)
            (root / "BUILD_TOPOLOGY.toml").write_text(
                "".join(
                    f'[artifacts.a{n}]\nbuild.commands = ["true"]\n'
                    + (f'artifact_deps = ["a{n - 1}"]\n' if n else "")
                    for n in range(length)
                )
            )
            return lambda: (remove(root / ".rock"), timed(root, *self.build, "--dry-run"))[1]

        times = rounds(3, long=plan(5000), short=plan(500))
        report("planning a chain: 5,000 / 500", times["long"], times["short"])

    def start(self) -> None:
        cases = {"python": PYTHON, "rock --help": [*ROCK, "--help"]}
        if self.options.therock:
            cases["rock list"] = [*ROCK, "list", "-C", str(self.options.therock.resolve())]
        runs = {name: lambda c=command: timed(self.folder, *c) for name, command in cases.items()}
        times = rounds(3 * self.options.runs, **runs)
        for name in list(cases)[1:]:
            report(f"{name} / bare Python", times[name], times["python"])


def main() -> None:
    cases = ["clean", "null", "edits", "scale", "chain", "start"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=cases, help="default: all")
    parser.add_argument("--components", type=int, default=100)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--clean-runs", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--turbo", help="Turborepo's native binary")
    parser.add_argument("--therock", type=Path, help="a checkout of TheRock, for `rock list`")
    parser.add_argument("--keep", type=Path, help="a folder to generate into, and to use again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(exist_ok=True)
        bench = Bench(options, folder)
        for case in options.case or cases:
            getattr(bench, case)()


if __name__ == "__main__":
    main()
