"""Measure `rock affected`.

speed         10,000 changed files on 2,000 artifacts, beside git's own diff and `rock list`
shares DATA   how much of TheRock its real commits select, beside TheRock's own analysis
"""

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tasks.statcache.git import git
from tasks.vcs.impact import side_of
from tasks.vcs.trees import WorkingTree, files_in
from topology import load
from topology.affected.change import Change
from topology.affected.diff import Revision
from topology.affected.impact import impact_of
from topology.graph.options import choose

ROCK = [sys.executable, "-m", "rock"]


def write_stack(root: Path, artifacts: int, files: int, content: str) -> None:
    """Each artifact has a folder, a glob of its own, and up to three dependencies."""
    chance, tables = random.Random(0), []
    for number in range(artifacts):
        deps = [f"a{each}" for each in chance.sample(range(number), min(number, 3))]
        tables.append(
            f'[artifacts.a{number}]\nsource.path = "libs/a{number}"\n'
            f'inputs = ["cmake/a{number}/*.cmake"]\nartifact_deps = {json.dumps(deps)}\n'
        )
    (root / "BUILD_TOPOLOGY.toml").write_text("\n".join(tables))
    for number in range(files):
        name, turn = f"a{number % artifacts}", number // artifacts
        file = root / (f"cmake/{name}/0.cmake" if turn == 4 else f"libs/{name}/src/{turn}.c")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content)


def commit(root: Path) -> None:
    git(root, "add", "-A")
    git(root, "-c", "user.name=rock", "-c", "user.email=rock@example.invalid", "commit", "-qm.")


def timed(root: Path, command: list[str], runs: int) -> dict[str, float]:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    samples = []
    for _ in range(runs):
        wall, used = time.perf_counter(), cpu()
        subprocess.run(command, cwd=root, stdout=subprocess.DEVNULL, check=True)
        samples.append((time.perf_counter() - wall, cpu() - used))
    walls, cpus = zip(*samples, strict=True)
    return {"wall": round(statistics.median(walls), 3), "cpu": round(statistics.median(cpus), 3)}


def speed(artifacts: int, files: int, runs: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        git(root, "init", "-q")
        for content in ("before", "after"):
            write_stack(root, artifacts, files, content)
            commit(root)
        git(root, "repack", "-adq")
        question = [*ROCK, "affected", "--json", "--base", "HEAD~1"]
        answer = json.loads(subprocess.check_output(question, cwd=root))
        if answer["everything"] or len(answer["owners"]) != min(artifacts, files):
            sys.exit("the answer is wrong")
        times = {
            "rock affected, two commits": timed(root, [*question, "--head", "HEAD"], runs),
            "rock affected, working tree": timed(root, question, runs),
            "rock list": timed(root, [*ROCK, "list", "--json"], runs),
            "git diff": timed(root, ["git", "diff", "--name-only", "HEAD~1"], runs),
        }
    ours = times["rock affected, working tree"]["cpu"]
    ratios = {f"to {n}": round(ours / times[n]["cpu"], 1) for n in ("rock list", "git diff")}
    return {"artifacts": artifacts, "files": files, "seconds": times, "cpu ratio": ratios}


def shares(data: Path) -> dict[str, object]:
    """An artifact counts if either platform selects it, since upstream's figure knows none."""
    root = (data / "checkout").resolve()
    stack, tree = load(root), WorkingTree(root)
    sides = [
        side_of(
            root / "BUILD_TOPOLOGY.toml", Revision.of(stack, choose(stack, platform=each)), tree
        )
        for each in ("linux", "windows")
    ]
    rows = []
    for each in json.loads((data / "changes.json").read_text())["commits"]:
        paths = (file[key] for file in each["files"] for key in ("path", "old_path") if key in file)
        change = Change(files=tuple(os.path.join(root, path) for path in paths))
        impacts = [impact_of(change, side, None, files_in) for side in sides]
        rows.append(
            {
                "rock rebuilds": len({name for impact in impacts for name in impact.build}),
                "rock tests": len({name for impact in impacts for name in impact.test}),
                "upstream rebuilds": each["upstream"]["artifacts"],
            }
        )
    total = len(rows) * len(stack.artifacts)
    means = {key: round(sum(row[key] for row in rows) / total, 3) for key in rows[0]}
    more = sum(row["rock rebuilds"] > row["upstream rebuilds"] for row in rows)
    return {"commits": len(rows), **means, "commits where rock rebuilds more": more}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    modes = parser.add_subparsers(required=True)
    mode = modes.add_parser("speed")
    mode.set_defaults(measure=speed)
    for option, default in (("--artifacts", 2_000), ("--files", 10_000), ("--runs", 5)):
        mode.add_argument(option, type=int, default=default)
    mode = modes.add_parser("shares")
    mode.set_defaults(measure=shares)
    mode.add_argument("data", type=Path, help="a folder with checkout/ and changes.json")
    arguments = vars(parser.parse_args())
    print(json.dumps(arguments.pop("measure")(**arguments), indent=2))


if __name__ == "__main__":
    main()
