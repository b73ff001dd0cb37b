"""Whatever the machine does to a run, it says so plainly, and the next run is right."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import REPOSITORY, unavailable
from support.caching import checkout_of, described, tree_of
from support.forked import forked_rock
from support.workspace import Workspace

PAGE = 4096
BLOB = 'head -c 40000 "$ROCK_SOURCE/blob" > "$ROCK_INSTALL/blob"'


def pair(workspace, edition):
    workspace.script("low", BLOB)
    workspace.write("low/blob", bytes([edition]) * 50_000)
    workspace.script(
        "app", 'cksum < "$ROCK_PREFIX/blob" > "$ROCK_INSTALL/sum"', artifact_deps=["low"]
    )
    workspace.save()


def build_on_a_filling_disk(disk):
    """Builds with ever more room, until it suffices. Gives each failure's words."""
    workspace, said = Workspace(disk / "workspace"), []
    for pages in range(0, 400, 2):
        if pages % 8 == 0:
            for folder in (workspace.root / ".rock", workspace.store):
                shutil.rmtree(folder, ignore_errors=True)
        pair(workspace, pages % 256)
        room = shutil.disk_usage(disk).free
        (disk / "filler").write_bytes(bytes(room - pages * PAGE))
        cramped = forked_rock(workspace, "build")
        (disk / "filler").unlink()

        assert cramped.code in (0, 1), cramped.text
        assert forked_rock(workspace, "build").code == 0
        blob = bytes([pages % 256]) * 40_000
        assert (tree_of(workspace, "low") / "blob").read_bytes() == blob
        expected = subprocess.check_output("cksum", input=blob)
        assert (tree_of(workspace, "app") / "sum").read_bytes() == expected
        assert forked_rock(workspace, "cache", "verify").code == 0
        if cramped.code:
            said.append(cramped.text)
        elif pages % 8 == 0:
            return said
    raise AssertionError("it never has room")


def test_a_disk_that_fills_at_any_point_is_named_and_harms_nothing(tmp_path):
    if not shutil.which("bwrap"):
        unavailable("bubblewrap is not installed")
    small = ["bwrap", "--dev-bind", "/", "/", "--size", str(4 << 20), "--tmpfs", tmp_path]
    env = os.environ | {"PYTHONPATH": f"{REPOSITORY}:{REPOSITORY}/tests"}

    done = subprocess.run(
        [*small, sys.executable, __file__, tmp_path], env=env, capture_output=True
    )

    assert done.returncode == 0, done.stderr.decode()
    failures = json.loads(done.stdout)
    assert len(failures) > 10
    assert [text for text in failures if "space" not in text.replace("workspace", "")] == []
    errors = [
        line
        for text in failures
        for line in text.split("\n")
        if line.startswith(("error", "failed")) and "No space" in line
    ]
    assert errors
    assert [line for line in errors if str(tmp_path) not in line] == []


def test_checkouts_may_fill_one_store_at_once_while_it_is_emptied(workspace):
    pair(workspace, 1)
    checkouts = [checkout_of(workspace, f"other-{n}", workspace.store) for n in range(3)]

    running = [each.start("build") for each in checkouts]
    while any(each.poll() is None for each in running):
        assert forked_rock(workspace, "cache", "gc", "--max-size", "0").code == 0

    assert [(each.communicate()[1], each.returncode) for each in running] == [("", 0)] * 3
    workspace.rock("build")
    workspace.rock("cache", "verify")
    for each in checkouts:
        assert described(tree_of(each, "app")) == described(tree_of(workspace, "app"))


def test_paths_may_hold_spaces_and_letters_of_any_language(workspace, tmp_path):
    odd = Workspace(tmp_path / "mön répertoire 目录" / "a b")
    for each in (workspace, odd):
        each.library("low")
        each.program("app", artifact_deps=["low"])
        each.rock("build")
        each.append("low/low.c", "int more;\n")
        assert each.rock("build").statuses == {"low": "built", "app": "built"}

    assert odd.plain("run", "app", "--", "app").stdout == "1\n"
    assert described(tree_of(odd, "app")) == described(tree_of(workspace, "app"))


if __name__ == "__main__":
    print(json.dumps(build_on_a_filling_disk(Path(sys.argv[1]))))
