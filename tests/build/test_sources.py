"""Pinned sources, from real git repositories and a real HTTP server."""

import os
import re
import shutil

import pytest

from support.forked import forked_rock
from support.sources import PATCH, archive, file_server, local, tree
from support.workspace import Workspace
from tasks.sources import python_index


@pytest.fixture
def server(tmp_path):
    with file_server(tmp_path) as http:
        yield http


@pytest.mark.parametrize("name", ["a.tar.gz", "a.tar.zst", "a.zip"])
def test_a_single_top_folder_is_stripped(workspace, tmp_path, name):
    workspace.script("a", source=local(tmp_path, {"a-1.0/value": "1"}, name))
    assert tree(workspace) == {"value": "1"}


def test_subdir_and_include_choose_from_an_archive_without_a_top_folder(workspace, tmp_path):
    source = local(tmp_path, {"lib/value": "1", "shared/x": "2", "other/y": "3"})
    copy = 'cp -R "$ROCK_SOURCE"/../* "$ROCK_INSTALL"'
    workspace.script("a", copy, source=source | {"subdir": "lib", "include": ["shared/"]})
    assert tree(workspace) == {"lib/value": "1", "shared/x": "2"}


@pytest.mark.parametrize("files", [{"../escape": "x"}, {"link": "->..", "link/escape": "x"}])
def test_an_archive_cannot_write_outside_its_folder(workspace, tmp_path, files):
    workspace.script("a", source=local(tmp_path, files))
    assert "cannot unpack a.tar.gz" in workspace.rock("build", code=1).step("a", "fetch")["reason"]
    assert not list(tmp_path.rglob("escape"))


def test_urls_are_tried_in_order_and_passing_faults_again(workspace, server):
    checksum = archive(server.folder / "a.tar.gz", {"value": "1"})
    archive(server.folder / "other.tar.gz", {"value": "tampered"})
    urls = [f"{server.url}/{name}.tar.gz" for name in ("missing", "other", "a")]
    server.faults += [None, None, 503, "cut"]
    workspace.script("a", source={"url": urls, "sha256": checksum})
    assert tree(workspace) == {"value": "1"}
    assert server.requests == ["/missing.tar.gz", "/other.tar.gz", *["/a.tar.gz"] * 3]


def test_a_wrong_checksum_fails_and_gives_the_right_one(workspace, tmp_path):
    source = local(tmp_path, {"value": "1"})
    workspace.script("a", source=source | {"sha256": "0" * 64})
    assert source["sha256"] in workspace.rock("build", code=1).step("a", "fetch")["error"]


def test_a_named_mirror_and_a_python_index_serve_files(workspace, server):
    checksum = archive(server.folder / "pool/a+ds.tar.gz", {"value": "mirror"})
    workspace.tables["mirrors"] = {"ours": [f"{server.url}/gone", server.url]}
    workspace.script("a", source={"mirror": "ours", "file": "pool/a+ds.tar.gz", "sha256": checksum})
    assert tree(workspace) == {"value": "mirror"}

    checksum = archive(server.folder / "files/my_pkg-1.tar.gz", {"value": "index"})
    link = '<a href="../../files/my_pkg-1.tar.gz">my_pkg-1.tar.gz</a>'
    workspace.write(server.folder / "simple/my-pkg/index.html", link)
    workspace.script("a", source={"pypi": "My_Pkg", "file": "my_pkg-1.tar.gz", "sha256": checksum})
    assert tree(workspace, env={"PIP_INDEX_URL": f"{server.url}/simple"}) == {"value": "index"}


