"""The local store: whole after any accident, and kept within its bound."""

import io
import os
import random
import resource
import shutil
import time

import pytest
import zstandard

from support.caching import checkout_of, described, flip_a_byte, objects, prefix_of, tree_of
from tasks.cache import archive, gc
from tasks.cache.results import Result
from tasks.cache.store import Store
from tasks.fs import manifests
from tasks.fs.digests import digest_bytes
from tasks.fs.manifests import FILE, FOLDER, LINK, Entry


def stored(store, folder, size=1000, age=0):
    """A new tree of one incompressible file, last used `age` days ago."""
    folder.mkdir()
    (folder / "file").write_bytes(random.Random(folder.name).randbytes(size))
    digest = store.put_tree(manifests.scan(folder), folder)
    os.utime(store.path("trees", digest), (time.time() - age * 86400,) * 2)
    return digest


def test_odd_trees_return_exactly_and_never_through_an_old_link(workspace, remote, tmp_path):
    (tmp_path / "outside").mkdir()
    odd = (
        'cd "$ROCK_INSTALL" && mkdir empty locked && echo x > locked/run && chmod 755 locked/run '
        "&& ln locked/run twin && ln -s nowhere dangling && ln -s locked alias && chmod 555 locked"
    )
    turns = {
        "link": f'ln -s {tmp_path}/outside "$ROCK_INSTALL/turns"',
        "folder": 'mkdir "$ROCK_INSTALL/turns" && echo y > "$ROCK_INSTALL/turns/file"',
    }
    other, built = checkout_of(workspace), {}
    for kind, command in turns.items():
        workspace.script("odd", odd, command)
        workspace.rock("build", "--push")
        built[kind] = described(tree_of(workspace, "odd"))

    for kind in ("link", "folder", "link"):
        other.script("odd", odd, turns[kind])
        assert other.rock("build").status("odd") == "cached"
        assert described(tree := tree_of(other, "odd")) == built[kind]

    assert built["link"]["locked"][0] == "dr-xr-xr-x"
    assert (tree / "twin").samefile(tree / "locked/run")
    assert not list((tmp_path / "outside").iterdir())
    assert other.rock("cache", "gc", "--max-size", "0").json["kept"]["objects"] == 0
    assert not objects(other.store)


def test_absolute_paths_work_in_another_checkout_or_the_file_is_named(workspace, remote):
    workspace.script("dep", 'install -D /bin/sh "$ROCK_INSTALL/bin/depsh"')
    workspace.script(
        "app",
        'mkdir "$ROCK_INSTALL/bin" "$ROCK_INSTALL/lib"',
        'printf "#!$ROCK_PREFIX/bin/depsh\\necho ran\\n" > "$ROCK_INSTALL/bin/app"',
        'chmod +x "$ROCK_INSTALL/bin/app"',
        'ln -s "$ROCK_INSTALL/bin/app" "$ROCK_INSTALL/bin/alias"',
        'echo "set(SH $ROCK_PREFIX/bin/depsh)" > "$ROCK_INSTALL/lib/app.cmake"',
        artifact_deps=["dep"],
    )
    workspace.script("bound", 'echo "$ROCK_SOURCE" > "$ROCK_INSTALL/where.txt"')
    assert "where.txt" in workspace.rock("build", "--push").step("bound")["warnings"][0]
    other = checkout_of(workspace)
    shutil.rmtree(workspace.root)

    assert other.rock("build").statuses == {"dep": "cached", "app": "cached", "bound": "built"}
    assert other.plain("run", "app", "--", "alias").stdout == "ran\n"
    config = (prefix_of(other, "app") / "lib/app.cmake").read_text()
    assert config == "set(SH ${CMAKE_CURRENT_LIST_DIR}/../bin/depsh)\n"


@pytest.mark.parametrize("quote", ["", '"', "'"])
def test_a_config_script_names_the_prefix_that_it_is_in(workspace, quote):
    script = f'#! /bin/sh\nlibdir={quote}/rock-prefix/lib{quote}\necho "$libdir"\n'
    workspace.script("png", 'install -D -t "$ROCK_INSTALL/bin" "$ROCK_SOURCE/png-config"')
    workspace.write("png/png-config", script)
    assert "warnings" not in workspace.rock("build").step("png")
    said = workspace.plain("run", "png", "--", "png-config").stdout
    assert said == f"{prefix_of(workspace, 'png')}/lib\n"


def test_a_tree_that_a_power_cut_left_short_is_replaced(tmp_path):
    store = Store(tmp_path / "store")
    digest = stored(store, tmp_path / "files")
    whole = store.path("trees", digest).read_bytes()
    for length in (0, len(whole) - 20):
        store.path("trees", digest).write_bytes(whole[:length])
        Store(tmp_path / "store").put_tree(manifests.scan(tmp_path / "files"), tmp_path / "files")
        assert store.path("trees", digest).read_bytes() == whole


