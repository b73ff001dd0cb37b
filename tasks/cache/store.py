"""The per-user store, shared by all checkouts: trees by their digest, records by their key.

A remote cache stands behind it. What the store lacks is looked for there, and verified before it
is kept. When pushing, every record and tree that is put or used goes there too.
"""

import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from tasks.cache import archive
from tasks.cache.objects import Objects, relative_path
from tasks.fs.digests import canonical, digest_value
from tasks.fs.files import remove
from tasks.fs.manifests import Manifest, scan, tree_digest
from tasks.fs.state_file import write_atomically
from tasks.fs.synced_dir import Supply, SyncedDir
from tasks.steps.events import Emit, Note
from tasks.steps.progress import reporter

if TYPE_CHECKING:
    from tasks.cache.remote import Remote

TREES = "trees"
DISTRUSTED = "distrusted"
"""Empty files that name the remote's damaged trees, so that a later push replaces them."""

Record = TypeVar("Record", bound=msgspec.Struct)
RECORD_VERSION = 1


def default_folder() -> Path:
    if chosen := os.environ.get("ROCK_CACHE_DIR"):
        return Path(chosen).expanduser().resolve()
    import platformdirs

    return platformdirs.user_cache_path("rock")


def encode_record(key: str, record: msgspec.Struct) -> bytes:
    body = msgspec.to_builtins(record)
    return canonical(
        {"version": RECORD_VERSION, "record": body, "check": digest_value([key, body])}
    )


def decode_record(key: str, content: bytes, kind: type[Record]) -> Record | None:
    """None if it is damaged, of another version, or was written for another key."""
    with suppress(ValueError, RecursionError, msgspec.ValidationError):
        match json.loads(content):
            case {"version": version, "record": body, "check": check}:
                if version == RECORD_VERSION and check == digest_value([key, body]):
                    return msgspec.convert(body, kind)
    return None


