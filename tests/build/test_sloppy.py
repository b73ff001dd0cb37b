"""Each kind of sloppiness, edited once. `test_equals_clean.py` mixes them at random."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.forked import forked_rock
from support.machine import contents
from support.sloppy import KINDS, Project

# Autotools and make reuse no output, so a few kinds stand for all.
CASES = [
    *(("cmake", name) for name in KINDS),
    ("meson", "a library that is linked by -l"),
    ("meson", "a later rule adds to an archive"),
    ("meson", "a rule that always runs, and appends"),
    ("meson", "configuring asks for a compiled file's size"),
    ("make", "a committed file is remade only if it is older"),
    ("make", "a header and a library of the host"),
    ("automake", "a generator that its rule does not depend on"),
]


def installed(workspace, name):
    return contents(workspace.root / f".rock/v1/units/{name}/default+generic/tree")


@pytest.mark.parametrize(("system", "name"), CASES)
def test_after_an_edit_the_result_equals_a_clean_builds(workspace, system, name):
    kind = KINDS[name]
    project = Project(workspace, system, [kind])
    assert forked_rock(workspace, "build").code == 0
    for path in (path for path, text in (kind.files | kind.optional).items() if "@@" in text):
        project.write(path, 22)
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


@pytest.fixture
def release(workspace, tmp_path):
    """An automake project with its generated files, as a folder and as an archive."""
    workspace.write("r/configure.ac", "AC_INIT([r],[1])\nAM_INIT_AUTOMAKE([foreign])\n")
    workspace.append("r/configure.ac", "AC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n")
    workspace.write("r/Makefile.am", "pkgdata_DATA = a.txt\n")
    for name in "ab":
        workspace.write(f"r/{name}.txt", name)
    subprocess.run(["autoreconf", "--install"], cwd=workspace.root / "r", check=True)
    return Path(shutil.make_archive(tmp_path / "r", "gztar", workspace.root, "r"))


def test_a_patched_or_edited_makefile_am_takes_effect(workspace, release):
    change = "-pkgdata_DATA = a.txt\n+pkgdata_DATA = b.txt\n"
    workspace.write("b.patch", f"--- a/Makefile.am\n+++ b/Makefile.am\n@@ -1 +1 @@\n{change}")
    pin = {"url": release.as_uri(), "sha256": hashlib.sha256(release.read_bytes()).hexdigest()}
    build = {"system": "autotools"}
    workspace.artifact("patched", source=pin | {"patches": ["b.patch"]}, build=build)
    workspace.artifact("edited", source={"path": "r"})
    workspace.artifact("shipped", source={"path": "r"}, build={"autoreconf": False})
    workspace.write("r/Makefile.am", "pkgdata_DATA = b.txt\n")

    run = forked_rock(workspace, "build")

    for name, file in (("patched", "b.txt"), ("edited", "b.txt"), ("shipped", "a.txt")):
        assert f"share/r/{file}" in installed(workspace, name)
    assert "autoreconf replaced" in run.step("edited")["warnings"][0]


def test_shipped_files_are_used_with_a_warning_where_autoreconf_fails(workspace, release):
    workspace.append("r/configure.ac", "AC_OF_A_PACKAGE_THAT_IS_NOT_HERE\n")
    workspace.artifact("r", source={"path": "r"})

    run = forked_rock(workspace, "build")

    assert "autoreconf failed" in run.step("r")["warnings"][0]
    assert "share/r/a.txt" in installed(workspace, "r")
