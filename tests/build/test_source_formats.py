"""Archives and repositories as people's tools write them, and callers as they are set up."""

import os
import shutil
import struct
import subprocess
import tarfile
import zipfile
import zlib

import pytest
import zstandard

from support import unavailable
from support.forked import forked_rock
from support.sources import PATCH, archive, local, tree
from support.workspace import Workspace
from tasks.sources.unpack import unpack
from tasks.statcache.git import git

APPLE_DOUBLE = "\x00\x05\x16\x07"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12345\n"


def unpacked(file):
    top = unpack(file, file.name, file.with_name("unpacked"))
    return sorted(str(each.relative_to(top)) for each in top.rglob("*") if each.is_file())


@pytest.mark.parametrize(
    ("name", "extra"),
    [
        ("a.tar.gz", {"._p": APPLE_DOUBLE, "p/._a.c": APPLE_DOUBLE, "p/._gone": APPLE_DOUBLE}),
        ("a.tar.gz", {"./._.": "", ".DS_Store": "", "p/.DS_Store": ""}),
        ("a.zip", {"__MACOSX/p/._a.c": APPLE_DOUBLE}),
        ("a.zip", {"Thumbs.db": "", "desktop.ini": "", "/": ""}),
        ("a.tar.gz", {"pax_global_header": ""}),
    ],
)
def test_what_a_desktop_adds_to_an_archive_is_dropped(tmp_path, name, extra):
    archive(tmp_path / name, {"p/a.c": "", "p/._own": "text", **extra})
    assert unpacked(tmp_path / name) == ["._own", "a.c"]


class RawName(zipfile.ZipInfo):
    def _encodeFilenameFlags(self):
        return self.filename.encode("latin-1"), 0


UNICODE_PATH = struct.pack("<HHBI", 0x7075, 10, 1, zlib.crc32(b"p/\x93")) + "p/雪".encode()


@pytest.mark.parametrize(
    ("names", "system", "extra", "expected"),
    [
        ([b"p\\empty\\", b"p\\src\\a.c"], 0, b"", "src/a.c"),  # PowerShell
        ([b"p/a\\b"], 3, b"", "a\\b"),
        (["p/größe".encode()], 3, b"", "größe"),  # Finder
        (["p/größe".encode("cp437")], 0, b"", "größe"),  # Explorer
        ([b"p/\x93"], 0, UNICODE_PATH, "雪"),  # WinRAR
    ],
)
def test_a_zip_gives_the_names_that_its_writer_meant(tmp_path, names, system, extra, expected):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped:
        for name in names:
            info = RawName(name.decode("latin-1"))
            info.create_system, info.extra = system, extra
            zipped.writestr(info, "")
    assert unpacked(tmp_path / "a.zip") == [expected]


def test_an_archive_from_pzstd_unpacks(tmp_path):
    archive(tmp_path / "a.tar", {"p/a.c": ""})
    frame = zstandard.compress((tmp_path / "a.tar").read_bytes())
    (tmp_path / "a.tar.zst").write_bytes(struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame)
    assert unpacked(tmp_path / "a.tar.zst") == ["a.c"]


def test_an_archive_in_the_workspace_needs_no_network_and_is_checked_again_after_an_edit(workspace):
    checksum = archive(workspace.root / "vendor/a b.tar.gz", {"value": "1"})
    workspace.script("a", source={"url": "vendor/a b.tar.gz", "sha256": checksum})
    assert tree(workspace, "--offline") == {"value": "1"}
    for _ in ("a run", "its replay"):
        workspace.rock("build")
    edited = archive(workspace.root / "vendor/a b.tar.gz", {"value": "2"})
    assert edited in workspace.rock("build", code=1).step("a", "fetch")["error"]


def test_a_sha256_commit_can_be_pinned(workspace, tmp_path):
    upstream = Workspace(tmp_path / "upstream")
    upstream.git("init", "-q", "--object-format=sha256")
    upstream.write("value", "1")
    workspace.script("a", source={"git": upstream.root.as_uri(), "commit": upstream.commit()})
    assert tree(workspace) == {"value": "1"}


def test_the_lfs_files_of_a_commit_are_fetched(workspace, tmp_path):
    if not shutil.which("git-lfs"):
        unavailable("git-lfs is not installed")
    upstream = Workspace(tmp_path / "upstream")
    upstream.git("init", "-q")
    upstream.git("lfs", "install", "--local")
    upstream.git("lfs", "track", "*.bin")
    upstream.write("lib/a, [b].bin", "large")
    upstream.write("docs/lost.bin", POINTER)
    pin = {"git": upstream.root.as_uri(), "commit": upstream.commit()}
    assert "oid sha256" in upstream.git("show", "HEAD:lib/a, [b].bin")
    workspace.write(tmp_path / "home/.gitconfig", "[lfs]\nfetchexclude = *\n")

    workspace.script("a", source=pin | {"subdir": "lib"})
    assert tree(workspace) == {"a, [b].bin": "large"}
    workspace.script("a", source=pin)
    assert "Git LFS" in forked_rock(workspace, "build").step("a", "fetch")["reason"]


