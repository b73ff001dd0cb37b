"""pytest silently skips folders of some names, and files that are not named as tests."""

import re
import subprocess
import sys

from support import QUICK, REPOSITORY


def test_every_file_that_defines_a_test_is_collected_and_every_quick_test_exists():
    files = {
        str(each.relative_to(REPOSITORY))
        for each in REPOSITORY.glob("tests/**/*.py")
        if "node_modules" not in each.parts and re.search(r"(?m)^def test_", each.read_text())
    }
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "--assert=plain"]
    run = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)

    assert run.returncode == 0, run.stdout
    # A module that skips itself is named too, in the summary.
    assert set(re.findall(r"(?m)^(?:SKIPPED \[\d+\] )?(tests/\S+\.py):", run.stdout)) >= files
    assert "tests/test_collection.py" in files
    assert [each for each in QUICK if f"\n{each}" not in f"\n{run.stdout}"] == []
