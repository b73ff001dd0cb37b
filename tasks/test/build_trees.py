"""Lends build trees to suites, and takes them back as they were.

What a test leaves in a build tree is in no key, so it must reach no later build or test.
"""

import stat
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tasks.build.build_dir import distrust
from tasks.build.execute import LocalExecutor
from tasks.build.pipeline import replanning_on_loss
from tasks.build.request import RequestFactory
from tasks.fs import state_file
from tasks.fs.files import entries, remove
from tasks.fs.synced_dir import Mark, mark
from tasks.recipes.build_env import BuildEnv
from tasks.sources.scan import SOURCE, WORKSPACE
from tasks.steps.step import Context, StepFailed
from topology.graph.units import Unit

_WRITABLE = ("build", WORKSPACE, SOURCE)
# Ninja rewrites its own records whenever it is asked what is to be done.
_NOTES = (".ninja_log", ".ninja_deps")


@dataclass(frozen=True)
class Loan:
    site: BuildEnv
    key: str
    memory: bytes
    marks: dict[str, Mark]

    @classmethod
    def of(cls, site: BuildEnv, key: str) -> "Loan":
        memory = (site.root / "memory").read_bytes()
        distrust(site.root)  # In case this run is killed.
        return cls(site, key, memory, _marks(site.root))

    def take_back(self) -> None:
        """A tree in which a test has changed a file stays distrusted, and is configured anew."""
        root = self.site.root
        now = _marks(root)
        for path in sorted(now.keys() - self.marks.keys()):
            remove(root / path)
        if all(now.get(path) == known for path, known in self.marks.items()):
            state_file.write_atomically(root / "memory", self.memory)


class BuildTrees:
    def __init__(self, requests: RequestFactory, executor: LocalExecutor, can_build: bool) -> None:
        self._requests = requests
        self._executor = executor
        self._can_build = can_build
        self._locks = {unit: threading.Lock() for unit in requests.workspace.selection.units}
        self._loans: dict[Unit, Loan] = {}

    def borrow(self, unit: Unit, context: Context) -> Mapping[str, str]:
        """The environment of a unit's build, which is compiled first if need be."""
        if not self._can_build:
            raise StepFailed(
                "it needs the build tree, and --from builds nothing",
                "run it where the artifact is built, with --push to share its pass",
            )
        installed = self._requests.installed
        key = installed.results[unit].key
        with self._locks[unit]:
            if unit not in self._loans or self._loans[unit].key != key:
                request = self._requests.repeat(unit, "it needs the build tree", context)
                with replanning_on_loss(request, installed):
                    self._loans[unit] = Loan.of(self._executor.build_tree(request, context), key)
            return self._loans[unit].site.environment

    def take_back(self) -> None:
        while self._loans:
            self._loans.popitem()[1].take_back()


def _marks(root: Path) -> dict[str, Mark]:
    return {
        f"{top}/{path}": mark(status)
        for top in _WRITABLE
        for path, status in entries(root / top)
        if not (path in _NOTES and stat.S_ISREG(status.st_mode))
    }
