"""Which files, variables and states of the repository reach a build."""

import os
from pathlib import Path

import pytest


def installed(workspace, name, path, **options):
    return (Path(workspace.rock("prefix", name, **options).json["prefix"]) / path).read_text()


def files(workspace, name):
    prefix = Path(workspace.rock("prefix", name).json["prefix"])
    return sorted(str(each.relative_to(prefix)) for each in prefix.rglob("*") if not each.is_dir())


def test_a_source_is_what_git_tracks_or_would_track(workspace):
    workspace.script("a")
    workspace.write(".gitignore", "*.o\nout/\n")
    for path in ("forced.o", "junk.o", "out/junk", "new/junk.o", "new/deep/kept"):
        workspace.write(f"a/{path}", "")
    workspace.git("init")
    workspace.git("add", "-f", "a/forced.o")
    workspace.write("../home/.config/git/ignore", "kept\n")
    assert files(workspace, "a") == ["a.txt", "forced.o", "new/deep/kept"]

    workspace.write("a/junk.o", "changed")
    assert workspace.rock("build").status("a") == "up-to-date"
    workspace.write(".gitignore", "*.o\n")
    assert workspace.rock("build").step("a")["reason"] == "a/out was added"


def test_a_source_that_git_ignores_whole_counts_with_all_its_files(workspace):
    workspace.script("a", source={"path": "vendor/a"})
    workspace.write("vendor/a/deep/file", "")
    workspace.write(".gitignore", "vendor/\n")
    workspace.commit()
    assert files(workspace, "a") == ["deep/file"]


def test_a_nested_repository_has_its_own_say(workspace):
    workspace.script("a")
    workspace.write("a/inner/.gitignore", "junk\n")
    workspace.write("a/inner/junk", "")
    workspace.commit(folder="a/inner")
    workspace.commit()
    assert files(workspace, "a") == ["a.txt", "inner/.gitignore"]


@pytest.mark.parametrize("folder", ["empty", "ignored-only"])
def test_a_new_file_in_a_folder_that_held_none_is_noticed(workspace, folder):
    workspace.script("a")
    workspace.write(".gitignore", "*.o\n")
    workspace.write("a/ignored-only/x.o", "")
    (workspace.root / "a/empty").mkdir()
    workspace.commit()
    workspace.rock("build")
    assert workspace.rock("build").status("a") == "up-to-date"
    workspace.write(f"a/{folder}/new", "")
    assert workspace.rock("build").status("a") == "built"


def test_an_ignored_file_in_inputs_counts_and_odd_links_do_no_harm(workspace):
    copy = 'cp "$ROCK_SOURCE/../cmake/local.cmake" "$ROCK_INSTALL"'
    workspace.script("a", copy, inputs=["cmake/**", "!cmake/**/*.md"])
    workspace.write(".gitignore", "local.cmake\n")
    workspace.write("cmake/local.cmake", "1")
    for name, target in {
        "gone": "nowhere",
        "self": "self",
        "x": "y",
        "y": "x",
        "here": ".",
    }.items():
        (workspace.root / "a" / name).symlink_to(target)
    workspace.commit()
    assert installed(workspace, "a", "local.cmake") == "1"

    workspace.write("cmake/notes.md", "")
    assert workspace.rock("build").status("a") == "up-to-date"
    workspace.write("cmake/local.cmake", "2")
    assert installed(workspace, "a", "local.cmake") == "2"


@pytest.mark.parametrize("link", ["../b/value", "{root}/b/value", "../hop/value", "{outside}"])
def test_a_link_counts_with_what_it_points_to(workspace, tmp_path, link):
    workspace.script("a", 'cp "$ROCK_SOURCE/link" "$ROCK_INSTALL/value"')
    (workspace.root / "hop").symlink_to("b")
    (workspace.root / "a/link").symlink_to(link.format(root=workspace.root, outside=tmp_path / "o"))
    for value in "12":
        workspace.write("b/value", value)
        (tmp_path / "o").write_text(value)
        assert installed(workspace, "a", "value") == value


def test_file_names_need_not_be_utf8(workspace):
    workspace.script("a")
    name = os.fsdecode(b"caf\xe9 \n.txt")
    workspace.write(f"a/{name}", "1")
    workspace.commit()
    assert installed(workspace, "a", name) == "1"
    workspace.plain("clean")
    assert workspace.rock("build").status("a") == "cached"


