"""rock pin and rock list --sources."""

import hashlib

import pytest
import tomli

from support.forked import forked_rock as rock
from support.sources import PATCH, archive
from support.workspace import Workspace
from tasks.pins import versions


def written(workspace, file="BUILD_TOPOLOGY.toml"):
    return tomli.loads((workspace.root / file).read_text("utf-8-sig"))["artifacts"]["a"]["source"]


@pytest.fixture
def upstream(tmp_path):
    repository = Workspace(tmp_path / "upstream")
    repository.commits = {}
    for tag in ("v1.2", "v1.9", "v1.10", "v2.0-rc1", "other-3.0"):
        repository.write("value", f"{tag}\n")
        repository.commits[tag] = repository.commit()
        repository.git("tag", "-a", "-m", tag, tag)
    return repository


@pytest.mark.parametrize(
    ("url", "version", "expected"),
    [
        (
            "http://10.2.9.0/v2.9/hwloc-2.9.0.tar.bz2",
            "2.10.1",
            "http://10.2.9.0/v2.10/hwloc-2.10.1.tar.bz2",
        ),
        ("1.81.0/boost_1_81_0.tar.gz", "v1.84.0", "1.84.0/boost_1_84_0.tar.gz"),
        ("libxml2/libxml2-2.9.14.tar.xz", "2.12.0", "libxml2/libxml2-2.12.0.tar.xz"),
        ("openssl-1.1.1w.tar.gz", "3.0.0", "openssl-3.0.0.tar.gz"),
        ("x265/less-590.tar.gz", "643", "x265/less-643.tar.gz"),
        ("amdsmi_6.1.2+ds.orig.tar.xz", "6.4.0", "amdsmi_6.4.0+ds.orig.tar.xz"),
    ],
)
def test_a_version_is_replaced_wherever_the_path_has_it(url, version, expected):
    old = versions.split(url.rpartition("/")[2]).version
    assert versions.substitute(url, old, version) == expected