def test_an_lfs_pointer_fails_a_build_only_if_a_command_reads_it(workspace, tmp_path):
    source = local(tmp_path, {"value": "1", "docs/logo.png": POINTER})
    workspace.script("a", source=source)
    assert (
        "docs/logo.png, which is a Git LFS" in forked_rock(workspace, "build").step("a")["reason"]
    )
    workspace.script("a", 'cp "$ROCK_SOURCE/value" "$ROCK_INSTALL"', source=source)
    assert tree(workspace) == {"value": "1"}

    workspace.script("a", 'gzip -t "$ROCK_SOURCE/weights.gz"')
    workspace.write("a/weights.gz", POINTER)
    failed = forked_rock(workspace, "build").step("a")
    assert "exit" in failed["reason"] and "weights.gz, which is a Git LFS" in failed["reason"]
    assert f"git lfs pull` in {workspace.root}/a" in failed["hint"]

    checks = 'head -c 7 "$ROCK_SOURCE/weights.gz" > "$ROCK_INSTALL/start"'
    workspace.script("a", checks, build={"harmless_pointers": ["/weights.gz"]})
    assert tree(workspace) == {"start": "version"}


def test_a_kept_command_that_read_an_lfs_pointer_fails_the_next_build_too(workspace):
    workspace.script("a")["build"] = {"system": "make"}
    rules = "copy: data\n\tcp data copy\ninstall:\n\tcp copy $(DESTDIR)$(PREFIX)\n"
    workspace.write("a/Makefile", rules.encode())
    workspace.write("a/data", POINTER)
    workspace.write("a/unused", POINTER)
    for _ in range(2):
        assert "data, which is a Git LFS" in forked_rock(workspace, "build").step("a")["reason"]
    workspace.write("a/data", "large")
    assert tree(workspace) == {"copy": "large"}


def test_a_repository_inside_an_archive_does_not_hide_files_from_a_patch(workspace, tmp_path):
    upstream = Workspace(tmp_path / "upstream")
    upstream.write("lib/value", "1\n")
    upstream.commit()
    with tarfile.open(workspace.root / "a.tar", "w") as tar:
        tar.add(upstream.root, "a")
    checksum = subprocess.check_output(["sha256sum", workspace.root / "a.tar"], text=True)[:64]
    workspace.write("fix.patch", "diff --git a/value b/value\n" + PATCH.format(1, 2))
    source = {"url": "a.tar", "sha256": checksum, "subdir": "lib", "patches": ["fix.patch"]}
    workspace.script("a", source=source)
    assert tree(workspace) == {"value": "2\n"}


def test_nothing_of_the_caller_reaches_a_prepared_source(tmp_path):
    upstream = Workspace(tmp_path / "upstream")
    upstream.write("größe/value", "1\n$Id$\n")
    upstream.write("value", "1\n", executable=True)
    (upstream.root / "link").symlink_to("value")
    sources = {
        "a": {"git": upstream.root.as_uri(), "commit": upstream.commit()},
        "b": local(tmp_path, {"größe/x": "", "value": "1\n"}),
    }
    # The odd caller's store is inside a repository, at a path with a colon.
    odd_home = Workspace(tmp_path / "odd")
    odd_home.git("init", "-q")
    odd_home.write("attributes", "* text eol=crlf ident\n")
    odd_home.write(
        ".gitconfig",
        f"[core]\nautocrlf=true\nsymlinks=false\nattributesFile={odd_home.root}/attributes\n"
        "[apply]\nwhitespace=fix\n[protocol]\nversion=0\n",
    )
    upstream.commit()
    odd = {"HOME": str(odd_home.root), "TZ": "Asia/Tokyo", "GIT_DEFAULT_HASH": "sha256"}
    odd |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    trees = []
    for store, env, umask in (("store", {}, 0o022), ("odd/a:b", odd, 0o077)):
        workspace = Workspace(tmp_path / "workspace", tmp_path / store)
        workspace.write("fix.patch", "diff --git a/value b/value\n" + PATCH.format(1, "2 "))
        for name, source in sources.items():
            workspace.script(name, source=source | {"patches": ["fix.patch"]})
        workspace.rock("fetch", env=env, umask=umask)
        trees.append(sorted(each.name for each in workspace.store.glob("v1/trees/*/*")))
    assert trees[0] == trees[1] and len(trees[0]) == 2


@pytest.fixture
def upstream(tmp_path):
    repository = Workspace(tmp_path / "upstream")
    repository.write("value", "1")
    repository.commit()
    repository.git("config", "uploadpack.allowFilter", "true")
    return repository


def test_a_partial_clone_fetches_with_the_users_settings(upstream, tmp_path, monkeypatch):
    upstream.git("clone", "-q", "-n", "--filter=blob:none", upstream.root.as_uri(), "../clone")
    upstream.git("remote", "set-url", "origin", f"{tmp_path.as_uri()}/moved", folder="../clone")
    settings = f'[url "{upstream.root.as_uri()}"]\ninsteadOf = {tmp_path.as_uri()}/moved\n'
    upstream.write(tmp_path / "home/.gitconfig", settings + "[diff]\nnoprefix = true\n")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert b"+++ b/value" in git(tmp_path / "clone", "show", "HEAD")


def test_git_before_2_38_works_in_a_checkout_of_another_owner(upstream, tmp_path, monkeypatch):
    """The wrapper stands for such a git: it ignores `-c safe.directory`."""
    upstream.git("clone", "-q", upstream.root, "../clone")
    wrapper = f"""\
        #!/bin/bash
        export GIT_TEST_ASSUME_DIFFERENT_OWNER=1
        exec {shutil.which("git")} "${{@/#safe.directory=/no.effect=}}"
    """
    upstream.write(tmp_path / "bin/git", wrapper, executable=True)
    upstream.write(tmp_path / "home/.gitconfig", f"[safe]\ndirectory = {upstream.root}/.git\n")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert git(tmp_path / "clone", "ls-files") == b"value\n"
    assert b"HEAD" in git(tmp_path / "clone", "ls-remote", "origin", transfer=True)
