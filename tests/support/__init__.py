"""What the tests share."""

import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
QUICK = tuple(
    f"tests/{line}"
    for line in (REPOSITORY / "tests/quick.txt").read_text().splitlines()
    if not line.startswith("#")
)


def unavailable(why):
    """Skip for want of something. `.ci/run` installs everything, so there it is a failure."""
    if os.environ.get("ROCK_TEST_STRICT"):
        pytest.fail(why)
    pytest.skip(why)


def therock_data():
    """The folder of data from TheRock, which is kept beside the repository."""
    folder = REPOSITORY.parent / "shared" / "therock"
    if not folder.is_dir():
        unavailable(f"TheRock's data is not at {folder}")
    return folder
