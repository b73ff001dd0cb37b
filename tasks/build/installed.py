"""The results of the units that a run has built so far, and their installed trees.

A result can be known without its tree, which is restored only when something needs the files.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tasks.build.kept_trees import KeptTrees
from tasks.build.records import Records, Results
from tasks.build.trees import MissingTree, PathLocks, TreeFolders, TreeRef
from tasks.cache import compiled
from tasks.cache.records import Record
from tasks.cache.results import Result, put_result
from tasks.cache.store import Store
from tasks.fs.manifests import Manifest
from tasks.fs.synced_dir import SyncedDir
from tasks.recipes.prefix import MergedPrefix
from tasks.steps.step import Replan, StepFailed
from tasks.workspace.workspace import Workspace
from topology.graph.units import Unit


class InstalledTrees:
    def __init__(self, workspace: Workspace, store: Store, can_rebuild: bool = True) -> None:
        self.results = Results(Records(workspace))
        self.folders = TreeFolders(workspace.paths.root, store, PathLocks())
        self._lost: set[str] = set()
        """The digests of the trees that turned out to have no usable copy."""
        self._workspace = workspace
        self._store = store
        self.can_rebuild = can_rebuild
        self._rebuilt: set[str] = set()

    def reference(self, unit: Unit, result: Result | None = None) -> TreeRef:
        result, folder = result or self.results[unit], self._workspace.folder(unit)
        relative = str(folder.relative_to(self._workspace.paths.root))
        return TreeRef(unit, relative, result.tree, result.bound_to == str(folder))

    def is_usable(self, unit: Unit, result: Result) -> bool:
        """True if the tree is intact in the workspace, or if the run may never need it."""
        unneeded = unit not in self._workspace.selection.wanted and result.tree not in self._lost
        return unneeded or self.folders.is_intact(self.reference(unit, result))

    def tree(self, unit: Unit, result: Result | None = None) -> SyncedDir:
        """A unit's installed files. Raises `Replan` if they turn out to be lost."""
        reference = self.reference(unit, result)
        with self.replanning_on_loss([reference]):
            return self.folders.restore(reference)

    def merged(self, units: Iterable[Unit]) -> MergedPrefix:
        references = list(map(self.reference, units))
        with self.replanning_on_loss(references):
            return MergedPrefix(self.folders.restore_all(references))

    def run_prefix(self, unit: Unit, target: str | None = None) -> Path:
        """A folder with a built unit and its runtime closure."""
        name = f"run-{target}" if target and not unit.target else "run"
        prefix = SyncedDir(self._workspace.folder(unit) / name, save_edits=True)
        self.merged(self._workspace.selection.closure(unit, target)).sync_to(prefix)
        return prefix.path

    def manifest(self, unit: Unit, result: Result) -> Manifest:
        """A result's list of files, without its files. Raises `Damaged`."""
        tree = SyncedDir(self.folders.path(self.reference(unit, result).folder))
        if tree.label == result.tree:
            return tree.manifest
        return KeptTrees(tree).manifest(result.tree) or self._store.manifest(result.tree)

    def has_copy(self, unit: Unit, result: Result) -> bool:
        """True if the tree can be restored, from a cache or from this workspace's earlier trees."""
        if result.tree in self._lost:
            return False
        kept = KeptTrees(SyncedDir(self.folders.path(self.reference(unit, result).folder)))
        is_kept = not result.clean and kept.manifest(result.tree) is not None
        return is_kept or self._store.has_tree(result.tree)

    def share(self, unit: Unit, record: Record[Result] | None = None) -> None:
        """Make sure that the store, and a remote cache that is pushed to, have a unit's result."""
        result = record.value if record else self.results[unit]
        if not self._store.has_tree(result.tree):
            tree = self.tree(unit, result)
            self._store.put_tree(tree.manifest, tree.path)
        if result.compile_info:
            self._store.has_tree(result.compile_info)  # This uploads it.
        if record and result.clean and record.footprint.files:
            put_result(self._store, record)
        compiled.push_used(self._workspace.folder(unit), self._store)

    def note_rebuilt(self, result: Result) -> None:
        self._rebuilt |= self._lost & {result.tree}

    @contextmanager
    def replanning_on_loss(self, trees: Iterable[TreeRef]) -> Iterator[None]:
        """If one of these trees is lost, have the run build its unit again, once."""
        try:
            yield
        except MissingTree as missing:
            digest, cause = missing.args
            if not (unit := next((each.unit for each in trees if each.digest == digest), None)):
                raise
            message = f"the stored tree of {unit} is unusable ({cause})"
            if not self.can_rebuild:
                hint = "give the cache that the manifest's run pushed to, or run that build again"
                raise StepFailed(f"{message}, and --from builds nothing", hint) from None
            if digest in self._rebuilt:
                raise StepFailed(f"{message}, even after a rebuild") from None
            self._lost.add(digest)
            raise Replan(f"{message}; rebuilding") from None
