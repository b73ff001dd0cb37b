"""Brings build trees up to date for suites, and removes what the suites add to them.

A file that a test leaves in a build tree is in no key, so no later build or test may see it.
"""

import stat
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tasks.build.build_dir import distrust
from tasks.build.execute import LocalExecutor
from tasks.build.incremental.state import Completed
from tasks.build.pipeline import replanning_on_loss
from tasks.build.request import RequestFactory
from tasks.fs.files import entries, remove
from tasks.fs.synced_dir import Mark, mark
from tasks.recipes.build_env import BuildEnv
from tasks.sources.scan import SOURCE, WORKSPACE
from tasks.steps.step import Context, StepFailed
from topology.graph.units import Unit

_WRITABLE = ("build", WORKSPACE, SOURCE)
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
        distrust(env.root)  # In case this run is killed.
        return cls(env, key, completed, _marks(env.root))

    def restore(self) -> None:
        """If a test has changed a file, the tree stays distrusted and is built again."""
        root = self.env.root
        now = _marks(root)
        for path in sorted(now.keys() - self.marks.keys()):
            remove(root / path)
        if self.completed and all(now.get(path) == known for path, known in self.marks.items()):
            self.completed.save(root)


class BuildTrees:
    def __init__(self, requests: RequestFactory, executor: LocalExecutor, can_build: bool) -> None:
        self._requests = requests
        self._executor = executor
        self._can_build = can_build
        self._locks = {unit: threading.Lock() for unit in requests.workspace.selection.units}
        self._snapshots: dict[Unit, BuildTreeSnapshot] = {}

    def acquire(self, unit: Unit, context: Context) -> Mapping[str, str]:
        """The environment of a unit's build, which is compiled first if it is out of date."""
        if not self._can_build:
            raise StepFailed(
                "it needs the build tree, and --from builds nothing",
                "run it where the artifact is built, with --push to share its pass",
            )
        installed = self._requests.installed
        key = installed.results[unit].key
        with self._locks[unit]:
            if unit not in self._snapshots or self._snapshots[unit].key != key:
                request = self._requests.repeat(unit, "it needs the build tree", context)
                with replanning_on_loss(request, installed):
                    self._snapshots[unit] = BuildTreeSnapshot.of(
                        self._executor.build_tree(request, context), key
                    )
            return self._snapshots[unit].env.environment

    def restore(self) -> None:
        while self._snapshots:
            self._snapshots.popitem()[1].restore()


def _marks(root: Path) -> dict[str, Mark]:
    return {
        f"{top}/{path}": mark(status)
        for top in _WRITABLE
        for path, status in entries(root / top)
        if not (path in _NINJA_LOGS and stat.S_ISREG(status.st_mode))
    }
