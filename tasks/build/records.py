"""The workspace's durable record of each unit's result.

A record is withdrawn before the unit's tree is touched, and written when the tree is complete.
"""

from collections import UserDict
from collections.abc import Iterable, Iterator
from pathlib import Path

from tasks.cache.results import Result
from tasks.cache.store import decode_record, encode_record
from tasks.fs import state_file
from tasks.fs.files import remove
from tasks.keys.key import Key, Kind
from tasks.sources.snapshot import Snapshot
from tasks.workspace.workspace import Workspace
from topology.graph.units import Unit

RECORD = "record"
_WITHDRAWN = "record.withdrawn"
_INPUTS = "inputs"
_UNSHARED = "incremental-results"
_MOST_UNSHARED = 100


class Records:
    def __init__(self, workspace: Workspace) -> None:
        self._folder = workspace.folder

    def read(self, unit: Unit) -> Result | None:
        return _load(self._folder(unit) / RECORD)

    def last(self, unit: Unit) -> Result | None:
        """The unit's record, even if it has been withdrawn."""
        return self.read(unit) or _load(self._folder(unit) / _WITHDRAWN)

    def withdraw(self, unit: Unit) -> None:
        record = self._folder(unit) / RECORD
        if record.exists():
            record.replace(record.with_name(_WITHDRAWN))

    def write(self, unit: Unit, result: Result, files: Snapshot | None) -> None:
        """`files` are the workspace files that the result was built from, if that is known."""
        folder = self._folder(unit)
        if files:
            state_file.save(folder / _INPUTS, files.summary())
        else:
            remove(folder / _INPUTS)
        state_file.write_atomically(folder / RECORD, encode_record(RECORD, result))
        remove(folder / _WITHDRAWN)
        if files and not result.clean:
            self._keep_unshared(unit, result)

    def unshared(self, unit: Unit, name: str) -> Result | None:
        """An earlier incremental result of this workspace, such as that of another branch."""
        return _load(self._folder(unit) / _UNSHARED / name)

    def forget(self, unit: Unit, result: Result) -> None:
        self.withdraw(unit)
        remove(self._folder(unit) / _UNSHARED / result.name)

    def _keep_unshared(self, unit: Unit, result: Result) -> None:
        folder = self._folder(unit) / _UNSHARED
        state_file.write_atomically(folder / result.name, encode_record(RECORD, result))
        for old in sorted(folder.iterdir(), key=lambda each: each.stat().st_mtime)[
            :-_MOST_UNSHARED
        ]:
            remove(old)

    def changes(self, unit: Unit, key: Key, files: Snapshot, own_only: bool = False) -> list[str]:
        """Describe how a key differs from the last record's. `own_only` ignores dependencies."""
        if not (last := self.last(unit)):
            return []
        earlier = Key(last.parts).without_dependencies().parts if own_only else last.parts
        changes = []
        for part in key.changed_since(earlier):
            edits = self._changed_files(unit, files) if Kind.of(part) is Kind.SOURCE else []
            changes += edits or [key.describe_change(part, earlier)]
        return changes

    def _changed_files(self, unit: Unit, files: Snapshot) -> list[str]:
        if (before := state_file.load(self._folder(unit) / _INPUTS)) is None:
            return []
        now = files.summary()
        verbs = {(True, True): "changed", (False, True): "was added", (True, False): "was removed"}
        return [
            f"{path.partition('/')[2]} {verbs[path in before, path in now]}"
            for path in sorted({path for path, _ in before.items() ^ now.items()})
        ]


class RecordedResults(UserDict[Unit, Result]):
    """The results of units that are known to be up to date, each read on first use."""

    def __init__(self, records: Records, units: Iterable[Unit]) -> None:
        super().__init__()
        self._records = records
        self._units = dict.fromkeys(units)

    def __missing__(self, unit: Unit) -> Result:
        if unit not in self._units or not (result := self._records.read(unit)):
            raise KeyError(unit)
        return self.data.setdefault(unit, result)

    def __contains__(self, unit: object) -> bool:
        return unit in self._units

    def __iter__(self) -> Iterator[Unit]:
        return iter(self._units)

    def __len__(self) -> int:
        return len(self._units)


def _load(file: Path) -> Result | None:
    try:
        return decode_record(RECORD, file.read_bytes(), Result)
    except OSError:
        return None