class Store(Objects):
    def __init__(
        self,
        folder: Path,
        remote: str | None = None,
        *,
        push: bool = False,
        spare: Path | None = None,
        emit: Emit = lambda _: None,
    ) -> None:
        super().__init__(folder, spare)
        if self.root.parent != folder:
            emit(Note(f"the store {folder} cannot be written to, so new results stay in {spare}"))
        self.remote: Remote | None = None
        if remote:
            from tasks.cache.remote import Remote as Connection

            self.remote = Connection(remote, push, emit)
        self.pushing = bool(remote and push)
        self._emit = emit
        self._sound: set[str] = set()
        self.arrived_damaged: set[str] = set()
        self._offered: set[str] = set()
        self._offering = threading.Lock()

    def get_record(
        self,
        section: str,
        key: str,
        kind: type[Record],
        serves: Callable[[Record], bool] = lambda _: True,
    ) -> Record | None:
        """This machine's record, or the remote's if there is none here that `serves`."""
        content = b""
        with suppress(OSError):
            content = self.path(section, key).read_bytes() if self.has(section, key) else b""
        if (record := decode_record(key, content, kind)) and serves(record):
            self._push_record(section, key, content)
            return record
        if not self.remote or (sent := self.remote.read(_remote_name(section, key))) is None:
            return None
        if (record := decode_record(key, sent, kind)) is None:
            text = f"{self.remote.url} has a damaged record, {_remote_name(section, key)}"
            self._emit(Note(f"{text}; doing that work again", warning=True))
        elif serves(record):
            self._offered.add(_remote_name(section, key))
            with suppress(OSError):
                write_atomically(self.root / relative_path(section, key), sent)
            return record
        return None

    def put_record(self, section: str, key: str, record: msgspec.Struct) -> None:
        content = encode_record(key, record)
        self._offered.discard(_remote_name(section, key))
        self._push_record(section, key, content)
        write_atomically(self.root / relative_path(section, key), content)

    def _push_record(self, section: str, key: str, content: bytes) -> None:
        if self.remote and self.pushing and _remote_name(section, key) not in self._offered:
            self._offered.add(_remote_name(section, key))
            self.remote.push_content(_remote_name(section, key), content)

    def has_tree(self, digest: str) -> bool:
        """Whether it is here or in the remote. Nothing is downloaded."""
        if not (self.remote and self.pushing):
            return self.has(TREES, digest) or self._remote_has(digest)
        name = _remote_name(TREES, digest)
        if name in self._offered or self._remote_has(digest):
            return True
        if not self.has_sound_tree(digest):
            return False
        with self._offering:
            if name not in self._offered:
                self.remote.push_file(name, self.path(TREES, digest), lambda: self._trust(digest))
                self._offered.add(name)
        return True

    def deliver(self, digest: str, meanwhile: Callable[[], None]) -> bool:
        """Like `has_tree`, but waits until other machines can get it. `meanwhile` may raise."""
        if not (found := self.has_tree(digest)) or not self.remote:
            return found
        while self.remote.is_pushing(_remote_name(TREES, digest), 0.25):
            meanwhile()
        return self._remote_has(digest)

    def distrust(self, digest: str) -> None:
        """The remote's copy of a tree is unusable, so a push is to replace it."""
        self.arrived_damaged.add(digest)
        self._offered.discard(_remote_name(TREES, digest))
        write_atomically(self.path(DISTRUSTED, self._at_remote(digest)), b"")

    def has_sound_tree(self, digest: str) -> bool:
        """Whether it is here, and whole in every byte. One that is not is dropped."""
        if self.has(TREES, digest) and digest not in self._sound:
            with suppress(archive.Damaged), self._open_here(digest) as reader:
                reader.verify()
                self._sound.add(digest)
        return self.has(TREES, digest)

    def put_tree(self, manifest: Manifest, root: Path) -> str:
        digest = tree_digest(manifest)
        if not self.has_sound_tree(digest):
            with self.arriving(TREES, digest) as partial, partial.open("wb") as file:
                archive.write(file, manifest, root)
            self._sound.add(digest)
        self.has_tree(digest)
        return digest

    def put_supplied(self, manifest: Manifest, supply: Supply) -> str:
        """For files that lie in no one folder. The tree gains their folders and their sizes."""
        with self.scratch() as scratch:
            folder = SyncedDir(scratch / "files")
            folder.sync(manifest, supply)
            return self.put_tree(scan(folder.path), folder.path)

    def fetch_tree(self, digest: str) -> None:
        """Bring it to this machine. Raises `archive.Damaged`."""
        with self.open_tree(digest):
            pass

    @contextmanager
    def open_tree(self, digest: str) -> Iterator[archive.Reader]:
        """Raises `archive.Damaged`, after which `has_tree` says whether another copy is left."""
        if self.has(TREES, digest) or not self.remote:
            with self._open_here(digest) as reader:
                yield reader
            return
        name, url = _remote_name(TREES, digest), self.remote.url
        with self.arriving(TREES, digest) as partial:
            if not self.remote.download(name, partial, reporter()):
                how = "cannot be reached" if self.remote.failure else "does not have it"
                raise archive.Damaged(f"{url} {how}")
            try:
                with partial.open("rb") as file:
                    yield (reader := archive.Reader(file, digest))
                    reader.verify()
            except archive.Damaged as error:
                self.distrust(digest)
                raise archive.Damaged(f"in {url}, {error}") from None
        self._sound.add(digest)
        self._trust(digest)

    @contextmanager
    def _open_here(self, digest: str) -> Iterator[archive.Reader]:
        path = self.path(TREES, digest)
        try:
            try:
                file = path.open("rb")
            except OSError as error:
                raise archive.Damaged(f"it cannot be read: {error.strerror}") from None
            with file:
                yield archive.Reader(file, digest)
        except archive.Damaged:
            self._sound.discard(digest)
            self.drop(path)
            raise

    def _remote_has(self, digest: str) -> bool:
        """A tree that arrived damaged is tried again by later runs, unless they can replace it."""
        if not self.remote or digest in self.arrived_damaged:
            return False
        replaceable = self.pushing and self.has(TREES, digest)
        if replaceable and self.has(DISTRUSTED, self._at_remote(digest)):
            return False
        return self.remote.has(_remote_name(TREES, digest))

    def _at_remote(self, digest: str) -> str:
        return digest_value([self.remote.url if self.remote else "", digest])

    def _trust(self, digest: str) -> None:
        self.arrived_damaged.discard(digest)
        with suppress(OSError):
            remove(self.path(DISTRUSTED, self._at_remote(digest)))

    def flush(self) -> bool:
        """Wait for what is being pushed. True unless some of it has not arrived."""
        return self.remote.flush() if self.remote else True

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Meanwhile `gc` spares all that is used. What is not flushed by the end is not pushed."""
        with ExitStack() as stack:
            with suppress(OSError):
                stack.enter_context(self.scratch())
            if self.remote:
                stack.callback(self.remote.abandon)
            yield


def _remote_name(section: str, name: str) -> str:
    return f"v1/{relative_path(section, name)}"
