"""Sources that leave files out, and that hold pins."""

import hashlib

import pytest
import tomli

from support.forked import forked_rock as rock
from support.sources import PATCH, archive, local, tree


def test_an_excluded_file_reaches_neither_the_build_nor_its_key_nor_affected(workspace):
    for name in ("value", "README.md", "docs/keep.md", ".github/ci.yml"):
        workspace.write(f"p/{name}", "1")
    workspace.script("a", source={"path": "p", "exclude": [".github/", "*.md", "!keep.md"]})
    workspace.commit()
    assert tree(workspace) == {"value": "1", "docs/keep.md": "1"}

    workspace.write("p/.github/ci.yml", "2")
    workspace.write("p/NEW.md", "2")
    assert rock(workspace, "build").status("a") == "up-to-date"
    unread = rock(workspace, "affected", "--base", "HEAD").json
    assert (unread["build"], unread["everything"]) == ([], False)
    assert rock(workspace, "affected", "--files", "p/docs/keep.md").json["build"] == ["a"]


@pytest.mark.parametrize("outer", ["path", "patched path", "archive"])
def test_a_nested_pin_replaces_a_folder_and_has_its_own_patches(workspace, tmp_path, outer):
    files = {"top": "t", "extern/z/stale": "s"}
    for name, text in files.items():
        workspace.write(f"p/{name}", text)
    source = local(tmp_path, files) if outer == "archive" else {"path": "p"}
    workspace.write("z.patch", PATCH.format(1, 2))
    z = local(tmp_path, {"lib/value": "1\n", "other": ""}, "z.tar")
    deep = local(tmp_path, {"d": "d"}, "d.tar")
    nested = {"extern/z/deep/": deep, "extern/z": z | {"subdir": "lib", "patches": ["z.patch"]}}
    if outer != "path":
        workspace.write("a.patch", PATCH.format(2, 3).replace("/value", "/extern/z/value"))
        source["patches"] = ["a.patch"]
    workspace.script("a", source=source | {"nested": nested})

    assert rock(workspace, "fetch").status("a", "fetch") == "built"
    value = "2\n" if outer == "path" else "3\n"
    assert tree(workspace, "--offline") == {
        "top": "t",
        "extern/z/value": value,
        "extern/z/deep/d": "d",
    }

    workspace.write("p/extern/z/stale", "edited")
    assert rock(workspace, "build").status("a") == "up-to-date"
    assert rock(workspace, "affected", "--files", "z.patch").json["build"] == ["a"]
    deep |= local(tmp_path, {"d": "new"}, "d2.tar")
    assert tree(workspace)["extern/z/deep/d"] == "new"
    assert not (workspace.root / "p/extern/z/value").exists()


def test_a_submodule_that_a_pin_replaces_is_not_fetched(workspace, tmp_path):
    workspace.write("up/.gitmodules", '[submodule "z"]\npath = z\nurl = ../gone\n')
    workspace.commit(folder="up")
    workspace.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},z", folder="up")
    workspace.git("commit", "-qm", "z", folder="up")
    pin = {"git": "up", "commit": workspace.git("rev-parse", "HEAD", folder="up")}
    workspace.script("a", source=pin | {"nested": {"z": local(tmp_path, {"value": "1"})}})
    assert tree(workspace)["z/value"] == "1"


@pytest.mark.parametrize("outer", ["path", "archive"])
def test_a_pin_is_not_put_behind_a_link(workspace, tmp_path, outer):
    workspace.write("p/real/file", "")
    (workspace.root / "p/link").symlink_to("real")
    packed = local(tmp_path, {"real/file": "", "link": "->real"}, "p.tar")
    source = {"path": "p"} if outer == "path" else packed
    workspace.script("a", source=source | {"nested": {"link/z": local(tmp_path, {"value": "1"})}})
    assert '"link" is a file or a link' in rock(workspace, "build").stderr


def test_each_fault_of_a_nested_pin_is_named(workspace):
    pin = {"url": "z.tar", "sha256": "0" * 64}
    nested = {
        "../out": pin,
        "folder": {"path": "a"},
        "both": pin | {"sha512": "0" * 128},
        "./both": {"url": "z.tar"},
    }
    workspace.script("a", source={"path": "a", "nested": nested})
    assert sorted(each["message"] for each in rock(workspace, "check").json["errors"]) == [
        '"../out" is no place for a pin in the source of a',
        'a nested pin cannot have "path"',
        'a url source cannot have "sha256"',
        'the source of a has two pins at "both"',
        'the url source of a/./both has no "sha256"',
    ]


@pytest.mark.parametrize("inline", [True, False])
def test_nested_and_sha512_pins_are_checked_listed_and_moved(workspace, inline):
    for name in ("a-1.0", "z-1.0", "z-1.1"):
        archive(workspace.root / f"{name}.tar", {name: ""})
    old, new = (
        hashlib.sha512((workspace.root / f"z-{v}.tar").read_bytes()).hexdigest()
        for v in ("1.0", "1.1")
    )
    keys = [
        'url = "a-1.0.tar"',
        "unpinned = true",
        f'nested."x/z" = {{ url = "z-1.0.tar", sha512 = "{old}" }}',
        'nested.y = { url = "z-1.0.tar", unpinned = true }',
    ]
    source = (
        f"source = {{ {', '.join(keys)} }}" if inline else "\n".join(f"source.{k}" for k in keys)
    )
    copy = """build.commands = ['cp -R "$ROCK_SOURCE"/. "$ROCK_INSTALL"']"""
    file = workspace.write("BUILD_TOPOLOGY.toml", f"[artifacts.a]\n{source}\n{copy}\n")

    assert "a/y is not pinned yet" in rock(workspace, "build").stderr
    assert [each["name"] for each in workspace.rock("pin").json["pins"]] == ["a/y", "a"]
    assert rock(workspace, "pin", "--outdated", "a/x/z").json["pins"][0]["newer"] == ["1.1"]
    workspace.rock("pin", "a/x/z", "1.1")

    written = tomli.loads(file.read_text())["artifacts"]["a"]["source"]
    assert written["nested"]["x/z"] == {"url": "z-1.1.tar", "sha512": new}
    assert set(tree(workspace)) == {"a-1.0", "x/z/z-1.1", "y/z-1.0"}
    assert rock(workspace, "cache", "verify").code == 0
    assert "at x/z: z-1.1.tar" in workspace.plain("list", "--sources").stdout
    file.write_text(file.read_text().replace(new, old))
    assert f"its sha512 is {new}" in rock(workspace, "build").stderr
