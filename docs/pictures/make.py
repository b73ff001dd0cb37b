"""Take the manual's screenshots: the page of a change to the stack, and the report of its last run.

rock test && python docs/pictures/make.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "tests"))

from support import REPOSITORY  # noqa: E402
from support.browser import chromium, watched_page  # noqa: E402
from support.workspace import ROCK  # noqa: E402

PICTURES = {
    "graph": ("--profile gpu --files stack/core-runtime/no-gfx950.patch", "#select=rocrtst", 640),
    "report": ("--no-fail", "", 900),
}


def main():
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        for command, (options, view, height) in PICTURES.items():
            file = Path(folder) / f"{command}.html"
            line = [*ROCK, command, *options.split(), "-o", file]
            subprocess.run(line, cwd=REPOSITORY, check=True)
            with watched_page(browser, width=1360, height=height) as page:
                page.goto(file.as_uri() + view)
                page.screenshot(path=HERE / f"{command}.png")


if __name__ == "__main__":
    main()
