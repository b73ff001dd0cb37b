"""Decides, for each unit, between doing nothing, taking a stored result and compiling.

A unit's record is withdrawn before its tree is touched, and written when the tree is whole.
A result can be known without its tree: that is fetched only when something needs the files.
"""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from tasks.build.inputs import InputScanner
from tasks.build.installed import Installed
from tasks.build.leaks import Leaks
from tasks.build.reasons import changes_since, few, why_changed
from tasks.cache.archive import Damaged
from tasks.cache.results import Result, bound_key
from tasks.cache.run_manifest import ManifestOptions
from tasks.cache.store import TREES, Store, decode_record, encode_record
from tasks.fs import state_file
from tasks.fs.files import remove
from tasks.fs.synced_dir import SyncedDir
from tasks.keys.key import Key
from tasks.recipes.prefix import Merged
from tasks.sources.snapshot import SourceChanged
from tasks.statcache.cache import StatCache
from tasks.steps.events import Outcome, Status
from tasks.steps.progress import AT_ONCE
from tasks.steps.step import Context, Replan, StepFailed
from tasks.workspace.paths import WorkspacePaths
from topology.graph.units import Selection, Unit, walk
from topology.model.artifacts import Topology

if TYPE_CHECKING:
    from tasks.build.bench import Work

RECORD = "record"
UNCHANGED = "nothing that it depends on has changed"
_ATTEMPTS = 5


@dataclass(frozen=True)
class Forecast:
    status: Status
    """`up-to-date`, `cached` or `pending`."""
    reason: str
    key: Key | None = None
    """None while a dependency is pending."""
    result: Result | None = None


class Maker(Protocol):
    """Has a unit compiled, here or elsewhere."""

    def make(
        self, builder: "Builder", unit: Unit, key: Key, reason: str, context: Context
    ) -> "tuple[Result, Work]": ...


