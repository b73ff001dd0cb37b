"""Trees of many batches: one pass over the files, on several threads."""

import io
import os
import random
import tarfile
import threading

import pytest
import zstandard

from support.caching import described
from tasks.cache import archive
from tasks.cache.store import Store
from tasks.fs import batches, manifests
from tasks.fs.digests import digest_file
from tasks.fs.synced_dir import SyncedDir
from tasks.pack.components import PackageContents
from tasks.pack.tarballs import Tarball
from topology.graph.units import Unit

BATCH = 4096


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """Files of every size around a batch's, which is made small."""
    monkeypatch.setattr(batches, "BATCH_BYTES", BATCH)
    chance, root = random.Random(0), tmp_path / "tree"
    sizes = [0, 1, BATCH - 1, BATCH, BATCH + 1, 3 * BATCH, 5 * BATCH + 7, *range(0, 3000, 100)]
    chance.shuffle(sizes)
    for number, size in enumerate(sizes):
        file = root / f"folder{number % 3}/file{number}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(chance.randbytes(size))
    os.link(max(root.glob("*/*"), key=os.path.getsize), root / "twin")
    (root / "link").symlink_to("twin")
    return root


def stored(tree):
    store = Store(tree.with_name("store"))
    manifest = store.put_folder(tree)
    digest = manifests.tree_digest(manifest)
    return manifest, digest, store.path("trees", digest).read_bytes()


def as_one_frame(manifest, tree):
    """As version 0.1 stored a tree."""
    encoded = manifests.encode(manifest)
    files = (tree / p for p, e in sorted(manifest.items()) if e.kind == "file" and not e.twin)
    head = b"rock-tree 1\n" + len(encoded).to_bytes(8, "little") + encoded
    return head + b"".join(file.read_bytes() for file in files)


def test_storing_reads_each_byte_once_and_gives_each_files_own_digest(tree, monkeypatch):
    counts, preadv = [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *all: counts.append(n := preadv(*all)) or n)

    manifest, _, content = stored(tree)

    assert sum(counts) == manifests.total_size(manifest)
    assert manifest == manifests.scan(tree)
    assert all(digest_file(tree / p) == e.value for p, e in manifest.items() if e.kind == "file")
    plain = zstandard.ZstdDecompressor().stream_reader(content, read_across_frames=True).read()
    assert plain == as_one_frame(manifest, tree)


@pytest.mark.parametrize("version", ["0.1", "now"])
def test_a_tree_is_restored_in_full_or_in_part(tree, tmp_path, version):
    manifest, digest, content = stored(tree)
    if version == "0.1":
        content = zstandard.compress(as_one_frame(manifest, tree))

    reader = archive.Reader(io.BytesIO(content), digest)
    SyncedDir(tmp_path / "restored").sync(reader.manifest, reader.extract)
    assert described(tmp_path / "restored") == described(tree)

    for number, path in enumerate(manifests.content_sizes(manifest)):
        reader = archive.Reader(io.BytesIO(content), digest)
        reader.extract({path: str(file := tmp_path / str(number))})
        assert file.read_bytes() == (tree / path).read_bytes()
        reader.verify()


def test_no_flipped_or_missing_byte_goes_unnoticed(tree):
    _, digest, content = stored(tree)
    for at in random.Random(0).sample(range(len(content)), 60):
        flipped = content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :]
        for damaged in (flipped, content[:at]):
            with pytest.raises(archive.Damaged):
                archive.Reader(io.BytesIO(damaged), digest).verify()


def test_a_file_that_changed_after_its_scan_is_not_stored(tree, tmp_path):
    manifest = manifests.scan(tree)
    with (tree / "twin").open("r+b") as file:
        file.write(b"edited")
    store = Store(tmp_path / "store")

    with pytest.raises(OSError, match="changed while it was stored"):
        store.put_tree(manifest, tree)
    assert not store.has_tree(manifests.tree_digest(manifest))


def test_an_archive_of_many_batches_unpacks_to_the_tree(tree, tmp_path):
    manifest = manifests.scan(tree)
    package = PackageContents(Unit("a", "default", None), tree, manifest, None)
    tarball = Tarball(package, "run", "stage", package.leaves(), "xz")

    tarball.publish(tmp_path, tmp_path / "records", True, threading.Event())

    with tarfile.open(tmp_path / tarball.name) as tar:
        files = {m.name: tar.extractfile(m).read() for m in tar if m.isfile() or m.islnk()}
    del files["artifact_manifest.txt"]
    expected = (path for path, entry in manifest.items() if entry.kind == "file")
    assert files == {f"stage/{path}": (tree / path).read_bytes() for path in expected}