def test_the_python_index_is_the_one_that_pip_would_use(monkeypatch, tmp_path):
    monkeypatch.delenv("PIP_INDEX_URL", raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    assert re.fullmatch(r"https://[\w.]+/simple/a-b/", python_index.project_page("A_b"))

    (tmp_path / "pip.conf").write_text("[global]\nindex-url = https://me:word@example.invalid/x/")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert python_index.project_page("a") == "https://me:word@example.invalid/x/a/"


def test_a_page_of_an_index_gives_each_file_and_whether_it_is_yanked():
    page = b"""<base href="/files/"><a name=top></a><a href="http://[">?</a>
    <a href="a-1%2Bb.zip?x=1&amp;y=2#sha256=00">a-1+b.zip</a><A HREF=../a-2.zip data-yanked>"""
    assert python_index.links(page, "https://example.invalid/simple/a/") == {
        "a-1+b.zip": ("https://example.invalid/files/a-1%2Bb.zip?x=1&y=2", False),
        "a-2.zip": ("https://example.invalid/a-2.zip", True),
    }


def test_offline_works_after_a_fetch(workspace, server):
    checksum = archive(server.folder / "a.tar.gz", {"value": "1"})
    workspace.script("a", source={"url": f"{server.url}/a.tar.gz", "sha256": checksum})
    assert "rock fetch" in workspace.rock("build", "--offline", code=1).step("a", "fetch")["hint"]
    assert server.requests == []
    assert workspace.rock("fetch").status("a", "fetch") == "built"
    assert tree(workspace, "--offline") == {"value": "1"}
    assert len(server.requests) == 1


@pytest.mark.parametrize("pinned", [True, False])
def test_each_build_patches_pristine_files(workspace, tmp_path, pinned):
    workspace.write("files/value", "1\n")
    source = local(tmp_path, {"value": "1\n"}) if pinned else {"path": "files"}
    workspace.script("a", source=source | {"patches": ["fix.patch"]})
    workspace.commit()
    workspace.write("fix.patch", PATCH.format(1, 2).rstrip())
    assert tree(workspace) == {"value": "2\n"}
    workspace.write("fix.patch", PATCH.format(1, 3).replace("\n", "\r\n").encode("utf-8-sig"))
    assert tree(workspace) == {"value": "3\n"}
    workspace.write("fix.patch", PATCH.format(3, 4))
    assert "the patch fix.patch does not apply" in workspace.rock("build", code=1).stderr
    workspace.artifact("a", source=source)
    assert tree(workspace) == {"value": "1\n"}


@pytest.fixture
def upstream(tmp_path):
    repository = Workspace(tmp_path / "upstream")
    repository.write("lib/value", "1\n")
    repository.write(".gitattributes", "* text eol=crlf export-ignore\n")
    repository.pin = {
        "git": repository.root.as_uri(),
        "commit": repository.commit(),
        "subdir": "lib",
    }
    repository.write("lib/value", "2\n")
    repository.commit()
    return repository


def test_a_pinned_commit_is_built_byte_for_byte_with_its_submodules(workspace, upstream, tmp_path):
    workspace.script("a", source=upstream.pin)
    assert tree(workspace) == {"value": "1\n"}

    inner = Workspace(tmp_path / "inner")
    inner.write("deep", "3")
    inner.commit()
    upstream.git("submodule", "add", "../inner", "lib/inner")
    workspace.artifact("a", source=upstream.pin | {"commit": upstream.commit()})
    assert tree(workspace) == {"value": "2\n", "inner/deep": "3"}


@pytest.mark.parametrize("damage", ["half made", "partial"])
def test_an_unsound_clone_in_the_store_is_discarded(workspace, upstream, damage):
    workspace.script("a", source=upstream.pin)
    workspace.rock("fetch")
    (clone,) = workspace.store.glob("v1/git/*/*")
    if damage == "partial":
        workspace.git("config", "remote.origin.promisor", "true", folder=clone)
    else:
        shutil.rmtree(clone / "objects")
    shutil.rmtree(workspace.store / "v1/sources")
    assert tree(workspace) == {"value": "1\n"}
    assert "promisor" not in (clone / "config").read_text()


def test_a_commit_that_is_not_there_fails_with_a_remedy(workspace, upstream):
    workspace.script("a", source=upstream.pin | {"commit": "1" * 40})
    assert "--source NAME=DIR" in workspace.rock("build", code=1).step("a", "fetch")["hint"]


def test_a_working_checkout_can_stand_in_for_a_pin(workspace, upstream):
    workspace.script("a", source=upstream.pin)
    upstream.write("lib/value", "edited")
    assert tree(workspace, "--source", f"A={upstream.root}") == {"value": "edited"}
    assert tree(workspace) == {"value": "1\n"}
    workspace.write("rock.local.toml", 'artifacts.a.source.path = "../upstream/lib"\n')
    assert tree(workspace) == {"value": "edited"}


@pytest.mark.parametrize("kind", ["url", "pypi", "mirror"])
def test_a_new_address_with_the_old_checksum_fails_whatever_is_cached(workspace, server, kind):
    checksum = archive(server.folder / "a-1.tar.gz", {"value": "1"})
    archive(server.folder / "a-2.tar.gz", {"value": "2"})
    shutil.copy(server.folder / "a-1.tar.gz", server.folder / "moved.tar.gz")
    links = (f'<a href="../{each.name}">{each.name}</a>' for each in server.folder.iterdir())
    workspace.write(server.folder / "a/index.html", "".join(links))
    workspace.env["PIP_INDEX_URL"] = server.url
    workspace.tables["mirrors"] = {"a": [server.url]}

    def build(file, *arguments):
        address = {"url": f"{server.url}/{file}"} if kind == "url" else {kind: "a", "file": file}
        workspace.script("a", source=address | {"sha256": checksum})
        return forked_rock(workspace, "build", *arguments)

    assert build("a-1.tar.gz").status("a") == "built"
    assert build("a-2.tar.gz", "--dry-run").status("a", "fetch") == "pending"
    assert build("a-2.tar.gz", "--offline").code == 1
    warm = build("a-2.tar.gz")
    assert build("moved.tar.gz").status("a") == "up-to-date"
    server.requests.clear()
    assert build("a-1.tar.gz").code == build("moved.tar.gz").code == 0
    assert server.requests == []

    shutil.rmtree(workspace.store)
    shutil.rmtree(workspace.root / ".rock")
    cold = build("a-2.tar.gz")
    assert warm.code == cold.code == 1
    assert warm.step("a", "fetch")["error"] == cold.step("a", "fetch")["error"]


def test_a_repository_that_lacks_the_pinned_commit_fails_whatever_is_cached(workspace, upstream):
    upstream.git("clone", "-q", ".", "../moved")
    upstream.git("init", "-q", "../other")
    runs = {}
    for name in ("upstream", "other", "moved"):
        workspace.script("a", source=upstream.pin | {"git": upstream.root.with_name(name).as_uri()})
        runs[name] = forked_rock(workspace, "build")
    assert runs["other"].status("a", "fetch") == "failed"
    assert runs["moved"].status("a") == "up-to-date"


def test_a_new_machine_with_a_remote_cache_downloads_no_source(workspace, server, tmp_path):
    checksum = archive(server.folder / "a.tar.gz", {"value": "1"})
    workspace.script("a", source={"url": f"{server.url}/a.tar.gz", "sha256": checksum})
    forked_rock(workspace, "build")
    forked_rock(workspace, "build", "--push", "--remote-cache", tmp_path / "remote")
    other = Workspace(tmp_path / "other")
    other.tables = workspace.tables
    assert (
        forked_rock(other, "build", "--remote-cache", tmp_path / "remote").status("a") == "cached"
    )
    assert len(server.requests) == 1


def test_a_store_from_before_addresses_were_recorded_works_offline(workspace, tmp_path):
    workspace.script("a", source=local(tmp_path, {"value": "1"}))
    forked_rock(workspace, "fetch")
    for section in ("origins", "sources"):
        shutil.rmtree(workspace.store / "v1" / section)
    assert forked_rock(workspace, "build", "--offline").status("a") == "built"


def test_the_version_stamp_of_a_commit_is_that_of_its_checkout(workspace, upstream):
    upstream.git("tag", "-a", "-m", "release", "v1.2.0", "HEAD^")
    head = upstream.git("rev-parse", "HEAD")
    command = 'printf %s "$ROCK_VERSION" > "$ROCK_INSTALL/version"'
    pin = upstream.pin | {"commit": head}
    workspace.script("a", command, source=pin, build={"version_stamp": True})
    expected = {"version": f"v1.2.0-1-g{head[:12]}"}
    assert tree(workspace) == tree(workspace, "--source", f"a={upstream.root}") == expected
    assert tree(workspace, "--offline") == expected
