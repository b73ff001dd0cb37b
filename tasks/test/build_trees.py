"""Brings build trees up to date for suites, and removes what the suites add to them.

A file that a test leaves in a build tree is in no key, so no later build or test may see it.
"""

import stat
import threading
from dataclasses import dataclass
from pathlib import Path

from tasks.build.completed import Completed
from tasks.build.execute import LocalExecutor
from tasks.build.installed import InstalledTrees
from tasks.build.request import RequestFactory, SourceFiles
from tasks.build.source_copies import SourceCopies, mark_idle
from tasks.fs.files import entries, remove
from tasks.fs.synced_dir import Mark, mark
from tasks.recipes.build_env import BuildEnv
from tasks.sources.scan import SOURCE, WORKSPACE
from tasks.steps.step import Context
from tasks.workspace.workspace import Workspace
from topology.graph.units import Unit

TOPS = ("build", WORKSPACE, SOURCE, "prefix", "programs")
"""The folders of a unit that a test in its build tree may use."""
# Ninja rewrites its own records whenever it is asked what is to be done.
_NINJA_LOGS = (".ninja_log", ".ninja_deps")


@dataclass(frozen=True)
class BuildTreeSnapshot:
    env: BuildEnv
    key: str
    completed: Completed | None
    marks: dict[str, Mark]

    @classmethod
    def of(cls, env: BuildEnv, key: str) -> "BuildTreeSnapshot":
        completed = Completed.load(env.root)
        Completed.forget(env.root)  # In case this run is killed.
        return cls(env, key, completed, _marks(env.root))

    def restore(self) -> None:
        """If a test has changed a file, the tree stays distrusted and is built again."""
        root = self.env.root
        mark_idle(root)
        now = _marks(root)
        for path in sorted(now.keys() - self.marks.keys()):
            remove(root / path)
        if self.completed and all(now.get(path) == known for path, known in self.marks.items()):
            self.completed.save(root)


class BuildTrees:
    def __init__(
        self,
        workspace: Workspace,
        installed: InstalledTrees,
        requests: RequestFactory,
        executor: LocalExecutor,
    ) -> None:
        self._folder = workspace.folder
        self._results = installed.results
        self._requests = requests
        self._executor = executor
        self._locks = {unit: threading.Lock() for unit in workspace.selection.units}
        self._snapshots: dict[Unit, BuildTreeSnapshot] = {}
        self._partial: set[Unit] = set()

    def acquire(self, unit: Unit, context: Context) -> BuildTreeSnapshot:
        """A unit's build tree, which is compiled first if it is out of date."""
        if self.is_partial(unit):
            return self._snapshots[unit]
        key = self._results[unit].key
        with self._locks[unit]:
            if unit not in self._snapshots or self._snapshots[unit].key != key:
                request = self._requests.repeat(unit, f"it needs the build tree of {unit}", context)
                with self._requests.replanning_on_loss(request):
                    env = self._executor.build_tree(request, context)
                self._snapshots[unit] = BuildTreeSnapshot.of(env, key)
            return self._snapshots[unit]

    def adopt(self, unit: Unit, env: BuildEnv) -> BuildTreeSnapshot:
        """Give suites a tree in which only some goals were built, until it is released."""
        self._partial.add(unit)
        self._snapshots[unit] = BuildTreeSnapshot.of(env, "")
        return self._snapshots[unit]

    def is_partial(self, unit: Unit) -> bool:
        return unit in self._partial

    def release(self, unit: Unit) -> None:
        self._partial.discard(unit)
        self._snapshots.pop(unit).restore()

    def is_clean(self, unit: Unit) -> bool:
        """False if the unit's tree was acquired, and an incremental build had made it."""
        snapshot = self._snapshots.get(unit)
        return not snapshot or bool(snapshot.completed and snapshot.completed.clean)

    def copy_source(self, unit: Unit, available: bool, context: Context) -> None:
        """For `--from`, which cannot compile: update a unit's source copy, or else empty it."""
        root, result = self._folder(unit), self._results[unit]
        with self._locks[unit]:
            done = Completed.load(root)
            if result.bound_to != str(root) or (done and done.key == result.key):
                return
            Completed.forget(root)
            sources = self._requests.source_files(unit, context) if available else SourceFiles()
            files, supply = sources.open(self._executor.store)
            SourceCopies(root, files, supply).sync()
            mark_idle(root)

    def restore(self) -> None:
        for unit in list(self._snapshots):
            self.release(unit)


def _marks(root: Path) -> dict[str, Mark]:
    return {top: mark((root / top).lstat()) for top in TOPS if (root / top).is_dir()} | {
        f"{top}/{path}": mark(status)
        for top in TOPS
        for path, status in entries(root / top)
        if not (path in _NINJA_LOGS and stat.S_ISREG(status.st_mode))
    }