LAYOUTS = [
    '[artifacts.a]  # ours\nsource = {{ url = "{url}",   sha256 = "{sum}" }}  # why\n',
    '[artifacts.a]\nsource.url    = "{url}"  # why\ndescription = "x"\nsource.sha256 = "{sum}"\n',
    '[artifacts]\na.source.url = "{url}"\nb.description = "x"\n# why\na.source.sha256 = "{sum}"\n',
    '[artifacts.a]\n[profiles.p]\n[artifacts.a.source]\n# why\nsha256 = "{sum}"\nurl = "{url}"\n',
    '\ufeff[artifacts.a.source]\r\nurl = [\r\n  "{url}",  # why\r\n]\r\nsha256 = "{sum}"\r\n',
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_bump_changes_the_url_and_checksum_and_no_other_byte(workspace, server, layout):
    def text(version):
        checksum = archive(server.folder / f"a-{version}.tar", {"value": version})
        return layout.format(url=f"{server.url}/a-{version}.tar", sum=checksum).encode()

    file, expected = workspace.write("BUILD_TOPOLOGY.toml", text("1.0")), text("1.1")
    assert rock(workspace, "pin", "A", "1.1").code == 0
    assert file.read_bytes() == expected


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_unpinned_source_is_listed_but_not_built_until_it_is_pinned(workspace, server, layout):
    checksum = archive(server.folder / "a.tar", {"value": "1"})
    md5 = hashlib.md5((server.folder / "a.tar").read_bytes()).hexdigest()

    def mark(weak):
        text = layout.replace("sha256", "unpinned").format(url=f"{server.url}/a.tar", sum=weak)
        return workspace.write("BUILD_TOPOLOGY.toml", text.encode())

    mark(f"MD5={'0' * 32}")
    assert rock(workspace, "list").code == 0
    assert "rock pin" in rock(workspace, "build", "--only", "a").stderr
    assert "not pinned yet" in rock(workspace, "develop", "a").stderr
    assert f"the md5 of a.tar is {md5}" in rock(workspace, "pin").stderr
    file = mark(f"MD5={md5}")
    assert rock(workspace, "pin").code == 0
    assert written(workspace).keys() == {"url", "sha256"}
    assert written(workspace)["sha256"] == checksum and "# why" in file.read_text()
    assert "{{" not in layout or f', sha256 = "{checksum}" }}  # why' in file.read_text()


def test_a_pin_is_written_to_the_file_that_has_it(workspace, server):
    old, new = (archive(server.folder / f"a-{n}.tar", {"value": n}) for n in ("1.0", "1.1"))
    main = workspace.write("BUILD_TOPOLOGY.toml", '[artifacts.long-name]\naliases = ["a"]\n')
    pin = f'url = "{server.url}/a-1.0.tar"\nsha256 = "{old}"\n'
    workspace.write("rock.toml", f"[artifacts.a.source]\n{pin}")
    workspace.write("rock.local.toml", 'artifacts.a.source.path = "mine"\n')
    assert rock(workspace, "pin", "a", "1.1").json["pins"][0]["files"] == ["rock.toml"]
    assert written(workspace, "rock.toml")["sha256"] == new and "source" not in main.read_text()


def test_a_version_tag_branch_or_commit_is_resolved(workspace, upstream):
    commits = upstream.commits
    workspace.script("a", source={"git": upstream.root.as_uri(), "commit": commits["v1.2"]})
    assert rock(workspace, "pin", "--outdated").json["pins"][0]["newer"] == ["v1.10", "v1.9"]
    for wanted, ref, tag in [
        ("1.9", "v1.9", "v1.9"),
        (commits["v1.2"][:8], None, "v1.2"),
        ("v1.10", "v1.10", "v1.10"),
        ("main", "main", "other-3.0"),
    ]:
        assert rock(workspace, "pin", "a", wanted).code == 0
        assert (written(workspace).get("ref"), written(workspace)["commit"]) == (ref, commits[tag])
    assert rock(workspace, "pin", "--outdated").json["pins"][0]["newer"] == []
    tip = upstream.commit()
    assert rock(workspace, "pin", "--outdated").json["pins"][0]["newer"] == ["main"]
    assert rock(workspace, "pin", "a").json["pins"][0]["source"]["commit"] == tip
    assert 'did you mean "main"' in rock(workspace, "pin", "a", "mian").stderr


def test_newer_releases_are_found_in_folders_indexes_and_forges(workspace, server, upstream):
    for version in ("1.0", "1.1", "2.0rc1"):
        checksum = archive(server.folder / f"a/a-{version}.tar.gz", {"value": version})
    archive(server.folder / "a/a-docs-3.0.tar.gz", {})
    upstream.git("clone", "-q", "--bare", ".", server.folder / "org/repo")
    upstream.git("update-server-info", folder=server.folder / "org/repo")
    workspace.env["PIP_INDEX_URL"] = server.url
    sources = {
        "a": {"pypi": "a", "file": "a-1.0.tar.gz"},
        "folder": {"url": f"{server.url}/a/a-1.0.tar.gz"},
        "forge": {"url": f"{server.url}/org/repo/archive/refs/tags/v1.9.tar.gz"},
        "hidden": {"url": f"{server.url}/gone/a-1.0.tar.gz"},
    }
    for name, source in sources.items():
        workspace.script(name, source=source | {"sha256": checksum})
    rows = rock(workspace, "pin", "--outdated").json["pins"]
    assert [row["newer"] for row in rows] == [["1.1"], ["1.1"], ["1.10"], []]
    assert [bool(row["unknown"]) for row in rows] == [False, False, False, True]
    assert rock(workspace, "pin", "a", "1.1").json["pins"][0]["source"]["file"] == "a-1.1.tar.gz"


def test_a_failed_bump_leaves_the_topology_alone(workspace, server):
    checksum = archive(server.folder / "a-1.0.tar", {"value": "1\n"})
    archive(server.folder / "a-2.0.tar", {"value": "2\n"})
    workspace.write("fix.patch", PATCH.format(1, 5))
    pin = {"url": f"{server.url}/a-1.0.tar", "sha256": checksum, "patches": ["fix.patch"]}
    workspace.script("a", source=pin)
    assert rock(workspace, "fetch").code == 0
    assert "fix.patch does not apply" in rock(workspace, "pin", "a", "2.0").stderr
    assert "HTTP 404" in rock(workspace, "pin", "a", "3.0").stderr
    archive(server.folder / "a-1.0.tar", {"value": "1\n", "extra": ""})
    assert "has changed since it was pinned" in rock(workspace, "pin", "a").stderr
    assert written(workspace) == pin


def test_overrides_are_listed_and_named_by_each_build(workspace, upstream):
    pin = {"git": "https://me:secret@example.invalid/a", "commit": "1" * 40, "patches": ["a.patch"]}
    workspace.script("a", source=pin)
    note = "a is built from ../upstream ({}), in place of its pin and a.patch"
    run = rock(workspace, "build", "--source", f"a={upstream.root}")
    assert note.format("--source") in run.stderr

    workspace.write("rock.local.toml", 'artifacts.a.source.path = "../upstream"\n')
    for _ in ("a run", "its replay"):
        assert note.format("rock.local.toml") in workspace.plain("build").text
    (row,) = rock(workspace, "list", "--sources").json["artifacts"]
    assert row["source"] == pin | {"git": "https://example.invalid/a"}
    assert row["override"] == {"path": "../upstream"}
    assert workspace.plain("list", "--sources").stdout.splitlines() == [
        "a  https://example.invalid/a (111111111111)",
        "     patch a.patch",
        "     overridden by rock.local.toml: ../upstream",
    ]


def test_pin_and_develop_need_no_writable_store(workspace, tmp_path):
    archive(workspace.root / "a-1.0.tar", {"value": "1\n"})
    workspace.script("a", source={"url": "a-1.0.tar", "unpinned": True})
    workspace.env["ROCK_CACHE_DIR"] = str(workspace.write("../file", "") / "store")
    workspace.plain("pin")
    workspace.plain("develop", "a")
    assert (workspace.root / "develop/a/value").exists()


def test_an_index_may_redirect_and_rename_its_files_as_pep_625_asks(workspace, server):
    checksum = archive(server.folder / "deep/files/Foo.Bar-1.0.zip", {"value": "1\n"})
    archive(server.folder / "deep/files/foo_bar-2.0.tar.gz", {"value": "2\n"})
    names = [each.name for each in (server.folder / "deep/files").iterdir()]
    links = "".join(f'<a href="../../files/{name}">{name}</a>' for name in names)
    workspace.write(server.folder / "deep/simple/foo-bar/index.html", links)
    server.redirects["/simple/foo-bar/"] = "/deep/simple/foo-bar/"
    workspace.env["PIP_INDEX_URL"] = f"{server.url}/simple"
    workspace.script("a", source={"pypi": "Foo.Bar", "file": "Foo.Bar-1.0.zip", "sha256": checksum})

    assert rock(workspace, "pin", "--outdated").json["pins"][0]["newer"] == ["2.0"]
    moved = rock(workspace, "pin", "a", "2.0").json["pins"][0]["source"]
    assert moved["file"] == "foo_bar-2.0.tar.gz"
