"""Lends build trees to suites, and takes them back as they were.

What a test leaves in a build tree is in no key, so it must reach no later build or test.
"""

import stat
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tasks.build.bench import built_key, distrust
from tasks.engine.session import Session
from tasks.fs import state_file
from tasks.fs.files import entries, remove
from tasks.fs.synced_dir import Mark, SyncedDir, mark
from tasks.keys.key import Key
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
    def __init__(self, session: Session) -> None:
        self._session = session
        self._locks = {unit: threading.Lock() for unit in session.selection.units}
        self._loans: dict[Unit, Loan] = {}

    def borrow(self, unit: Unit, context: Context) -> Mapping[str, str]:
        """The environment of a unit's build, which is compiled first if need be."""
        builder = self._session.builder
        if builder.exchange.given:
            raise StepFailed(
                "it needs the build tree, and --from builds nothing",
                "run it where the artifact is built, with --push to share its pass",
            )
        root, key = builder.folder(unit), Key(builder.results[unit].parts)
        with self._locks[unit]:
            if unit not in self._loans or self._loans[unit].key != key.digest:
                if built_key(root) != key.digest:
                    self._compile(unit, key, context)
                # A dependency that is keyed on its ABI may have changed since.
                builder.merged(builder.selection.prefix(unit)).place(SyncedDir(root / "prefix"))
                table, inputs = builder.selection.table(unit), builder.keyring.inputs(unit)
                site = BuildEnv(root, table, unit.target, inputs.tools, inputs.passed)
                self._loans[unit] = Loan.of(site, key.digest)
            return self._loans[unit].site.environment

    def _compile(self, unit: Unit, key: Key, context: Context) -> None:
        builder = self._session.builder
        self._session.local.compile(builder, unit, key, "it needs the build tree", context)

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
