"""The workspace's own copy of each unit's tree, restored from the store when something needs it."""

from collections.abc import Callable

from tasks.cache.archive import Damaged
from tasks.cache.results import Result
from tasks.cache.store import Store
from tasks.fs.synced_dir import SyncedDir
from tasks.steps.step import StepFailed
from topology.graph.units import Unit


class Installed:
    """Whoever asks about a unit holds its lock."""

    def __init__(self, store: Store, folder_of: Callable[[Unit], SyncedDir]) -> None:
        self._store = store
        self._folder_of = folder_of
        self._whole: dict[Unit, SyncedDir] = {}

    def is_whole(self, unit: Unit, result: Result) -> bool:
        if unit in self._whole and self._whole[unit].label == result.tree:
            return True
        if (tree := self._folder_of(unit)).holds(result.tree):
            self._whole[unit] = tree
            return True
        return False

    def restore(self, unit: Unit, result: Result) -> SyncedDir:
        """Raises `Damaged` if no copy of the tree is sound."""
        if not self.is_whole(unit, result):
            try:
                self._unpack(unit, result)
            except Damaged:
                if not self._store.has_tree(result.tree):
                    raise
                self._unpack(unit, result)
        return self._whole[unit]

    def share(self, unit: Unit, result: Result) -> None:
        """See that the store, and a remote that is pushed to, have the result."""
        if not self._store.has_tree(result.tree):
            tree = self.restore(unit, result)
            self._store.put_tree(tree.manifest, tree.path)
        self._store.put_record("results", result.name, result)

    def _unpack(self, unit: Unit, result: Result) -> None:
        tree = self._folder_of(unit)
        try:
            with self._store.open_tree(result.tree) as reader:
                tree.sync(reader.manifest, reader.extract, label=result.tree)
        except OSError as error:
            raise StepFailed(
                f"cannot restore {unit}: {error.strerror or error}",
                f"it takes room in {tree.path.parent} and {self._store.root}; "
                "`rock clean` and `rock cache gc` free some",
            ) from None
        self._whole[unit] = tree
