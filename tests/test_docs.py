"""The manual is checked against the product."""

import re
import runpy
import shutil
import subprocess
import sys

import pytest
import tomli

from support import REPOSITORY

WORD = re.compile(r"\w+")
PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted((REPOSITORY / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def test_the_generated_pages_are_current():
    for file, text in runpy.run_path(str(REPOSITORY / "docs/generate.py"))["pages"]().items():
        assert (REPOSITORY / "docs" / file).read_text() == text, "run docs/generate.py"


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "console")], ids=lambda p: p.name)
def test_the_commands_shown_work_in_the_example(workspace, tmp_path, page):
    example = REPOSITORY / "examples/hello"
    shutil.copytree(example, workspace.root, dirs_exist_ok=True, ignore=lambda *_: [".rock"])
    workspace.commit()
    launcher = f'#!/bin/sh\nexec "{sys.executable}" -m rock "$@"\n'
    workspace.write(tmp_path / "bin/rock", launcher, executable=True)
    env = workspace.env | {"PATH": f"{tmp_path}/bin:{workspace.env['PATH']}"}
    for block in blocks(page, "console"):
        for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.M):
            done = subprocess.run(
                command, shell=True, cwd=workspace.root, env=env, capture_output=True, text=True
            )
            assert done.returncode == 0, f"{command}\n{done.stderr}"
            # Times differ from run to run.
            for line in (
                each for each in shown.splitlines() if not re.search(r"\d\.\d|\.\.\.", each)
            ):
                assert line in done.stdout + done.stderr, command


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_toml_parses(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
    for block in blocks(page, "toml"):
        tomli.loads(block)


def test_the_readme_links_every_page():
    links = re.findall(r"\]\(([^)#]+)", prose(REPOSITORY / "README.md"))
    assert set(PAGES) - {REPOSITORY / each for each in links} == {REPOSITORY / "README.md"}


def test_the_shell_completes_commands_and_artifact_names(workspace):
    workspace.artifact("composable-kernel", aliases=["ck"])
    workspace.artifact("hwloc")

    def completions(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split()) - 1)}
        run = workspace.plain(env={"_ROCK_COMPLETE": "bash_complete", **words})
        return [each.partition(",")[2] for each in run.stdout.split()]

    assert completions("rock bu") == ["build"]
    assert completions("rock build --only c") == ["ck", "composable-kernel"]
    assert completions("rock why hw") == ["hwloc"]


@pytest.mark.parametrize(
    "command",
    ["check", "list", "graph", "affected --files a/a.txt", "ci coverage", "ci plan", "ci workflow"],
)
def test_planning_needs_nothing_that_windows_lacks(workspace, tmp_path, command):
    workspace.script("a")
    workspace.commit()
    workspace.write(
        tmp_path / "windows/sitecustomize.py",
        """\
        import os, signal, subprocess, sys
        for name in ("fcntl", "pwd", "grp", "resource", "termios", "pty", "inotify_simple"):
            sys.modules[name] = None
        for name in ("sched_getaffinity", "sysconf", "getsid", "wait4", "killpg", "getuid"):
            delattr(os, name)
        del signal.SIGHUP, signal.SIGKILL
        """,
    )
    env = {"PYTHONPATH": f"{tmp_path}/windows:{REPOSITORY}"}
    assert workspace.rock(*command.split(), env=env).json["version"] == 1


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/explanation/architecture.md"])
def test_the_guides_to_the_code_name_only_what_exists(page):
    files = [
        each for top in ("rock", "tasks", "topology") for each in REPOSITORY.glob(f"{top}/**/*")
    ]
    words = {
        word for each in files if each.suffix == ".py" for word in WORD.findall(each.read_text())
    }
    paths = [f"{each}{'/' * each.is_dir()}" for each in files]
    for name in re.findall(r"`([\w./]+)`", (REPOSITORY / page).read_text()):
        if "/" in name or name.endswith(".py"):
            exists = (REPOSITORY / name).exists() or any(p.endswith(f"/{name}") for p in paths)
            assert exists or "NAME" in name or name == ".rock/", name
        else:
            assert set(name.split(".")) <= words, name
