"""Take the manual's screenshots: the page of a change to the stack, and the report of its last run.

rock test && python docs/pictures/make.py
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "tests"))

from support import REPOSITORY  # noqa: E402
from support.browser import chromium, watched_page  # noqa: E402
from support.workspace import ROCK  # noqa: E402

CHANGE = ["--profile", "gpu", "--files", "stack/core-runtime/no-gfx950.patch"]


def photograph(browser, workspace, command, options, view, height):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "page.html"
        subprocess.run([*ROCK, command, *options, "-o", file], cwd=workspace, check=True)
        with watched_page(browser, width=1360, height=height) as page:
            page.goto(file.as_uri() + view)
            page.screenshot(path=HERE / f"{command}.png")


def main():
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        # The page is titled after the workspace's folder, whose name varies.
        copy = Path(folder) / "rock"
        shutil.copytree(REPOSITORY / "stack", copy / "stack")
        shutil.copy(REPOSITORY / "BUILD_TOPOLOGY.toml", copy)
        photograph(browser, copy, "graph", CHANGE, "#select=rocrtst", 600)
        photograph(browser, REPOSITORY, "report", ["--no-fail"], "", 800)


if __name__ == "__main__":
    main()