class Builder:
    def __init__(
        self,
        topology: Topology,
        selection: Selection,
        store: Store,
        stat_cache: StatCache,
        maker: Maker,
        exchange: ManifestOptions,
        sandboxed: bool = False,
    ) -> None:
        self._sandboxed = sandboxed
        self.topology = topology
        self.selection = selection
        self.store = store
        self.keyring = InputScanner(topology.root, selection, stat_cache)
        self.results: dict[Unit, Result] = {}
        """Of the units whose step has succeeded in this run."""
        self.maker = maker
        self.exchange = exchange
        self._layout = WorkspacePaths(topology.root)
        self._leaks = Leaks(topology)
        self._rank = {unit: index for index, unit in enumerate(selection.units)}
        self._locks = {unit: threading.RLock() for unit in selection.units}
        self._installed = Installed(store, self.tree_folder)
        self._forecasts: dict[Unit, Forecast] = {}
        self._foreseen: dict[Unit, Result] = {}
        self._lost: set[str] = set()
        self._remade: set[str] = set()

    def folder(self, unit: Unit) -> Path:
        return self._layout.unit(unit, self.selection.choices)

    def record(self, unit: Unit) -> Result | None:
        """What the workspace last had for a unit."""
        return self._read(self.folder(unit) / RECORD)

    def forecast(self, unit: Unit) -> Forecast:
        """What building would do, found without doing any of it."""
        if self.exchange.given:
            return self._given(unit)

        def unknown_needs(each: Unit) -> Iterable[Unit]:
            return (other for other in self.selection.needs(each) if other not in self._forecasts)

        for each in sorted(walk([unit], unknown_needs), key=self._rank.__getitem__):
            if each not in self._forecasts:
                self._forecasts[each] = self._foresee(each)
        return self._forecasts[unit]

    def _foresee(self, unit: Unit) -> Forecast:
        waiting = [each for each in self.selection.needs(unit) if each not in self._foreseen]
        if not waiting:
            forecast = self._look_up(unit, self.keyring.key(unit, self._foreseen))
            if forecast.result:
                self._foreseen[unit] = forecast.result
            return forecast
        inputs = self.keyring.inputs(unit)
        own = why_changed(self.folder(unit), self.last(unit), Key(inputs.parts), inputs.files, True)
        return Forecast("pending", own or f"it rebuilds if the output of {waiting[0]} changes")

    def _look_up(self, unit: Unit, key: Key) -> Forecast:
        folder, record, baseline = self.folder(unit), self.record(unit), self.exchange.baseline
        names = (key.digest, bound_key(key.digest, folder))
        offered = [each for each in baseline.of(unit) if each[1].name in names] if baseline else []
        for file, result in offered:
            if record == result and self._may_serve(result) and self._is_at_hand(unit, result):
                return Forecast("up-to-date", UNCHANGED, key, record)
            if self._is_stored(result):
                return Forecast("cached", f"the baseline {file} has the result", key, result)
        if record and record.name in names:
            if not self._may_serve(record):
                why = "its result was not made in the sandbox"
            elif self._is_at_hand(unit, record):
                return Forecast("up-to-date", UNCHANGED, key, record)
            else:
                why = "its installed tree is missing or altered"
        else:
            why = why_changed(folder, self.last(unit), key, self.keyring.inputs(unit).files)
        if offered:
            why += "; the baseline's tree is in no cache"
        elif baseline and baseline.of(unit):
            why += f"; against the baseline, {few(baseline.differences(unit, key))}"
        for name in names:
            if stored := self.store.get_record("results", name, Result, self._is_stored):
                where = "store" if self.store.has(TREES, stored.tree) else "remote cache"
                return Forecast("cached", f"{why}; the {where} has the result", key, stored)
        return Forecast("pending", why, key)

    def _given(self, unit: Unit) -> Forecast:
        assert self.exchange.given
        file, result = self.exchange.given.exactly(unit)
        there = self.record(unit) == result and self._is_at_hand(unit, result)
        status: Status = "up-to-date" if there else "cached"
        return Forecast(status, f"{file} names it", Key(result.parts), result)

    def _is_at_hand(self, unit: Unit, record: Result) -> bool:
        unneeded = unit not in self.selection.wanted and record.tree not in self._lost
        return unneeded or self._installed.is_whole(unit, record)

    def _is_stored(self, result: Result) -> bool:
        usable = self._may_serve(result) and result.tree not in self._lost
        return usable and self.store.has_tree(result.tree)

    def _may_serve(self, result: Result) -> bool:
        return result.sandboxed or not self._sandboxed

    def changes(self, unit: Unit, key: Key | None) -> list[str]:
        """All that differs from the unit's last result here. Without a key, all of its own."""
        inputs, last = self.keyring.inputs(unit), self.last(unit)
        now = key or Key(inputs.parts)
        return changes_since(self.folder(unit), last, now, inputs.files, not key) if last else []

    def last(self, unit: Unit) -> Result | None:
        """Its record, even if that has been withdrawn."""
        return self.record(unit) or self._read(self.folder(unit) / f"{RECORD}.withdrawn")

    def _read(self, file: Path) -> Result | None:
        try:
            return decode_record(RECORD, file.read_bytes(), Result)
        except OSError:
            return None

    def build(self, unit: Unit, context: Context) -> Outcome:
        """The action of a unit's build step."""
        with self._locks[unit]:
            self.results.pop(unit, None)
            for _ in range(_ATTEMPTS):
                try:
                    return self._build(unit, context)
                except SourceChanged as moved:
                    self.keyring.inputs(unit, anew=True)
                    changing = str(moved)
            raise StepFailed(f"{changing} keeps changing", "build when it is no longer written to")

    def _build(self, unit: Unit, context: Context) -> Outcome:
        if self.exchange.given:
            forecast = self._given(unit)
        else:
            forecast = self._look_up(unit, self.keyring.key(unit, self.results))
        result, work = forecast.result, None
        if forecast.status != "up-to-date":
            self._withdraw(unit)
            if result is None:
                assert forecast.key
                result, work = self.maker.make(self, unit, forecast.key, forecast.reason, context)
                self._remade |= self._lost & {result.tree}
            if unit in self.selection.wanted:
                with self._minding_loss(unit, result):
                    self._installed.restore(unit, result)
            self._write_record(unit, result)
        assert result is not None
        self._leaks.refuse(unit.name, self.selection.table(unit), result)
        if (self.store.pushing or self.exchange.manifest) and not self.exchange.given:
            with self._minding_loss(unit, result):
                self._installed.share(unit, result)
        self.results[unit] = result
        return _outcome(forecast, result, work)

    def share(self, unit: Unit) -> None:
        """See that the store, and a remote that is pushed to, have a built unit's tree."""
        with self._locks[unit], self._minding_loss(unit, self.results[unit]):
            self._installed.share(unit, self.results[unit])

    def forget(self, unit: Unit) -> None:
        """A built unit's result is wrong, so neither this workspace nor the store offers it."""
        self._withdraw(unit)
        self.store.drop(self.store.path("results", self.results[unit].name))

    def _withdraw(self, unit: Unit) -> None:
        record = self.folder(unit) / RECORD
        if record.exists():
            record.replace(record.with_name(f"{RECORD}.withdrawn"))

    def _write_record(self, unit: Unit, result: Result) -> None:
        folder = self.folder(unit)
        if self.exchange.given:
            remove(folder / "inputs")
        else:
            state_file.save(folder / "inputs", self.keyring.inputs(unit).files.summary())
        state_file.write_atomically(folder / RECORD, encode_record(RECORD, result))
        remove(folder / f"{RECORD}.withdrawn")

    def tree_folder(self, unit: Unit) -> SyncedDir:
        return SyncedDir(self.folder(unit) / "tree")

    def tree(self, unit: Unit) -> SyncedDir:
        """A built unit's installed files. Raises `Replan` if they prove to be lost."""
        with self._locks[unit], self._minding_loss(unit, self.results[unit]):
            return self._installed.restore(unit, self.results[unit])

    def merged(self, units: Iterable[Unit]) -> Merged:
        if not self.store.remote:
            return Merged({unit.name: self.tree(unit) for unit in units})
        with ThreadPoolExecutor(AT_ONCE) as pool:
            trees = {unit.name: pool.submit(copy_context().run, self.tree, unit) for unit in units}
        return Merged({name: tree.result() for name, tree in trees.items()})

    def run_prefix(self, unit: Unit, target: str | None = None) -> Path:
        """A folder with a built unit and its runtime closure."""
        merged = self.merged(self.selection.closure(unit, target))
        name = f"run-{target}" if target and not unit.target else "run"
        with self._locks[unit]:
            merged.place(SyncedDir(self.folder(unit) / name))
        return self.folder(unit) / name

    @contextmanager
    def _minding_loss(self, unit: Unit, result: Result) -> Iterator[None]:
        try:
            yield
        except Damaged as error:
            said = f"the stored tree of {unit} is unusable ({error})"
            if self.exchange.given:
                hint = "give the cache that the manifest's run pushed to, or run that build again"
                raise StepFailed(f"{said}, and --from builds nothing", hint) from None
            if result.tree in self._remade:
                raise StepFailed(f"{said}, even after a rebuild") from None
            self._lost.add(result.tree)
            raise Replan(f"{said}; rebuilding") from None


def _outcome(forecast: Forecast, result: Result, work: "Work | None") -> Outcome:
    how = f"; {work.way.value}, since {work.cause}" if work and work.cause else ""
    return Outcome(
        status="built" if work else forecast.status,
        reason=forecast.reason + how,
        key=result.key,
        digest=result.tree,
        size=result.size,
        warnings=result.warnings if forecast.status != "up-to-date" else (),
        mode=("clean" if work.way.name == "CLEAN" else "incremental") if work else "",
        peak_memory=work.peak_memory if work else 0,
        saved=result.seconds if forecast.status == "cached" else 0.0,
        slowest=work.slowest if work else (),
    )
