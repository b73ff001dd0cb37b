"""Measure how many calls one observer answers, and how many a real compile asks of it.

The compile's calls are counted with strace. The observer is timed in a real `rock build`, of many
processes that only look for paths.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from peers import ROCK, timed

# The observer reports a missing path each time, so these are its dearest calls.
LOOKER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int count, char **arguments) {
    char path[99];
    for (int i = 0; i < atoi(arguments[1]); i++) {
        sprintf(path, "/usr/include/missing/%d.h", i % 5000);
        access(path, R_OK);
    }
}
"""


def seconds_to_build(root: Path, calls: int, processes: int) -> float:
    line = f"for each in $(seq {processes}); do {root}/looker {calls // processes} & done; wait"
    (root / "BUILD_TOPOLOGY.toml").write_text(f"[artifacts.looks]\nbuild.commands = ['{line}']\n")
    return timed(root, *ROCK, "build").seconds


def calls_of_compile(root: Path, command: list[str]) -> tuple[int, float]:
    """The calls that take a path, and the compile's CPU time when it is not traced."""
    subprocess.run(["strace", "-f", "-e", "%file", "-o", "calls", *command], cwd=root, check=True)
    return len((root / "calls").read_text().splitlines()), timed(root, *command).cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=500_000)
    parser.add_argument("--processes", type=int, default=192)
    parser.add_argument("--googletest", default="/usr/src/googletest/googletest")
    parser.add_argument("--compiler", action="append", help="default: c++")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (root := Path(scratch, "work")).mkdir()
        subprocess.run(
            ["cc", "-xc", "-", "-o", root / "looker"], input=LOOKER, text=True, check=True
        )
        seconds_to_build(root, 1, 1)
        idle = seconds_to_build(root, 0, options.processes)
        rate = options.calls / (seconds_to_build(root, options.calls, options.processes) - idle)
        print(f"one observer answers {rate:,.0f} calls a second from {options.processes} processes")
        top = options.googletest
        arguments = ["-O2", "-c", f"-I{top}", f"-I{top}/include", f"{top}/src/gtest-port.cc"]
        for compiler in options.compiler or ["c++"]:
            calls, seconds = calls_of_compile(root, [compiler, *arguments])
            print(f"a compile by {compiler} makes {calls} calls in {seconds:.1f} s of CPU")
            print(f"so one observer keeps up with {rate * seconds / calls:.0f} such compiles")


if __name__ == "__main__":
    main()
