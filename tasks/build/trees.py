"""Unpacks installed trees from the store into the folders of a workspace or of a worker."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from pathlib import Path
from typing import NamedTuple

from tasks.build.kept_trees import KeptTrees
from tasks.cache.archive import Damaged
from tasks.cache.store import Store
from tasks.fs.synced_dir import SyncedDir
from tasks.steps.progress import AT_ONCE
from tasks.steps.step import Context, StepFailed
from topology.graph.units import Unit


class TreeRef(NamedTuple):
    """Names a unit's installed tree."""

    unit: Unit
    folder: str
    """The unit's folder, relative to the root of a workspace's or a worker's state."""
    digest: str
    bound: bool = False
    """Whether the tree holds a path of the workspace that asks for it."""


class MissingTree(Exception):
    """No copy of a tree is usable. The arguments are its digest and the cause."""


@contextmanager
def needing(digest: str) -> Iterator[None]:
    """Name the tree that turns out to be damaged."""
    try:
        yield
    except Damaged as error:
        raise MissingTree(digest, str(error)) from None


class PathLocks:
    """A lock for each path, between the threads of one process."""

    def __init__(self) -> None:
        self._locks: dict[Path, threading.Lock] = {}

    @contextmanager
    def holding(self, paths: Iterable[Path], context: Context | None = None) -> Iterator[None]:
        with ExitStack() as stack:
            for path in sorted(paths):
                lock = self._locks.setdefault(path, threading.Lock())
                while not lock.acquire(timeout=0.25):
                    if context:
                        context.progress("waiting for another step that uses its folder")
                stack.callback(lock.release)
            yield


class TreeFolders:
    """Checks each tree for alterations once, so an instance lasts for one run or one request."""

    def __init__(self, root: Path, store: Store, locks: PathLocks) -> None:
        self.locks = locks
        self._root = root
        self._store = store
        self._checked: dict[str, SyncedDir] = {}

    def path(self, folder: str) -> Path:
        return self._root / folder / "tree"

    def is_intact(self, tree: TreeRef) -> bool:
        known = self._checked.get(tree.folder)
        if known and known.label == tree.digest and known.is_index_current():
            return True
        if (found := SyncedDir(self.path(tree.folder))).holds(tree.digest):
            self._checked[tree.folder] = found
            return True
        return False

    def note_intact(self, folder: str, tree: SyncedDir) -> None:
        self._checked[folder] = tree

    @contextmanager
    def holding(self, trees: Sequence[TreeRef]) -> Iterator[dict[str, SyncedDir]]:
        """Restore trees, and keep other steps from replacing them. Raises `MissingTree`."""
        with self.locks.holding(self.path(each.folder) for each in trees):
            yield {each.unit.name: self._restore(each) for each in trees}

    def restore(self, tree: TreeRef) -> SyncedDir:
        with self.holding([tree]) as folders:
            return folders[tree.unit.name]

    def restore_all(self, trees: Sequence[TreeRef]) -> dict[str, SyncedDir]:
        """By artifact. Downloads overlap."""
        if not self._store.remote:
            return {each.unit.name: self.restore(each) for each in trees}
        with ThreadPoolExecutor(AT_ONCE) as pool:
            coming = {t.unit.name: pool.submit(copy_context().run, self.restore, t) for t in trees}
        return {name: each.result() for name, each in coming.items()}

    def _restore(self, tree: TreeRef) -> SyncedDir:
        if not self.is_intact(tree):
            with needing(tree.digest):
                try:
                    self._unpack(tree)
                except Damaged:
                    if not self._store.has_tree(tree.digest):
                        raise
                    self._unpack(tree)  # The remote cache has another copy.
        return self._checked[tree.folder]

    def _unpack(self, tree: TreeRef) -> None:
        folder = SyncedDir(self.path(tree.folder), save_edits=True)
        try:
            kept = KeptTrees(folder)
            if (manifest := kept.manifest(tree.digest)) is not None:
                kept.sync(manifest, None, tree.digest)
            else:
                with self._store.open_tree(tree.digest) as reader:
                    kept.sync(reader.manifest, reader.extract, tree.digest)
        except OSError as error:
            raise StepFailed(
                f"cannot restore {tree.unit}: {error.strerror or error}",
                f"it takes room in {folder.path.parent} and {self._store.root}; "
                "`rock clean` and `rock cache gc` free some",
            ) from None
        self._checked[tree.folder] = folder
