"""doit's database, as a view of rock's per-step records.

doit's own backends save only when a run ends, so after `kill -9` they would call a half-built step
up to date. A step withdraws and writes its own record instead, and this backend reads it. What doit
stores about other tasks, those of a project's `dodo.py`, goes to a JSON file.
"""

import os
from collections.abc import Mapping
from typing import Any

from tasks.fs.state_file import write_atomically
from tasks.steps.step import DurableRecord

_VALUES = "_values_:"
_IGNORE = "ignore:"


class RecordBackend:
    def __init__(self, name: str, codec: Any, **_options: object) -> None:
        """`name` is the JSON file. If it is empty, other tasks' data is not saved."""
        self.name = name
        self._codec = codec
        self._records: Mapping[str, DurableRecord | None] = {}
        self._may_withdraw = False
        self._saved = "{}"
        if os.path.exists(name):
            with open(name, encoding="utf-8") as file:
                self._saved = file.read()
        self._others: dict[str, dict[str, Any]] = codec.decode(self._saved)

    def attach(self, records: Mapping[str, DurableRecord | None], may_withdraw: bool) -> None:
        """Give it the record of each of rock's tasks.

        During a run doit removes every task whose dependency failed. Those records are still
        right, so only a command that runs nothing, such as `doit forget`, may withdraw them.
        """
        self._records = records
        self._may_withdraw = may_withdraw

    def get(self, task: str, field: str) -> Any:
        if field == _VALUES and (record := self._records.get(task)):
            return record.read()
        return self._others.get(task, {}).get(field)

    def set(self, task: str, field: str, value: Any) -> None:
        if task not in self._records or field == _IGNORE:
            self._others.setdefault(task, {})[field] = value

    def in_(self, task: str) -> bool:
        return task in self._others or bool(self.get(task, _VALUES))

    def remove(self, task: str) -> None:
        self._others.pop(task, None)
        if self._may_withdraw and (record := self._records.get(task)):
            record.withdraw()

    def remove_all(self) -> None:
        for task in [*self._others, *self._records]:
            self.remove(task)

    def dump(self) -> None:
        if self.name and (text := self._codec.encode(self._others)) != self._saved:
            write_atomically(os.path.abspath(self.name), text.encode())
            self._saved = text
