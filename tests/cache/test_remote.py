"""The remote cache: what is written, what is read, and what happens when it fails."""

import hashlib
import os
import random
import shutil
import socket
import tarfile

import msgspec
import pytest

from support import servers
from support.caching import RANDOM, checkout_of, described, flip_a_byte, objects, tree_of
from tasks.cache.store import Store
from tasks.fs import manifests

CACHED = {"tool": "cached", "lib": "cached", "app": "cached"}


def test_another_checkout_downloads_only_the_trees_that_it_uses(stack, remote):
    pushed = stack.rock("build", "--push")
    other = checkout_of(stack)

    restored = other.rock("build", "--only", "app")

    assert restored.statuses == CACHED
    assert "remote cache" in restored.step("tool")["reason"]
    assert set(objects(other.store)) == {pushed.step(name)["digest"] for name in ("app", "lib")}
    assert described(tree_of(other, "app")) == described(tree_of(stack, "app"))

    other.append("app/app.txt", "edited\n")
    assert other.rock("build", "--only", "app").status("app") == "built"
    assert pushed.step("tool")["digest"] in objects(other.store)


def test_only_push_writes_and_it_sends_what_was_already_up_to_date(stack, remote):
    stack.rock("build")
    stack.rock("build", "--push", "--dry-run")
    assert not list(remote.iterdir())

    shutil.rmtree(stack.store)
    assert set(stack.rock("build", "--push").statuses.values()) == {"up-to-date"}
    assert checkout_of(stack).rock("build").statuses == CACHED

    written = {name: file.stat().st_mtime_ns for name, file in objects(remote).items()}
    assert "pushed" not in stack.rock("build", "--push").stderr
    assert {name: file.stat().st_mtime_ns for name, file in objects(remote).items()} == written

    shutil.rmtree(remote / "v1")
    stack.rock("build", "--push")
    assert objects(remote).keys() == written.keys()


def test_offline_leaves_the_remote_alone(stack, remote):
    stack.rock("build", "--only", "lib", "--push")
    other = checkout_of(stack)
    assert other.rock("build", "--only", "lib", "--offline").status("lib") == "built"
    assert "--offline" in other.plain("build", "--offline", "--push", code=2).stderr


def test_a_pinned_source_comes_from_the_remote_and_only_when_it_is_compiled(workspace, remote):
    archive = remote.with_name("pinned.tar")
    with tarfile.open(archive, "w") as tar:
        tar.add(workspace.write("files/a.txt", "a\n"), "top/a.txt")
    pin = {"url": archive.as_uri(), "sha256": hashlib.sha256(archive.read_bytes()).hexdigest()}
    workspace.script("pinned", source=pin)
    workspace.rock("build", "--push")
    archive.unlink()
    other = checkout_of(workspace)

    assert other.rock("build").status("pinned") == "cached"
    assert not objects(other.store, "sources")

    assert other.rock("fetch").status("pinned", "fetch") == "cached"
    other.artifact("pinned")["build"]["env"] = {"NEW": "1"}
    assert other.rock("build", "--offline").status("pinned") == "built"


@pytest.mark.parametrize("damage", [flip_a_byte, lambda file: file.write_bytes(b"")])
def test_a_damaged_tree_is_rebuilt_with_a_warning_and_a_later_push_mends_it(stack, remote, damage):
    digest = stack.rock("build", "--push").step("tool")["digest"]
    damage(objects(remote)[digest])
    stack.script("second", artifact_deps=["tool"])
    stack.script("third", artifact_deps=["tool"])
    other = checkout_of(stack)

    rebuilt = other.rock("build", "--only", "second,third")

    assert set(rebuilt.statuses.values()) == {"built"}
    assert "warning: the stored tree of tool is unusable" in rebuilt.stderr
    other.rock("build", "--only", "tool", "--push")
    assert checkout_of(stack, "last").rock("build", "--only", "tool").status("tool") == "cached"


def test_a_damaged_record_is_not_believed(workspace, remote):
    workspace.script("lib")
    workspace.rock("build", "--push")
    flip_a_byte(*objects(remote, "results").values())

    rebuilt = checkout_of(workspace).rock("build", "--push")

    assert rebuilt.status("lib") == "built"
    assert "damaged record" in rebuilt.stderr
    assert checkout_of(workspace, "last").rock("build").status("lib") == "cached"


def test_a_lost_tree_that_rebuilds_differently_rekeys_its_users(workspace, remote):
    workspace.script("lib", RANDOM)
    workspace.script("app", 'cp "$ROCK_PREFIX/random" "$ROCK_INSTALL/copy"', artifact_deps=["lib"])
    first = workspace.rock("build", "--push")
    stale = checkout_of(workspace, "stale")
    stale.rock("build", "--dry-run")
    objects(remote)[first.step("lib")["digest"]].unlink()
    other = checkout_of(workspace)

    assert other.rock("build", "--push").statuses == {"lib": "built", "app": "built"}

    new = (tree_of(other, "lib") / "random").read_bytes()
    assert new != (tree_of(workspace, "lib") / "random").read_bytes()
    assert stale.rock("build").statuses == {"lib": "cached", "app": "cached"}
    assert (tree_of(stale, "app") / "copy").read_bytes() == new