def test_a_store_that_cannot_be_written_is_read_and_the_rest_stays_in_the_workspace(workspace):
    workspace.script("old")
    workspace.rock("build")
    # This stops root too, as modes would not.
    (workspace.store / "v1/tmp").rmdir()
    (workspace.store / "v1/tmp").symlink_to("nowhere/at/all")
    workspace.write("new.patch", "--- a/new.txt\n+++ b/new.txt\n@@ -1 +1 @@\n-new\n+patched\n")
    workspace.script("new", source={"path": "new", "patches": ["new.patch"]})
    before, other = described(workspace.store), checkout_of(workspace, store=workspace.store)

    run = other.rock("build")

    assert run.statuses == {"old": "cached", "new": "built"}
    assert (tree_of(other, "new") / "new.txt").read_text() == "patched\n"
    assert "cannot be written to" in run.stderr
    assert described(workspace.store) == before


def test_no_room_in_the_middle_of_a_download_is_an_error_and_leaves_no_trace(workspace, remote):
    workspace.script("large")
    workspace.write("large/data", random.Random(0).randbytes(3 << 20))
    workspace.rock("build", "--push")
    other = checkout_of(workspace)

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, 2 << 20))

    failed = other.rock("build", code=1, preexec_fn=small_disk).step("large")

    assert "cannot restore large" in failed["reason"]
    assert not objects(other.store)
    assert not list((other.store / "v1/tmp").iterdir())
    assert other.rock("build").status("large") == "cached"


@pytest.mark.parametrize(
    "manifest",
    [
        {"../file": Entry(FILE, 0o644)},
        {"/file": Entry(FILE, 0o644)},
        {"link": Entry(LINK, value=".."), "link/file": Entry(FILE, 0o644)},
        {"file": Entry(FILE, 0o644, twin="../file")},
        {"folder": Entry(FOLDER, 0o4755)},
        {"file": Entry(FILE, 0o644, size="1")},
        {"link": Entry(LINK, value="a\0b")},
    ],
)
def test_a_tree_that_would_leave_its_folder_or_makes_no_sense_is_damaged(manifest):
    encoded = manifests.encode(manifest)
    stream = zstandard.compress(b"rock-tree 1\n" + len(encoded).to_bytes(8, "little") + encoded)
    with pytest.raises(archive.Damaged, match="not valid"):
        archive.Reader(io.BytesIO(stream), digest_bytes(encoded))


def test_a_name_from_a_record_cannot_lead_out_of_the_store(tmp_path):
    assert Store(tmp_path).path("trees", "../../x").resolve().is_relative_to(tmp_path / "v1/trees")


def test_verify_removes_what_is_damaged_and_status_counts_the_rest(stack, remote):
    stack.rock("build")
    damaged = [next(iter(objects(stack.store, each).values())) for each in ("results", "trees")]
    for file in damaged:
        flip_a_byte(file)

    found = stack.rock("cache", "verify", code=1).json["damaged"]
    status = stack.rock("cache", "status").json

    assert [each["path"] for each in found] == list(map(str, damaged))
    assert status["sections"]["trees"]["objects"] == status["sections"]["results"]["objects"] == 2
    assert status["remote"]["reachable"]


def test_gc_goes_by_last_use_and_spares_what_a_running_build_has_used(workspace, tmp_path):
    store = Store(workspace.store)
    old, _, recent, new = (stored(store, tmp_path / str(n), age=n) for n in (40, 35, 5, 1))
    (killed := store.root / "tmp/killed").mkdir()
    os.utime(killed, (0, 0))

    with store.in_use():
        store.has_tree(old)
        workspace.rock("cache", "gc", "--max-age", "30d")
        assert objects(workspace.store).keys() == {old, recent, new}
        assert not killed.exists()
        assert len(gc.collect(store, 0, dry_run=True)[0]) == 2
        gc.collect(store, 2500)
        assert objects(workspace.store).keys() == {old, new}
        gc.collect(store, 0)
        assert objects(workspace.store).keys() == {old}


def test_a_build_keeps_the_store_within_its_bound(workspace, tmp_path):
    store = Store(workspace.store)
    stored(store, tmp_path / "old", size=600_000, age=2)
    gc.keep_within(store, 1_000_000)
    recent = stored(store, tmp_path / "recent", size=500_000, age=1)
    workspace.script("lib")

    run = workspace.rock("build", env={"ROCK_CACHE_MAX_SIZE": "1M"})

    assert objects(workspace.store).keys() == {recent, run.step("lib")["digest"]}
    assert "to keep the store within 1.0 MiB" in run.stderr


def test_two_kinds_of_machine_keep_their_variants_under_one_key(tmp_path):
    def machine(name):
        return Store(tmp_path / name, str(tmp_path / "remote"), push=True)

    def find(store, tree):
        return store.get_variant("results", "key", Result, lambda each: each.tree == tree)

    for name in ("old", "new", "old"):
        store = machine(name)
        store.put_variant("results", "key", name, Result(key="key", parts={}, tree=name))
        assert store.flush()

    fresh = machine("fresh")
    assert [find(fresh, name).tree for name in ("old", "new")] == ["old", "new"]
    assert find(fresh, "other") is None
    assert find(Store(tmp_path / "fresh"), "old").tree == "old"
