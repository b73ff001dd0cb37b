"""rock develop."""

import itertools
import os
import shutil
from pathlib import Path

import pytest

from support.forked import forked_rock as rock
from support.sources import PATCH, archive

CHECKOUT = "develop/a"
FROM_GIT = """\
From 1234567890123456789012345678901234567890 Mon Sep 17 00:00:00 2001
From: =?UTF-8?q?Gr=C3=B6=C3=9Fe?= <author@example.invalid>
Date: Tue, 2 Jan 2024 03:04:05 +0100
Subject: [PATCH 2/7] Mend the other file

It was wrong.
---
 other | 2 +-

diff --git a/other b/other
--- a/other
+++ b/other
@@ -1 +1 @@
-x\r
+y\r
"""


def installed(workspace):
    prefix = Path(rock(workspace, "prefix", "a").json["prefix"])
    return {each.name: each.read_bytes() for each in prefix.iterdir() if each.name[0] != "."}


@pytest.fixture
def stack(workspace, server):
    files = {"value": "1\n", "other": "x\r\n", ".gitattributes": "* text=auto\n"}
    checksum = archive(server.folder / "a-1.0.tar", files)
    archive(server.folder / "a-1.1.tar", files | {"news": "1.1"})
    archive(server.folder / "a-2.0.tar", files | {"value": "20\n"})
    workspace.write("patches/plain.patch", "Why.\n\n" + PATCH.format(1, 2))
    workspace.write("patches/mail.patch", FROM_GIT.encode())
    patches = ["patches/plain.patch", "patches/mail.patch"]
    pin = {"url": f"{server.url}/a-1.0.tar", "sha256": checksum, "patches": patches}
    workspace.script("a", source=pin)
    workspace.commit()
    return workspace


def test_a_pin_is_bumped_developed_patched_and_built_again(stack):
    assert rock(stack, "pin", "a", "1.1").code == 0
    pinned = installed(stack)
    assert pinned == {"value": b"2\n", "other": b"y\r\n", "news": b"1.1"}

    assert rock(stack, "develop", "a").code == 0
    log = stack.git("log", "-2", "--format=%an: %s", folder=CHECKOUT)
    assert log == "Größe: Mend the other file\nrock: plain"
    assert installed(stack) == pinned
    stack.write(f"{CHECKOUT}/value", "3\n")
    stack.write(f"{CHECKOUT}/blob", b"\0\xff")
    developed = installed(stack)
    assert developed == pinned | {"value": b"3\n", "blob": b"\0\xff"}

    stack.commit("Count to three", folder=CHECKOUT)
    done = rock(stack, "develop", "a", "--done").json
    assert done["written"] == ["patches/0003-count-to-three.patch"]
    changes = stack.git("status", "--porcelain").splitlines()
    assert changes == ["M BUILD_TOPOLOGY.toml", "?? patches/0003-count-to-three.patch"]
    assert installed(stack) == developed


def test_an_amended_commit_rewrites_its_file_and_a_dropped_one_leaves_the_list(stack):
    rock(stack, "develop", "a")
    stack.git("rebase", "-q", "--onto", "pristine", "HEAD^", folder=CHECKOUT)
    stack.write(f"{CHECKOUT}/other", b"z\r\n")
    stack.git("commit", "-qa", "--amend", "--no-edit", folder=CHECKOUT)
    done = rock(stack, "develop", "a", "--done").json
    assert done["patches"] == done["written"] == ["patches/mail.patch"]
    assert done["dropped"] == ["patches/plain.patch"]
    text = (stack.root / "patches/mail.patch").read_text()
    assert "author@example.invalid" in text and "It was wrong." in text and "Rock-" not in text
    assert installed(stack) == {"value": b"1\n", "other": b"z\r\n"}


def test_no_work_is_lost(stack):
    local = stack.write("rock.local.toml", "# mine\n[profiles.mine]\n")
    rock(stack, "develop", "a")
    stack.write(f"{CHECKOUT}/new", "work")
    assert "already has a local source" in rock(stack, "develop", "a").stderr
    assert "not committed: new" in rock(stack, "develop", "a", "--done").stderr
    stack.git("stash", "-u", folder=CHECKOUT)

    stack.append("patches/plain.patch", "\n")
    assert "have changed since" in rock(stack, "develop", "a", "--done").stderr
    stack.git("checkout", "patches")

    kept = rock(stack, "develop", "a", "--done").json["kept"]
    assert stack.git("show", "stash^3:new", folder=kept) == "work"
    assert local.read_text().strip() == "# mine\n[profiles.mine]"
    assert rock(stack, "develop", "a", "--done").json["kept"] == kept