def test_only_declared_variables_reach_a_build(workspace):
    line = 'echo "$SET $PASSED $SECRET $CFLAGS" > "$ROCK_INSTALL/seen"'
    workspace.script("a", line, build={"env": {"SET": "set"}, "pass_env": ["PASSED"]})
    for value in ("one", "two"):
        env = {"PASSED": value, "SECRET": "no", "CFLAGS": "no"}
        assert workspace.rock("build", env=env).status("a") == "built"
        assert installed(workspace, "a", "seen", env=env).split() == ["set", value]


def test_a_build_sees_the_repository_only_through_a_stamp_that_is_in_its_key(workspace):
    describe = 'git -C "$ROCK_SOURCE" describe --always > "$ROCK_INSTALL/version" || true'
    workspace.script("blind", describe)
    stamp = 'echo "$ROCK_VERSION" > "$ROCK_INSTALL/version"'
    workspace.script("stamped", stamp, build={"version_stamp": True})
    workspace.commit()
    workspace.rock("build")
    commit = workspace.commit("unrelated")

    assert workspace.rock("build").statuses == {"blind": "up-to-date", "stamped": "built"}
    assert installed(workspace, "blind", "version") == ""
    assert installed(workspace, "stamped", "version").strip() == commit[:12]


def test_an_edit_made_during_a_build_is_not_stored_under_the_old_key(workspace):
    edit = f'echo new > "{workspace.root}/a/a.txt"'
    workspace.script("a", edit, 'cp "$ROCK_SOURCE/a.txt" "$ROCK_INSTALL"')
    workspace.write("a/a.txt", "old\n")
    assert installed(workspace, "a", "a.txt") == "old\n"
    assert installed(workspace, "a", "a.txt") == "new\n"


def test_an_edit_between_hashing_and_copying_is_keyed_as_what_was_built(workspace):
    workspace.script("first", f'echo new > "{workspace.root}/second/second.txt"')
    workspace.script("second", artifact_deps=["first"])
    workspace.rock("build", "--dry-run")
    assert installed(workspace, "second", "second.txt") == "new\n"
    assert workspace.rock("build").status("second") == "up-to-date"


def test_nothing_that_uses_a_tree_can_alter_it(workspace):
    workspace.script("a")
    workspace.script("b", 'echo more >> "$ROCK_PREFIX/a.txt"', artifact_deps=["a"])
    assert "wrote to a.txt in its prefix" in workspace.rock("build", code=1).step("b")["reason"]
    assert installed(workspace, "a", "a.txt") == "a\n"

    workspace.rock("build", "--only", "a")
    workspace.plain("run", "a", "--", "sh", "-c", 'echo more >> "$ROCK_PREFIX/a.txt"')
    workspace.rock("build", "--only", "a")
    assert installed(workspace, "a", "a.txt") == "a\n"


def test_a_runtime_dependency_is_built_but_not_built_against(workspace):
    workspace.script("data")
    workspace.script("app", 'ls "$ROCK_PREFIX" > "$ROCK_INSTALL/seen"', runtime_deps=["data"])
    workspace.script("other")
    assert workspace.rock("build", "--only", "APP").statuses == {"app": "built", "data": "built"}
    assert installed(workspace, "app", "seen") == ""

    workspace.write("data/data.txt", "new")
    assert workspace.rock("build", "--only", "app").status("app") == "up-to-date"
    assert installed(workspace, "app", "data.txt") == "new"


@pytest.mark.parametrize("keep", [0, 20])
def test_any_state_file_may_be_cut_off(workspace, keep):
    workspace.script("a")
    workspace.script("b", artifact_deps=["a"])
    digest = workspace.rock("build").step("b")["digest"]
    for file in [*(workspace.root / ".rock").rglob("*"), *workspace.store.rglob("*")]:
        if file.is_file() and not file.is_symlink():
            os.truncate(file, min(keep, file.stat().st_size - 1) if file.stat().st_size else 0)
    assert workspace.rock("build").step("b")["digest"] == digest
    assert installed(workspace, "b", "a.txt") == "a\n"
