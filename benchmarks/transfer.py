"""Measure storing, pushing, restoring and packing a large tree, beside `tar | zstd -T0`.

The remote cache is a folder, which the peer copies to and from as well. With --remote, rock uses
that URL instead: its memory is then worth reading, and its times are not comparable.
"""

import argparse
import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tasks.cache.archive import LEVEL

ROCK = [sys.executable, "-m", "rock"]
TOPOLOGY = """[artifacts.big]
build.commands = ['mv "$TREE" "$ROCK_INSTALL/share"']
build.env.TREE = "{tree}"
"""
LARGE_FILES = 20


class Cost(NamedTuple):
    wall: float
    cpu: float
    mebibytes: float


def write_tree(root: Path, files: int, size: int) -> None:
    """As in a toolchain, a few files hold most of the bytes. All are cut from Python's library."""
    pool, chance = bytearray(), random.Random(0)
    for file in sorted(Path(sysconfig.get_path("stdlib")).rglob("*")):
        if file.suffix in (".py", ".so") and len(pool) < 32 << 20:
            pool += file.read_bytes()
    mean = 0.4 * size / (files - LARGE_FILES)
    sizes = [int(chance.expovariate(1 / mean)) for _ in range(files - LARGE_FILES)]
    sizes += [(size - sum(sizes)) // LARGE_FILES] * LARGE_FILES
    for number, left in enumerate(sizes):
        path = root / f"project{number // 5000}/folder{number // 50}/file{number}.dat"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            while left:
                start = chance.randrange(len(pool) - (1 << 16))
                left -= file.write(pool[start : start + min(left, 1 << 16)])


def measured(command: list[str], folder: Path, **variables: str) -> Cost:
    os.sync()
    began = time.perf_counter()
    process = subprocess.Popen(
        command, cwd=folder, env=os.environ | variables, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command} failed")
    return Cost(time.perf_counter() - began, sum(usage[:2]), usage.ru_maxrss / 1024)


def compare(root: Path, remote: str) -> dict[str, tuple[Cost, Cost]]:
    def peer(line: str) -> Cost:
        return measured(["bash", "-eo", "pipefail", "-c", line], root)

    def rock(checkout: str, *arguments: str) -> Cost:
        (root / checkout).mkdir(exist_ok=True)
        (root / checkout / "BUILD_TOPOLOGY.toml").write_text(TOPOLOGY.format(tree=root / "tree"))
        command = [*ROCK, *arguments, "--remote-cache", remote]
        return measured(command, root / checkout, ROCK_CACHE_DIR=str(root / f"{checkout}.store"))

    pack = f"tar -C tree -cf - . | zstd -q -T0 -{LEVEL} -f -o tree.zst"
    rows = {}
    pushing = peer(f"{pack}; cp tree.zst pushed.zst")
    packed = peer(pack)
    rows["build --push"] = rock("a", "build", "--push"), pushing
    unpack = "cp pushed.zst got.zst; mkdir got; zstd -dc got.zst | tar -C got -xf -"
    rows["restore"] = rock("b", "build"), peer(unpack)
    rows["rock pack"] = rock("b", "pack"), packed
    return rows


def told(cost: Cost) -> str:
    return f"{cost.wall:5.1f} s, {cost.cpu:5.1f} s of CPU, {cost.mebibytes:3.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--mebibytes", type=int, default=2048)
    parser.add_argument("--remote", metavar="URL")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_tree(root / "tree", given.files, given.mebibytes << 20)
        rows = compare(root, given.remote or str(root / "remote"))
    ours, peers = (
        Cost(sum(c.wall for c in side), sum(c.cpu for c in side), max(c.mebibytes for c in side))
        for side in zip(*rows.values(), strict=True)
    )
    for name, (own, peer) in (rows | {"all three": (ours, peers)}).items():
        ratios = f"{own.wall / peer.wall:.2f}x the time, {own.cpu / peer.cpu:.2f}x the CPU"
        print(f"{name:15} rock {told(own)} | tar and zstd {told(peer)} | {ratios}")


if __name__ == "__main__":
    main()
