"""Fetches, unpacks and patches a source once, and keeps the result in the store as a tree."""

import posixpath
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from tasks.cache.store import Store
from tasks.fs import manifests
from tasks.fs.checksums import algorithm_of, checksum_of
from tasks.fs.digests import digest_bytes, digest_value
from tasks.fs.files import remove
from tasks.fs.synced_dir import SyncedDir
from tasks.keys.key import download_name, pin_of
from tasks.secret import hide
from tasks.sources import git_clone, lfs, origins, patch
from tasks.sources.origins import Mirrors, Origin
from tasks.sources.scan import SOURCE, path_in_copy
from tasks.sources.snapshot import Snapshot, SourceChanged
from tasks.statcache.cache import StatCache
from tasks.statcache.stat_set import StatSet
from tasks.steps.step import Context, StepFailed
from topology import globs
from topology.graph.inputs import patches_of
from topology.model.artifacts import Source
from topology.urls import without_password
from topology.wording import few

Patches = Mapping[str, str]
"""The digest of each patch, by its path."""

_VERSION = 2
"""Raise this, and `RECIPES_VERSION`, when a pin would be prepared into different files."""


class PreparedSource(msgspec.Struct, frozen=True):
    tree: str


class VersionStamp(msgspec.Struct, frozen=True):
    variables: dict[str, str]


def source_in_copy(source: Source | None) -> str:
    """The source's path, relative to a unit's folder."""
    if source and source.path is not None:
        return path_in_copy(posixpath.normpath(source.path))
    return posixpath.normpath(f"{SOURCE}/{source.subdir if source else ''}")


