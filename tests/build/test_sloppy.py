"""Each kind of sloppiness, edited once. `test_equals_clean.py` mixes them at random."""

import os

import pytest

from support.forked import forked_rock
from support.machine import contents
from support.sloppy import KINDS, Project

# Autotools and make reuse no output, so a few kinds stand for all.
CASES = [
    *(("cmake", name) for name in KINDS),
    ("meson", "a library that is linked by -l"),
    ("meson", "a rule that always runs, and appends"),
    ("meson", "configuring asks for a compiled file's size"),
    ("make", "a committed file is remade only if it is older"),
    ("make", "a header and a library of the host"),
    ("automake", "a generator that its rule does not depend on"),
]


def installed(workspace):
    return contents(workspace.root / ".rock/v1/units/p/default+generic/tree")


@pytest.mark.parametrize(("system", "name"), CASES)
def test_after_an_edit_the_result_equals_a_clean_builds(workspace, system, name):
    kind = KINDS[name]
    project = Project(workspace, system, [kind])
    assert forked_rock(workspace, "build").code == 0
    edits = [(path, number) for path in (*kind.files, *kind.optional) for number in (2, 33)]
    for path, number in edits:
        if "@@" in (kind.files | kind.optional)[path]:
            project.write(path, number)
            run = forked_rock(workspace, "build", "--verify")
            assert (run.code, run.status("p")) == (0, "built"), run.text


def test_the_last_of_two_install_rules_wins(workspace):
    Project(workspace, "cmake", [KINDS["two install rules write one path"]])
    prefix = workspace.plain("prefix", "p").stdout.strip()
    assert (workspace.root / prefix / "include/api.h").read_text() == "/* real 1 */\n"


def test_the_callers_umask_reaches_no_result(workspace):
    workspace.write("wheel/pyproject.toml", '[project]\nname = "w"\nversion = "1"\n')
    workspace.write("wheel/w.py", "")
    workspace.artifact("wheel", source={"path": "wheel"})
    folders = '"$ROCK_WORKSPACE" "$ROCK_BUILD" "$ROCK_PREFIX" "$ROCK_INSTALL" "$HOME" "$TMPDIR"'
    workspace.script("modes", f'stat -c %a {folders} > "$ROCK_INSTALL/modes"')

    forked_rock(workspace, "build", before=lambda: os.umask(0o077))

    assert forked_rock(workspace, "build", "--verify").code == 0
