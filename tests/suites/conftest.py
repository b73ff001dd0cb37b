import importlib
import subprocess
from pathlib import Path

import pytest

from support import unavailable
from support.testing import Diary


@pytest.fixture(autouse=True, scope="session")
def _imported_before_forking():
    for name in ("command", "ctest", "gtest", "install", "pytest"):
        importlib.import_module(f"tasks.test.runners.{name}")
    importlib.import_module("tasks.test.dispatch")
    importlib.import_module("rock.commands.test")


@pytest.fixture
def workspace(workspace):
    workspace.env["ROCK_GPUS"] = "none"
    return workspace


@pytest.fixture
def diary(tmp_path):
    return Diary(tmp_path / "diary")


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    if not Path("/usr/include/gtest/gtest.h").exists():
        unavailable("libgtest-dev is not installed")
    program = tmp_path_factory.mktemp("gtest") / "scripted"
    source = Path(__file__).with_name("scripted.cc")
    subprocess.run(["c++", "-s", source, "-o", program, "-lgtest", "-pthread"], check=True)
    return program.read_bytes()


@pytest.fixture
def gtest(workspace, diary, scripted):
    """Gives `app` a gtest program with some cases, and gives the table of its suite."""
    suite = {"programs": ["bin/test_*"], "env": diary.env}
    workspace.script("app", tests={"unit": suite})

    def add(cases, name="test_a", **table):
        lines = (each if " " in each else f"{each} pass" for each in cases)
        workspace.write(f"app/bin/{name}", scripted, executable=True)
        workspace.write(f"app/bin/{name}.cases", "\n".join(lines).encode())
        suite.update(table)
        return suite

    return add


@pytest.fixture
def command(workspace, diary):
    """Declares an artifact whose suite is a shell line, and gives the table of that suite."""

    def add(line, name="app", **table):
        suite = {"command": line, "env": diary.env, **table}
        workspace.script(name, tests={"unit": suite})
        return suite

    return add
