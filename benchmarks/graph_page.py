"""How soon the graph page of a large stack can be used, beside plain Graphviz on the same graph.

python benchmarks/graph_page.py [--artifacts 2000] [--peer-limit SECONDS]
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.browser import chromium, watched_page
from support.workspace import Workspace

LAYERS = 20
RUNS = 5
PAINTED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
PEER = "import pygraphviz; pygraphviz.AGraph('graph.dot').draw('peer.svg', prog='dot')"


def declare(workspace, count):
    """Layers of equal size. Of an artifact's three edges, most go to the layer below."""
    chance, wide = random.Random(0), max(1, count // LAYERS)
    for index in range(count):
        below = index // wide * wide
        starts = [0 if chance.random() < 0.3 else below - wide for _ in range(3 if below else 0)]
        needs = sorted({f"part-{chance.randrange(start, below)}" for start in starts})
        workspace.artifact(f"part-{index}", artifact_deps=needs)
    workspace.save()


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def cpu_of_children(work):
    start = sum(os.times()[2:4])
    work()
    return sum(os.times()[2:4]) - start


def visit(browser, file, name):
    """Seconds to the first paint, then to search and show an artifact, then to cost a change."""
    with watched_page(browser) as page:

        def load():
            page.goto(file.as_uri())
            page.evaluate(PAINTED)

        def search():
            page.fill("#search", name)
            page.keyboard.press("Enter")
            page.evaluate(PAINTED)
            assert page.inner_text("#panel h2") == name

        def what_if():
            page.keyboard.press("w")
            page.evaluate(PAINTED)
            assert "to rebuild" in page.inner_text("#change")

        return [timed(each) for each in (load, search, what_if)]


def peer_seconds(workspace, limit):
    workspace.plain("graph", "-o", "graph.dot")
    try:
        options = {"cwd": workspace.root, "timeout": limit, "check": True, "capture_output": True}
        return cpu_of_children(lambda: subprocess.run([sys.executable, "-c", PEER], **options))
    except subprocess.TimeoutExpired:
        return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--artifacts", type=int, default=2000)
    parser.add_argument("--peer-limit", type=float, default=60)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder) / "stack")
        declare(workspace, asked.artifacts)
        file = workspace.root / "graph.html"
        writing = cpu_of_children(lambda: workspace.plain("graph", "-o", file))
        with chromium() as browser:
            visits = [visit(browser, file, f"part-{asked.artifacts // 4}") for _ in range(RUNS)]
        load, search, what_if = map(statistics.median, zip(*visits, strict=True))
        print(f"{asked.artifacts} artifacts, a page of {file.stat().st_size / 1e6:.1f} MB")
        print(f"rock graph -o graph.html   {writing:6.2f}s of CPU")
        print(f"open and paint             {load:6.2f}s  (medians of {RUNS})")
        print(f"search and select          {search:6.2f}s")
        print(f"what if I change this?     {what_if:6.2f}s")
        peer = peer_seconds(workspace, asked.peer_limit)
        past, peer = ("", peer) if peer else ("over ", asked.peer_limit)
        print(
            f"Graphviz alone, DOT to SVG: {past}{peer:.1f}s, {past}{peer / writing:.1f} times rock"
        )
    return 0 if load + search < 3 else "the page was not usable within three seconds"


if __name__ == "__main__":
    sys.exit(main())
