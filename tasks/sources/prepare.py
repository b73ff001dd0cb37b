"""Fetches, unpacks and patches a source once, and keeps the result in the store as a tree."""

import posixpath
import shutil
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from tasks.cache.store import Store
from tasks.fs import manifests
from tasks.fs.digests import digest_file, digest_value
from tasks.fs.synced_dir import SyncedDir
from tasks.keys.key import download_name, pin_of
from tasks.sources.scan import SOURCE, place_of
from tasks.sources.snapshot import Snapshot, SourceChanged
from tasks.statcache.git import GitError, git
from tasks.steps.step import Context, StepFailed
from topology import globs
from topology.model.artifacts import Source
from topology.wording import few

Patches = Mapping[str, str]
"""The digest of each patch, by its path."""


class PreparedSource(msgspec.Struct, frozen=True):
    tree: str


def source_place(source: Source | None) -> str:
    """The source's path, relative to a unit's folder."""
    if source and source.path is not None:
        return place_of(posixpath.normpath(source.path))
    return posixpath.normpath(f"{SOURCE}/{source.subdir if source else ''}")


class Sources:
    def __init__(
        self, root: Path, mirrors: Mapping[str, tuple[str, ...]], store: Store, offline: bool
    ) -> None:
        self._root = root
        self._mirrors = mirrors
        self._store = store
        self._offline = offline
        self._locks: dict[str, threading.Lock] = {}

    def at_hand(self, source: Source, patches: Patches) -> str | None:
        """The tree of a pinned source, if it has been prepared."""
        return self._cached(digest_value([pin_of(source), *patches.values()]))

    def pinned(self, source: Source, patches: Patches, context: Context) -> str:
        """Prepare a pinned source. The paths in its tree are relative to a unit's folder."""

        def pristine(folder: Path) -> None:
            if source.git and source.commit:
                self._check_out(source.git, source.commit.lower(), folder / SOURCE, context)
            else:
                self._unpack(source, folder, context)

        with self._locks.setdefault(source.commit or source.sha256 or "", threading.Lock()):
            return self._prepare(pin_of(source), pristine, source, patches, context)

    def patched(self, source: Source, files: Snapshot, patches: Patches, context: Context) -> str:
        """Like `pinned`, for a path source that has patches."""

        def pristine(folder: Path) -> None:
            SyncedDir(folder).sync(files.manifest, files.supply)

        identity = digest_value([files.digest, source_place(source)])
        return self._prepare(identity, pristine, source, patches, context)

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
        key = digest_value([identity, *patches.values()])
        if tree := self._cached(key):
            return tree
        with self._store.scratch() as scratch:
            folder = scratch / "files"
            folder.mkdir()
            pristine(folder)
            top = folder / source_place(source)
            if not top.is_dir() or not top.resolve().is_relative_to(folder.resolve()):
                inside = sorted(each.name for each in (folder / SOURCE).glob("*"))
                hint = f"it holds {few(inside, 12)}"
                raise StepFailed(f'the source has no folder "{source.subdir}"', hint)
            for patch, digest in patches.items():
                self._apply(patch, digest, top, scratch)
            context.progress("hashing")
            tree = self._store.put_tree(_selected(manifests.scan(folder), source), folder)
        self._store.put_record("sources", key, PreparedSource(tree))
        return tree

    def _apply(self, patch: str, digest: str, top: Path, scratch: Path) -> None:
        copy = scratch / "patch"
        shutil.copyfile(self._root / patch, copy)
        if digest_file(copy) != digest:
            raise SourceChanged(patch)
        text = copy.read_bytes().removeprefix(b"\xef\xbb\xbf")
        # A patch whose own lines end in CRLF was converted by an editor or a checkout.
        if text.count(b"\r\n") == text.count(b"\n"):
            text = text.replace(b"\r\n", b"\n")
        try:
            git(top, "apply", "--whitespace=nowarn", "-p1", stdin=text, ceiling=scratch)
        except GitError as error:
            raise StepFailed(
                f"the patch {patch} does not apply",
                "make it again against the pristine source, with paths from the source's folder",
                excerpt=error.stderr,
            ) from None

    def _unpack(self, source: Source, folder: Path, context: Context) -> None:
        from tasks.sources import download
        from tasks.sources.unpack import unpack

        name = download_name(source)
        if not (archive := download.stored(source, self._store)):
            self._need_network(name)
            archive = download.download(source, self._mirrors, self._store, context)
        if source.unpack:
            context.progress("unpacking")
            unpack(archive, name, folder.with_name("unpacked")).rename(folder / SOURCE)
        else:
            (folder / SOURCE).mkdir()
            shutil.copyfile(archive, folder / SOURCE / name)

    def _check_out(self, url: str, commit: str, folder: Path, context: Context) -> None:
        from tasks.sources import git_clone

        if not (clone := git_clone.stored(commit, self._store)):
            self._need_network(f"commit {commit[:12]} of {url}")
            clone = git_clone.fetch(url, commit, self._root, self._store, context)
        for path, inner_url, inner_commit in git_clone.check_out(clone, commit, url, folder):
            self._check_out(inner_url, inner_commit, folder / path, context)

    def _need_network(self, what: str) -> None:
        if self._offline:
            raise StepFailed(
                f"{what} is not in the store, and this run is offline",
                "run `rock fetch` while online",
            )


def _selected(manifest: manifests.Manifest, source: Source) -> manifests.Manifest:
    """Keep only `subdir` and `include`, and normalise modes so that no umask shows."""
    if source.pinned and source_place(source) != SOURCE:
        inside = f"{source_place(source)}/"
        chosen = {
            path
            for path in manifest
            if f"{path}/".startswith(inside)
            or globs.matches(source.include, path.partition("/")[2])
        }
        chosen |= {parent for path in chosen for parent in manifests.parents(path)}
        manifest = {path: manifest[path] for path in chosen}
    return {
        path: entry._replace(mode=manifests.source_mode(entry.mode) if entry.mode else 0)
        for path, entry in manifest.items()
    }