def test_a_tree_that_is_damaged_here_is_never_pushed_and_comes_from_the_remote(workspace, remote):
    workspace.script("lib")
    workspace.rock("build")
    flip_a_byte(*objects(workspace.store).values())
    workspace.rock("build", "--push")

    flip_a_byte(*objects(workspace.store).values())
    workspace.rock("clean")
    assert workspace.rock("build").status("lib") == "cached"


def test_a_server_that_never_answers_is_waited_for_once(stack):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://user:secret@127.0.0.1:{silent.getsockname()[1]}"
        built = stack.rock("build", "--remote-cache", url)
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()

    assert set(built.statuses.values()) == {"built"}
    assert built.stderr.count("it does not answer") == 1
    assert "secret" not in built.text


def test_http_is_read_and_written_and_a_refused_push_writes_no_manifest(stack, tmp_path):
    with servers.http_server(tmp_path / "served") as url:
        stack.rock("build", "--remote-cache", url, "--push")
    other = checkout_of(stack)
    other.append("app/app.txt", "edited\n")
    with servers.http_server(tmp_path / "served", writable=False) as url:
        refused = other.rock("build", "--remote-cache", url, "--push")
        failed = other.plain("build", "--remote-cache", url, "--push", "--manifest", "m", code=1)

    assert refused.statuses == CACHED | {"app": "built"}
    assert refused.stderr.count("cannot push") == 1
    assert "m is not written" in failed.stderr
    assert not (other.root / "m").exists()


def test_s3_carries_a_large_tree_and_a_flipped_byte_is_caught(stack, s3):
    environment, client = s3
    stack.env |= environment | {"ROCK_REMOTE_CACHE": "s3://cache/team"}
    stack.write("lib/large", random.Random(0).randbytes(20 << 20))
    pushed = stack.rock("build", "--push")
    assert "warning" not in pushed.stderr
    digest = pushed.step("app")["digest"]
    name = {"Bucket": "cache", "Key": f"team/v1/trees/{digest[:2]}/{digest}"}
    content = client.get_object(**name)["Body"].read()
    client.put_object(**name, Body=content[:-5] + bytes([content[-5] ^ 1]) + content[-4:])
    other = checkout_of(stack)

    restored = other.rock("build")

    assert restored.statuses == CACHED | {"app": "built"}
    assert "in s3://cache/team" in restored.stderr
    assert described(tree_of(other, "lib")) == described(tree_of(stack, "lib"))


@pytest.mark.parametrize("fault", ["stopped", "bucket", "key"])
def test_an_s3_cache_that_cannot_be_used_costs_one_warning(stack, s3, fault):
    stack.env |= s3[0] | {"ROCK_REMOTE_CACHE": "s3://cache"}
    stack.env |= {
        "stopped": servers.s3_environment(*servers.free_ports(1)),
        "bucket": {"ROCK_REMOTE_CACHE": "s3://misspelt"},
        "key": {"AWS_SECRET_ACCESS_KEY": "wrong"},
    }[fault]

    built = stack.rock("build")

    assert set(built.statuses.values()) == {"built"}
    assert built.stderr.count("warning") == built.stderr.count("going on without it") == 1


def test_a_remote_that_makes_no_sense_is_an_error(stack):
    assert "s3://" in stack.plain("build", "--remote-cache", "ftp://x", code=2).stderr
    assert "ROCK_REMOTE_CACHE" in stack.plain("build", "--push", code=2).stderr


def test_a_rebuild_with_nothing_to_ask_loads_no_network_library(stack):
    stack.rock("build")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        run = stack.rock("build", "--remote-cache", url, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "tasks.cache.remote" in run.stderr
    assert "urllib3" not in run.stderr


class Note(msgspec.Struct):
    text: str


def test_any_record_and_any_supplied_tree_reach_another_store(tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/a").write_text("a")
    manifest = {"deep/a": manifests.scan(tmp_path / "files")["a"]}
    Store(tmp_path / "one").put_record("notes", "key", Note("kept"))
    pushing = Store(tmp_path / "one", str(tmp_path / "remote"), push=True)

    pushing.get_record("notes", "key", Note)
    digest = pushing.put_supplied(
        manifest, lambda places: shutil.copy(tmp_path / "files/a", places["deep/a"])
    )

    assert pushing.flush()
    other = Store(tmp_path / "two", str(tmp_path / "remote"))
    assert other.get_record("notes", "key", Note) == Note("kept")
    with other.open_tree(digest) as reader:
        assert list(reader.manifest) == ["deep", "deep/a"]


@pytest.mark.parametrize("damage", [flip_a_byte, lambda file: os.truncate(file, 50)])
def test_a_push_repairs_a_tree_that_no_one_has_seen_damaged(workspace, remote, damage):
    workspace.script("lib")
    digest = workspace.rock("build", "--push").step("lib")["digest"]
    sound = (file := objects(remote)[digest]).read_bytes()
    damage(file)

    workspace.rock("build", "--push")

    assert file.read_bytes() == sound