class Sources:
    def __init__(self, root: Path, mirrors: Mirrors, store: Store, offline: bool) -> None:
        self._root = root
        self._mirrors = mirrors
        self._store = store
        self.offline = offline
        self._locks: dict[str, threading.Lock] = {}

    def is_checked(self, source: Source, stat_cache: StatCache | None = None) -> bool:
        """True if each pin's address has been seen to serve its checksum or commit."""
        return all(self._is_checked(each, stat_cache) for each in _pins(source))

    def _is_checked(self, source: Source, stat_cache: StatCache | None = None) -> bool:
        content = source.content_id
        # A file of the workspace can be edited, so it is checked on every run.
        files = set(filter(origins.is_in_workspace, source.urls))
        algorithm = algorithm_of(content)
        if any(_checksum(self._root / each, algorithm, stat_cache) == content for each in files):
            return True
        addresses = origins.addresses(source, self._mirrors)
        declared = [Origin(each, content) for each in addresses if each not in files]
        return origins.is_checked(declared, self._store, self.offline)

    def check(self, source: Source, context: Context) -> None:
        """Fetch each pin from its address, unless that has been done. Fails like an empty store."""
        for pin in _pins(source):
            with self._lock(pin):
                if self._is_checked(pin):
                    continue
                if pin.git:
                    list(self._clones(pin, pin.git, pin.content_id, "", context))
                else:
                    self._archive(pin, context)

    def stamp(self, source: Source) -> dict[str, str] | None:
        """A pin's version stamp. That of a commit is unknown until `describe` has run."""
        if not source.git:
            return {"ROCK_VERSION": source.content_id[:12]}
        known = self._store.get_record("stamps", _stamp_key(source), VersionStamp)
        return known.variables if known else None

    def describe(self, source: Source, context: Context) -> None:
        with self._lock(source):
            if self.stamp(source) is None:
                self._need_network(f"the history of {source.git}")
                stamp = self._remote(source.git or "", context).describe(source.content_id)
                self._store.put_record("stamps", _stamp_key(source), VersionStamp(stamp))

    def prepared_tree(self, source: Source, patches: Patches) -> str | None:
        """The tree that `pinned` gives, if it has been prepared."""
        return self._cached(_key(_identity(source), source, patches))

    def pinned(self, source: Source, patches: Patches, context: Context) -> str:
        """Prepare a source's pins. The paths in the tree are relative to a unit's folder.

        Of a path source, the tree has only the nested pins, and lacks the source's own patches.
        """

        def pristine(folder: Path) -> None:
            if source.git:
                self._check_out(source, folder / SOURCE, context)
            elif source.pinned:
                self._unpack(source, folder, context)
            else:
                (folder / source_in_copy(source)).mkdir(parents=True)

        own = source.patches if source.pinned else ()
        return self._prepare(_identity(source), pristine, source, own, patches, context)

    def patched(self, source: Source, files: Snapshot, patches: Patches, context: Context) -> str:
        """Like `pinned`, for a path source that has patches."""

        def pristine(folder: Path) -> None:
            SyncedDir(folder).sync(files.manifest, files.supply)
            (folder / source_in_copy(source)).mkdir(parents=True, exist_ok=True)

        pins = [pin_of(source)] if source.nested else []
        identity = digest_value([files.digest, source_in_copy(source), *pins])
        return self._prepare(identity, pristine, source, source.patches, patches, context)

    def _lock(self, source: Source) -> threading.Lock:
        return self._locks.setdefault(source.content_id, threading.Lock())

    def _cached(self, key: str) -> str | None:
        prepared = self._store.get_record("sources", key, PreparedSource)
        return prepared.tree if prepared and self._store.has_tree(prepared.tree) else None

    def _prepare(
        self,
        identity: str,
        pristine: Callable[[Path], None],
        source: Source,
        to_apply: Iterable[str],
        patches: Patches,
        context: Context,
    ) -> str:
        key = _key(identity, source, patches)
        if tree := self._cached(key):
            return tree
        # Before the lock is taken, since two sources may each nest the other.
        nested = {
            posixpath.normpath(place): (pin, self.pinned(pin, patches, context))
            for place, pin in source.nested.items()
        }
        lock = self._locks.setdefault(source.content_id or key, threading.Lock())
        with lock, self._store.scratch() as scratch:
            if tree := self._cached(key):
                return tree
            folder = scratch / "files"
            folder.mkdir()
            pristine(folder)
            top = folder / source_in_copy(source)
            if not top.is_dir() or not top.resolve().is_relative_to(folder.resolve()):
                inside = sorted(each.name for each in (folder / SOURCE).glob("*"))
                hint = f"it holds {few(inside, 12)}"
                raise StepFailed(f'the source has no folder "{source.subdir}"', hint)
            for place in sorted(nested):
                self._put_in_place(*nested[place], top, place, scratch)
            for path in dict.fromkeys(map(posixpath.normpath, to_apply)):
                content = (self._root / path).read_bytes()
                if digest_bytes(content) != patches[path]:
                    raise SourceChanged(path)
                patch.apply(path, content, top)
            context.progress("hashing")
            tree = self._store.put_tree(_selected(manifests.scan(folder), source), folder)
            self._store.put_record("sources", key, PreparedSource(tree))
        return tree

    def _put_in_place(self, pin: Source, tree: str, top: Path, place: str, scratch: Path) -> None:
        """Replace whatever a source has at the place of a nested pin."""
        for parent in (top / each for each in manifests.parents(place)):
            if parent.is_symlink() or parent.is_file():
                raise _blocked(place, str(parent.relative_to(top)))
        unpacked = SyncedDir(scratch / "nested")
        with self._store.open_tree(tree) as reader:
            unpacked.sync(reader.manifest, reader.extract)
        remove(top / place)
        (top / place).parent.mkdir(parents=True, exist_ok=True)
        (files := unpacked.path / source_in_copy(pin)).mkdir(parents=True, exist_ok=True)
        files.rename(top / place)
        unpacked.discard()

    def _archive(self, source: Source, context: Context) -> Path:
        from tasks.sources import download

        archive = download.stored(source, self._store)
        if archive and self._is_checked(source):
            return archive
        if source.file or not any(map(origins.is_in_workspace, source.urls)):
            self._need_network(download_name(source), in_store=bool(archive))
        archive, origin = download.download(source, self._mirrors, self._root, self._store, context)
        origins.record(origin, self._store)
        return archive

    def _unpack(self, source: Source, folder: Path, context: Context) -> None:
        from tasks.sources.unpack import unpack

        archive, name = self._archive(source, context), download_name(source)
        if source.unpack:
            context.progress("unpacking")
            unpack(archive, name, folder.with_name("unpacked")).rename(folder / SOURCE)
        else:
            (folder / SOURCE).mkdir()
            shutil.copyfile(archive, folder / SOURCE / name)

    def _clones(
        self, source: Source, url: str, commit: str, path: str, context: Context
    ) -> Iterator[tuple[str, str, str, Path]]:
        """Fetch a commit and its submodules. Yields each one's URL, commit, path and clone.

        A submodule that a nested pin of `source` replaces is left out.
        """
        replaced = tuple(
            f"{posixpath.normpath(posixpath.join(source.subdir, e))}/" for e in source.nested
        )
        clone, origin = git_clone.stored(commit, self._store), Origin(url, commit)
        checked = origins.is_checked([origin], self._store, self.offline)
        if fetching := not (clone and checked):
            self._need_network(f"commit {commit[:12]} of {url}", in_store=bool(clone))
            clone = self._remote(url, context).fetch(commit)
        assert clone
        yield url, commit, path, clone
        for inner, inner_url, inner_commit in git_clone.submodules(clone, commit, url):
            if not f"{path}{inner}/".startswith(replaced):
                yield from self._clones(source, inner_url, inner_commit, f"{path}{inner}/", context)
        if fetching:
            origins.record(origin, self._store)

    def _check_out(self, source: Source, folder: Path, context: Context) -> None:
        clones = self._clones(source, source.git or "", source.content_id, "", context)
        for url, commit, path, clone in clones:
            git_clone.check_out(clone, commit, folder / path, self._store)
            if pointers := _pointers(source, folder / path, path):
                self._need_network(f"the Git LFS file {min(pointers)}")
                self._remote(url, context).fetch_lfs_files(commit, folder / path, pointers)

    def _remote(self, url: str, context: Context) -> git_clone.Remote:
        return git_clone.Remote(url, self._root, self._store, context)

    def _need_network(self, what: str, in_store: bool = False) -> None:
        if self.offline:
            problem = "has not been checked against its pin" if in_store else "is not in the store"
            raise StepFailed(
                f"{hide(what)} {problem}, and this run is offline",
                "run `rock fetch` while online",
            )


