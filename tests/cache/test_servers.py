"""What rock asks of an HTTP or S3 server, and how it takes the answers."""

import msgspec
import pytest

from support import servers
from tasks.cache.archive import Damaged
from tasks.cache.store import Store
from tasks.fs import manifests


class Text(msgspec.Struct):
    text: str


class Cache:
    """An empty cache behind a gateway."""

    def __init__(self, url, gateway, folder):
        self.url, self.gateway, self.folder = url, gateway, folder
        self.warnings = []

    def store(self, name, push=False):
        def emit(note):
            self.warnings += [note.text] if note.warning else []

        return Store(self.folder / name, self.url, push=push, emit=emit)

    def fill(self):
        """Push one record and one tree, and return the tree's digest."""
        (files := self.folder / "files").mkdir()
        (files / "file").write_text("content")
        store = self.store("pusher", push=True)
        store.put_record("texts", "key", Text("kept"))
        digest = store.put_tree(manifests.scan(files), files)
        assert store.flush()
        return digest


@pytest.fixture(params=["http", "s3"])
def cache(request, tmp_path, monkeypatch):
    if request.param == "http":
        with servers.http_server(tmp_path / "served") as url, servers.gateway(url) as gateway:
            yield Cache(gateway.url, gateway, tmp_path)
        return
    environment, _ = request.getfixturevalue("s3")
    with servers.gateway(environment["AWS_ENDPOINT_URL"]) as gateway:
        for name, value in (environment | {"AWS_ENDPOINT_URL": gateway.url}).items():
            monkeypatch.setenv(name, value)
        yield Cache(f"s3://cache/{tmp_path.name}", gateway, tmp_path)


def test_one_server_error_of_each_kind_is_retried(cache):
    cache.gateway.faults |= {"GET": 500, "HEAD": 503, "PUT": 500}
    digest = cache.fill()
    reader = cache.store("reader")
    assert reader.remote.is_up()
    assert not cache.gateway.faults
    cache.gateway.faults |= {"GET": 500}

    assert reader.get_record("texts", "key", Text) == Text("kept")
    reader.fetch_tree(digest)
    assert not cache.warnings


def test_an_upload_that_is_retried_starts_from_its_first_byte(cache):
    cache.fill()
    (file := cache.folder / "upload").write_bytes(b"0123456789")
    remote = cache.store("again", push=True).remote
    cache.gateway.faults |= {"PUT": 503}

    remote.push_file("v1/upload", file, lambda _: False, lambda: None)

    assert remote.flush()
    assert remote.read("v1/upload") == b"0123456789"


def test_a_server_that_denies_missing_objects_is_filled_and_read(cache):
    cache.gateway.hides_misses = True
    digest = cache.fill()
    reader = cache.store("reader")

    assert reader.get_record("texts", "absent", Text) is None
    assert not reader.has_tree("absent")
    assert reader.get_record("texts", "key", Text) == Text("kept")
    assert reader.has_tree(digest)
    assert not cache.warnings


def test_a_server_that_denies_everything_gets_one_warning(cache):
    cache.gateway.hides_misses = True
    reader = cache.store("reader")

    assert not reader.has_tree("one") and not reader.has_tree("two")

    (warning,) = cache.warnings
    assert "reading is not permitted" in warning


def test_a_hit_or_a_miss_is_one_request(cache):
    digest = cache.fill()
    reader = cache.store("reader")
    assert reader.remote.is_up()
    cache.gateway.requests.clear()

    reader.get_record("texts", "key", Text)
    reader.get_record("texts", "absent", Text)
    reader.fetch_tree(digest)

    asked = [(method, path.rpartition("/")[2]) for method, path in cache.gateway.requests]
    assert asked == [("GET", "key"), ("GET", "absent"), ("GET", digest)]


def test_a_manifest_is_read_without_keeping_its_tree(cache):
    digest = cache.fill()
    reader = cache.store("reader")

    assert list(reader.manifest(digest)) == ["file"]
    assert not reader.has("trees", digest)
    with pytest.raises(Damaged, match="does not have it"):
        reader.manifest("absent")
