"""Keeps current the prefixes whose paths `rock prefix` has printed.

An outside project remembers such a path. So whenever a run changes one of the trees in it, the
prefix follows, even if the run did not build the artifact that the prefix was asked for.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

from tasks.build.installed import InstalledTrees
from tasks.fs import state_file
from tasks.fs.synced_dir import SyncedDir
from tasks.recipes.prefix import MergedPrefix
from tasks.steps.step import Replan, StepFailed
from tasks.workspace.paths import PREFIXES
from tasks.workspace.workspace import Workspace
from topology.graph.units import Unit

_Members = Mapping[str, tuple[str, str]]
"""The unit's folder and the tree's digest, by artifact."""


class TrackedPrefixes:
    def __init__(self, workspace: Workspace, installed: InstalledTrees) -> None:
        self._workspace = workspace
        self._installed = installed
        self._root = workspace.paths.root
        self._file = self._root / PREFIXES
        self._tracked: dict[str, tuple[str | None, _Members]] = state_file.load(self._file) or {}

    def track(self, prefix: Path, unit: Unit, target: str | None) -> None:
        path = str(prefix.relative_to(self._root))
        self._tracked[path] = (target, self._closure(unit, target))
        state_file.save(self._file, self._tracked)

    def update(self) -> Iterator[str]:
        """Yields a warning for each prefix that cannot be updated."""
        installed = self._installed
        folder_of = self._workspace.folder
        built = {str(folder_of(u).relative_to(self._root)): u for u in installed.results}
        for path, (target, before) in self._tracked.items():
            owner = built.get(str(Path(path).parent))
            members = dict(before)
            for name, (folder, _) in before.items():
                if folder in built:
                    members[name] = (folder, installed.results[built[folder]].tree)
            if owner and self._is_built(owner, target):
                members = self._closure(owner, target)
            if members != before and (self._root / path).is_dir():
                try:
                    trees = {name: self._tree(each[0], built) for name, each in members.items()}
                    MergedPrefix(trees).sync_to(SyncedDir(self._root / path, save_edits=True))
                except (StepFailed, Replan) as error:
                    yield f"{self._root / path} is out of date: {error}"
                    continue
                self._tracked[path] = (target, members)
                state_file.save(self._file, self._tracked)

    def _is_built(self, unit: Unit, target: str | None) -> bool:
        """True if the run built the unit's runtime closure, which may have other members now."""
        selection = self._workspace.selection
        if unit not in selection.wanted or target not in selection.run_targets(unit):
            return False
        return all(each in self._installed.results for each in selection.closure(unit, target))

    def _closure(self, unit: Unit, target: str | None) -> dict[str, tuple[str, str]]:
        trees = map(self._installed.reference, self._workspace.selection.closure(unit, target))
        return {each.unit.name: (each.folder, each.digest) for each in trees}

    def _tree(self, folder: str, built: Mapping[str, Unit]) -> SyncedDir:
        if folder in built:
            return self._installed.tree(built[folder])
        tree = SyncedDir(self._installed.folders.path(folder))
        if not (tree.label and tree.holds(tree.label)):
            raise StepFailed(f"{tree.path} is missing or altered", "run rock prefix again")
        return tree