def refuse_blocked_folders(source: Source, files: Snapshot) -> None:
    """The workspace's files are laid over the nested pins, so no link may lie above one."""
    for place in source.nested:
        for parent in manifests.parents(posixpath.normpath(place)):
            if f"{source_in_copy(source)}/{parent}" in files.manifest:
                raise _blocked(place, parent)


def _blocked(place: str, parent: str) -> StepFailed:
    return StepFailed(
        f'a pin cannot be put at "{place}", since "{parent}" is a file or a link',
        "name the place by its real path, or add that to source.exclude of a path source",
    )


def _pins(source: Source) -> list[Source]:
    return [*([source] if source.pinned else []), *source.nested.values()]


def _identity(source: Source) -> str:
    if source.pinned:
        return pin_of(source)
    return digest_value([pin_of(source), source_in_copy(source)])


def _checksum(file: Path, algorithm: str, stat_cache: StatCache | None) -> str:
    def compute(stats: StatSet) -> str:
        return checksum_of(file, algorithm) if stats.stat(file) and file.is_file() else ""

    if not stat_cache:
        return compute(StatSet(None))
    return stat_cache.remembered((algorithm, str(file)), compute)


def _key(identity: str, source: Source, patches: Patches) -> str:
    digests = (patches[path] for path in dict.fromkeys(patches_of(source)))
    return digest_value([_VERSION, identity, *digests])


def _stamp_key(source: Source) -> str:
    """Two repositories may tag one commit differently."""
    return digest_value([without_password(source.git or ""), source.content_id])


def _is_selected(source: Source, path: str) -> bool:
    """Whether a build gets a file, given its path from the top of the repository or archive."""
    inside = f"{SOURCE}/{path}/".startswith(f"{source_in_copy(source)}/")
    return (inside or globs.matches(source.include, path)) and not globs.matches(
        source.exclude, path
    )


def _pointers(source: Source, folder: Path, prefix: str) -> dict[str, str]:
    """The LFS pointers that a build would get from `folder`, which is at `prefix` in the source."""
    return {path: oid for path, oid in lfs.pointers(folder) if _is_selected(source, prefix + path)}


def _selected(manifest: manifests.Manifest, source: Source) -> manifests.Manifest:
    """Apply `subdir`, `include` and `exclude`, and normalise modes so that no umask shows."""
    if source.pinned:
        chosen = {path for path in manifest if _is_selected(source, path.partition("/")[2])}
        chosen |= {parent for path in chosen for parent in manifests.parents(path)}
        manifest = {path: manifest[path] for path in chosen}
    return {
        path: entry._replace(mode=manifests.source_mode(entry.mode) if entry.mode else 0)
        for path, entry in manifest.items()
    }
