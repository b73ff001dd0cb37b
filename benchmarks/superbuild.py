"""Import examples/superbuild, check that its program prints the same, and time both builds.

Times are the CPU seconds of a command and its children, as the median of interleaved runs.
Run this with the Python that rock is installed in.
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples/superbuild"


def run(folder: Path, *command: str) -> tuple[float, str]:
    """The command's CPU seconds and output."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        sys.exit(f"{command} failed in {folder}:\n{(done.stdout + done.stderr)[-3000:]}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mirror", help="the base URL of a Debian mirror")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
        os.environ["ROCK_CACHE_DIR"] = f"{scratch}/store"
        top, define = Path(scratch, "source"), f"-DMIRROR={options.mirror.rstrip('/')}"
        shutil.copytree(EXAMPLE, top)
        run(top, "cmake", "-B", "../build", "-G", "Ninja", define)
        run(top, "rock", "init", "--", define)
        print((top / "BUILD_TOPOLOGY.toml").read_text())

        builds = {
            "super-build": ("ninja", "-j2", "-C", "../build"),
            "rock": ("rock", "build", "-j2"),
        }
        print(f"{'CPU seconds':12}", *(f"{name:>12}" for name in builds))
        for case, runs in (("clean", 1), ("null", options.runs), ("edit app.c", options.runs)):
            samples = []
            for number in range(runs):
                if case.startswith("edit"):
                    with (top / "app/app.c").open("a") as file:
                        file.write(f"int edit{number};\n")
                samples.append([run(top, *command)[0] for command in builds.values()])
            medians = map(statistics.median, zip(*samples, strict=True))
            print(f"{case:12}", *(f"{each:12.2f}" for each in medians))

        theirs = run(top, "../build/stage/bin/app")[1]
        if (ours := run(top, "rock", "run", "app", "--", "app")[1]) != theirs:
            sys.exit(f"the programs differ:\n{theirs}{ours}")
        print(f"\nBoth programs print {ours}", end="")


if __name__ == "__main__":
    main()
