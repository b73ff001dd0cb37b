"""The workspace's durable record of each unit's result.

A record is withdrawn before the unit's tree is touched, and written when the tree is complete.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from tasks.cache.records import Record
from tasks.cache.results import Result
from tasks.cache.store import decode_record
from tasks.fs import state_file
from tasks.fs.files import remove
from tasks.workspace.workspace import Workspace
from topology.graph.units import Unit

RECORD = "record"
_WITHDRAWN = "record.withdrawn"
_UNSHARED = "incremental-results"
_MOST_UNSHARED = 100


class Records:
    def __init__(self, workspace: Workspace) -> None:
        self._folder = workspace.folder

    def read(self, unit: Unit) -> Record[Result] | None:
        return _load(self._folder(unit) / RECORD)

    def has(self, unit: Unit) -> bool:
        return (self._folder(unit) / RECORD).exists()

    def last(self, unit: Unit) -> Record[Result] | None:
        """The unit's record, even if it has been withdrawn."""
        return _load(self._folder(unit) / (RECORD if self.has(unit) else _WITHDRAWN))

    def withdraw(self, unit: Unit) -> None:
        record = self._folder(unit) / RECORD
        if record.exists():
            record.replace(record.with_name(_WITHDRAWN))

    def write(self, unit: Unit, record: Record[Result]) -> None:
        folder, result = self._folder(unit), record.value
        state_file.save(folder / RECORD, msgspec.to_builtins(record))
        remove(folder / _WITHDRAWN)
        if not result.clean:
            state_file.write_atomically(
                folder / _UNSHARED / result.name, (folder / RECORD).read_bytes()
            )
            by_age = sorted((folder / _UNSHARED).iterdir(), key=lambda each: each.stat().st_mtime)
            for old in by_age[:-_MOST_UNSHARED]:
                remove(old)

    def unshared(self, unit: Unit, name: str) -> Record[Result] | None:
        """An earlier incremental result of this workspace, such as that of another branch."""
        return _load(self._folder(unit) / _UNSHARED / name)


class Results(Mapping[Unit, Result]):
    """The result of each unit that a run has finished so far."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._known: dict[Unit, Result | None] = {}

    def add(self, unit: Unit, result: Result) -> None:
        self._known[unit] = result

    def add_recorded(self, units: Iterable[Unit]) -> None:
        """For units that are known to be up to date. Each record is read on first use."""
        self._known |= dict.fromkeys(units)

    def discard(self, unit: Unit) -> None:
        self._known.pop(unit, None)

    def __getitem__(self, unit: Unit) -> Result:
        if not (result := self._known[unit]):
            if not (record := self._records.read(unit)):
                raise KeyError(unit)
            result = self._known[unit] = record.value
        return result

    def __contains__(self, unit: object) -> bool:
        return unit in self._known

    def __iter__(self) -> Iterator[Unit]:
        return iter(list(self._known))  # Other threads may add more.

    def __len__(self) -> int:
        return len(self._known)


def _load(file: Path) -> Record[Result] | None:
    with suppress(OSError, msgspec.ValidationError):
        if stored := state_file.load(file):
            return msgspec.convert(stored, Record[Result])
        # Earlier releases wrote a result alone, as the store does.
        if result := decode_record(RECORD, file.read_bytes(), Result):
            return Record(result)
    return None
