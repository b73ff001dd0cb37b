"""Fetches, unpacks and patches a source once, and keeps the result in the store as a tree."""

import posixpath
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import msgspec

from tasks.cache.store import Store
from tasks.fs import manifests
from tasks.fs.checksums import sha256_of
from tasks.fs.digests import digest_bytes, digest_value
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
    text: str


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
        """True if the pin's address has been seen to serve its checksum or commit."""
        content = _content(source)
        # A file of the workspace can be edited, so it is checked on every run.
        files = set(filter(origins.is_in_workspace, source.urls))
        if any(_sha256(self._root / each, stat_cache) == content for each in files):
            return True
        addresses = origins.addresses(source, self._mirrors)
        declared = [Origin(each, content) for each in addresses if each not in files]
        return origins.is_checked(declared, self._store, self.offline)

    def check(self, source: Source, context: Context) -> None:
        """Fetch a pin from its address, unless that has been done. Fails like an empty store."""
        with self._lock(source):
            if self.is_checked(source):
                return
            if source.git:
                list(self._clones(source.git, _content(source), "", context))
            else:
                self._archive(source, context)

    def stamp(self, source: Source) -> str | None:
        """A pin's `ROCK_VERSION`. That of a commit is unknown until `describe` has run."""
        if not source.git:
            return _content(source)[:12]
        known = self._store.get_record("stamps", _stamp_key(source), VersionStamp)
        return known.text if known else None

    def describe(self, source: Source, context: Context) -> None:
        with self._lock(source):
            if self.stamp(source) is None:
                self._need_network(f"the history of {source.git}")
                text = self._remote(source.git or "", context).describe(_content(source))
                self._store.put_record("stamps", _stamp_key(source), VersionStamp(text))

    def prepared_tree(self, source: Source, patches: Patches) -> str | None:
        """The tree of a pinned source, if it has been prepared."""
        return self._cached(_key(pin_of(source), patches))

    def pinned(self, source: Source, patches: Patches, context: Context) -> str:
        """Prepare a pinned source. The paths in its tree are relative to a unit's folder."""

        def pristine(folder: Path) -> None:
            if source.git:
                self._check_out(source, folder / SOURCE, context)
            else:
                self._unpack(source, folder, context)

        with self._lock(source):
            return self._prepare(pin_of(source), pristine, source, patches, context)

    def patched(self, source: Source, files: Snapshot, patches: Patches, context: Context) -> str:
        """Like `pinned`, for a path source that has patches."""

        def pristine(folder: Path) -> None:
            SyncedDir(folder).sync(files.manifest, files.supply)

        identity = digest_value([files.digest, source_in_copy(source)])
        return self._prepare(identity, pristine, source, patches, context)

    def _lock(self, source: Source) -> threading.Lock:
        return self._locks.setdefault(_content(source), threading.Lock())

    def _cached(self, key: str) -> str | None:
        prepared = self._store.get_record("sources", key, PreparedSource)
        return prepared.tree if prepared and self._store.has_tree(prepared.tree) else None

    def _prepare(
        self,
        identity: str,
        pristine: Callable[[Path], None],
        source: Source,
        patches: Patches,
        context: Context,
    ) -> str:
        key = _key(identity, patches)
        if tree := self._cached(key):
            return tree
        with self._store.scratch() as scratch:
            folder = scratch / "files"
            folder.mkdir()
            pristine(folder)
            top = folder / source_in_copy(source)
            if not top.is_dir() or not top.resolve().is_relative_to(folder.resolve()):
                inside = sorted(each.name for each in (folder / SOURCE).glob("*"))
                hint = f"it holds {few(inside, 12)}"
                raise StepFailed(f'the source has no folder "{source.subdir}"', hint)
            for path, digest in patches.items():
                content = (self._root / path).read_bytes()
                if digest_bytes(content) != digest:
                    raise SourceChanged(path)
                patch.apply(path, content, top)
            if pointers := sorted(_pointers(source, folder / SOURCE, "")):
                raise StepFailed(
                    f"the source has Git LFS pointers in place of {few(pointers)}",
                    "pin the commit, whose files rock can fetch, or add these to source.exclude",
                )
            context.progress("hashing")
            tree = self._store.put_tree(_selected(manifests.scan(folder), source), folder)
        self._store.put_record("sources", key, PreparedSource(tree))
        return tree

    def _archive(self, source: Source, context: Context) -> Path:
        from tasks.sources import download

        archive = download.stored(source, self._store)
        if archive and self.is_checked(source):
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
        self, url: str, commit: str, path: str, context: Context
    ) -> Iterator[tuple[str, str, str, Path]]:
        """Fetch a commit and its submodules. Yields each one's URL, commit, path and clone."""
        clone, origin = git_clone.stored(commit, self._store), Origin(url, commit)
        checked = origins.is_checked([origin], self._store, self.offline)
        if fetching := not (clone and checked):
            self._need_network(f"commit {commit[:12]} of {url}", in_store=bool(clone))
            clone = self._remote(url, context).fetch(commit)
        assert clone
        yield url, commit, path, clone
        for inner, inner_url, inner_commit in git_clone.submodules(clone, commit, url):
            yield from self._clones(inner_url, inner_commit, f"{path}{inner}/", context)
        if fetching:
            origins.record(origin, self._store)

    def _check_out(self, source: Source, folder: Path, context: Context) -> None:
        clones = self._clones(source.git or "", _content(source), "", context)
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


def _content(source: Source) -> str:
    return (source.commit or source.sha256 or "").lower()


def _sha256(file: Path, stat_cache: StatCache | None) -> str:
    def compute(stats: StatSet) -> str:
        return sha256_of(file) if stats.stat(file) and file.is_file() else ""

    if not stat_cache:
        return compute(StatSet(None))
    return stat_cache.remembered(("sha256", str(file)), compute)


def _key(identity: str, patches: Patches) -> str:
    return digest_value([_VERSION, identity, *patches.values()])


def _stamp_key(source: Source) -> str:
    """Two repositories may tag one commit differently."""
    return digest_value([without_password(source.git or ""), _content(source)])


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