def test_a_patch_that_a_bump_breaks_is_mended_with_git_am(stack):
    assert rock(stack, "pin", "a", "2.0", "--force").code == 0
    assert rock(stack, "develop", "a").code == 1
    assert "under way" in rock(stack, "develop", "a", "--done").stderr
    stack.write(f"{CHECKOUT}/value", "21\n")
    (stack.root / CHECKOUT / "value.rej").unlink()
    stack.git("add", "value", folder=CHECKOUT)
    stack.git("am", "--continue", folder=CHECKOUT)
    assert "patches/plain.patch" in rock(stack, "develop", "a", "--done").json["written"]
    assert installed(stack) == {"value": b"21\n", "other": b"y\r\n"}


def test_a_subdir_keeps_its_included_files_and_its_first_patch_gets_a_folder(workspace):
    checksum = archive(workspace.root / "a.tar", {"lib/value": "1\n", "shared/x": "2"})
    pin = {"url": "a.tar", "sha256": checksum, "subdir": "lib", "include": ["shared/"]}
    copy = 'cp "$ROCK_SOURCE/value" "$ROCK_SOURCE/../shared/x" "$ROCK_INSTALL"'
    workspace.script("a", copy, source=pin)
    rock(workspace, "develop", "a")
    workspace.write(f"{CHECKOUT}/lib/value", "5\n")
    assert installed(workspace) == {"value": b"5\n", "x": b"2"}
    workspace.commit("Five", folder=f"{CHECKOUT}/lib")
    assert rock(workspace, "develop", "a", "--done").json["patches"] == [
        "patches/a/0001-five.patch"
    ]
    assert installed(workspace) == {"value": b"5\n", "x": b"2"}
    assert not (workspace.root / "rock.local.toml").exists()


def test_done_is_finished_by_another_run_wherever_it_was_killed(stack, tmp_path):
    rock(stack, "develop", "a")
    stack.write(f"{CHECKOUT}/other", b"z\r\n")
    stack.git("commit", "-qa", "--amend", "--no-edit", folder=CHECKOUT)
    stack.write(f"{CHECKOUT}/value", "3\n")
    stack.commit("Three", folder=CHECKOUT)
    shutil.copytree(stack.root, tmp_path / "start")

    def die_after_rename(number):
        count, real = itertools.count(1), os.replace

        def replace(old, new):
            real(old, new)
            if Path(new).is_relative_to(stack.root) and next(count) == number:
                os._exit(9)

        return lambda: setattr(os, "replace", replace)

    for number in itertools.count(1):
        shutil.rmtree(stack.root)
        shutil.copytree(tmp_path / "start", stack.root)
        first = rock(stack, "develop", "a", "--done", before=die_after_rename(number))
        assert rock(stack, "develop", "a", "--done").code == 0
        assert stack.git("status", "--porcelain").splitlines() == [
            "M BUILD_TOPOLOGY.toml",
            " M patches/mail.patch",
            "?? patches/0003-three.patch",
        ]
        if first.code == 0:
            break
    assert number > 4 and installed(stack) == {"value": b"3\n", "other": b"z\r\n"}


def test_any_commit_message_makes_a_patch_that_applies_and_can_be_developed_again(stack):
    messages = [
        b"",
        "\u4fee\u6b63".encode(),
        b"Latin \xe9\n\nFrom: \xe9\nSubject: x",
        b"diff --git a/x b/x",
        b"Quote\n\ndiff --git a/value b/value\n" + PATCH.format(7, 8).encode(),
        b"Rule\n\n---\n@@ -1 +1 @@\nIndex: x\nFrom 1234 Mon Sep 17 00:00:00 2001\nRock-Patch: \xff",
        b"../../" + b"long " * 100,
    ]
    rock(stack, "develop", "a")
    for number, message in enumerate(messages):
        stack.write(f"{CHECKOUT}/value", f"{number + 10}\n")
        file = stack.write("../message", message)
        stack.git("commit", "-qa", "--allow-empty-message", "-F", file, folder=CHECKOUT)

    done = rock(stack, "develop", "a", "--done")

    assert done.code == 0, done.text
    assert len(done.json["written"]) == len(messages) and installed(stack)["value"] == b"16\n"
    again = rock(stack, "develop", "a")
    assert again.code == 0, again.text
    assert rock(stack, "develop", "a", "--done").json["written"] == []
