"""Build systems and test runners of other packages, with examples/plugin as the package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import tomli

from support import REPOSITORY, unavailable
from support.testing import cases, steps
from topology.model.plugins import RECIPES, RUNNERS

EXAMPLE = REPOSITORY / "examples/plugin"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    shutil.copytree(EXAMPLE, folder / "source")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check"]
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    subprocess.run([*pip, *offline, "--target", folder / "site", folder / "source"], check=True)
    return folder / "site"


@pytest.fixture
def site(installed, workspace, tmp_path):
    """A copy of the installed plug-in, which the workspace's rock finds. It holds the demo."""
    shutil.copytree(EXAMPLE / "demo", workspace.root, dirs_exist_ok=True)
    workspace.tables = tomli.loads((workspace.root / "BUILD_TOPOLOGY.toml").read_text())
    workspace.env["PYTHONPATH"] += f":{tmp_path}/site"
    return shutil.copytree(installed, tmp_path / "site")


def edit(file):
    file.write_text(file.read_text() + "# edited\n")


def test_a_plugin_builds_a_crate_and_its_code_and_settings_are_in_the_key(workspace, site):
    if not shutil.which("cargo"):
        unavailable("cargo is not installed")
    # The workspace has a home of its own.
    workspace.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))

    def build():
        return workspace.rock("build", "--only", "greet").step("greet")

    assert workspace.plain("run", "greet", "--", "greet").stdout == "HELLO\n"
    assert build()["status"] == "up-to-date"

    edit(site / "rock_example_plugin/cargo.py")
    rebuilt = build()
    assert rebuilt["status"] == "built"
    assert "plug-in cargo changed" in rebuilt["reason"]

    workspace.artifact("greet")["build"]["settings"]["features"] = []
    assert workspace.plain("run", "greet", "--", "greet").stdout == "hello\n"

    shutil.rmtree(site)
    assert "install a plug-in" in workspace.plain("build", "--only", "greet", code=2).stderr


def test_a_plugin_shards_a_catch2_suite_and_its_code_is_in_the_key(workspace, site):
    if not Path("/usr/include/catch2/catch.hpp").exists():
        unavailable("Catch2 version 2 is not installed")

    def test(*arguments, code=0):
        return workspace.rock("test", "--only", "counter", "--suite", "unit", *arguments, code=code)

    first, second = (cases(test("--shard", f"{index}/2")) for index in (1, 2))
    assert first and second and first.keys().isdisjoint(second)
    names = ("no text", "one word", "spaces before, between [and] after")
    assert first | second == {f"bin/counter-tests::{name}": "passed" for name in names}
    assert not {"passed", "failed"} & set(steps(test()))

    edit(site / "rock_example_plugin/catch2.py")
    assert steps(test()) == ["passed", "passed"]

    workspace.artifact("counter")["tests"]["unit"]["settings"]["tags"] = "[broken],no text"
    run = test("-k", code=1)
    assert sorted(cases(run).values()) == ["failed", "failed", "passed"]
    assert "2 == 3" in run.text


def test_settings_are_checked_at_their_line_and_are_in_the_schema(workspace, site):
    schema = json.loads(workspace.plain("schema").stdout)
    jsonschema.validate(workspace.tables, schema)
    workspace.write(
        "rock.toml",
        """\
        [artifacts.greet]
        build.settings.featurs = ["a"]
        variants.quiet.build.args = ["-q"]
        [artifacts.counter]
        build.settings.features = ["a"]
        tests.unit.settings.seed = "7"
        tests.other = { runner = "Catch2" }
        """,
    )

    errors = workspace.rock("check", code=2).json["errors"]

    assert [(each["file"], each["line"]) for each in errors] == [
        ("rock.toml", line) for line in (2, 5, 6, 7)
    ]
    expected = ('unknown key "featurs"', "only a plug-in", 'cannot be "7"', 'no "programs"')
    assert all(text in each["message"] for text, each in zip(expected, errors, strict=True))
    workspace.artifact("greet")["build"]["settings"]["features"] = "loud"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(workspace.tables, schema)


@pytest.mark.parametrize(
    ("code", "message"),
    [("import absent", "No module named 'absent'"), ("Cargo = 1", "not a subclass of rock.plugin")],
)
def test_a_broken_plugin_is_an_error_only_where_it_is_named(workspace, site, code, message):
    (site / "rock_example_plugin/cargo.py").write_text(code)
    (error,) = workspace.rock("check", code=2).json["errors"]
    assert message in error["message"]

    del workspace.tables["artifacts"]["greet"]
    workspace.rock("check")


def test_a_topology_without_plugins_scans_no_entry_points():
    script = "import sys, topology; topology.load(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, REPOSITORY / "examples/hello"]
    modules = subprocess.check_output(command, cwd=REPOSITORY, text=True).split()
    assert not {"importlib.metadata", "tasks"} & set(modules)


@pytest.mark.parametrize("registry", [RECIPES, RUNNERS], ids=lambda each: each.group)
def test_rocks_own_are_entry_points_too(registry):
    project = tomli.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert project["entry-points"][registry.group] == registry.own
