"""Decides whether a unit is up to date, has a cache hit or must be built, and says why."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tasks.build.inputs import InputScanner
from tasks.build.installed import InstalledTrees
from tasks.build.records import Records
from tasks.cache.results import RESULTS, Result, bound_key
from tasks.cache.run_manifest import Outputs
from tasks.cache.store import TREES, Store
from tasks.host.files import HostFiles
from tasks.keys.key import Key
from tasks.steps.events import Outcome, Status
from tasks.workspace.workspace import Workspace
from topology.graph.units import Unit, walk
from topology.wording import few

UNCHANGED = "nothing that it depends on has changed"
_NEVER_BUILT = "it has not been built here"


@dataclass(frozen=True)
class CacheLookup:
    status: Status
    """`up-to-date`, `cached` or `pending`."""
    reason: str
    key: Key | None = None
    """None while a dependency is pending."""
    result: Result | None = None

    def outcome(self) -> Outcome:
        result, cached = self.result, self.status == "cached"
        if not result:
            key = self.key.digest if self.key else ""
            return Outcome(status=self.status, reason=self.reason, key=key)
        return Outcome(
            status=self.status,
            reason=self.reason,
            key=result.key,
            digest=result.tree,
            size=result.size,
            warnings=() if self.status == "up-to-date" else result.warnings,
            details={"clean": result.clean},
            saved=result.seconds if cached else 0.0,
        )


@dataclass(frozen=True)
class ResultPolicy:
    """Which results a run accepts, and where it looks for them beside the store."""

    sandboxed: bool = False
    clean: bool = False
    """Whether results leave the workspace, so that only those of clean builds will do."""
    baseline: Outputs | None = None
    workspace_records: bool = True
    """False when planning for other machines, which see nothing of this workspace's state."""


class ResultFinder:
    def __init__(
        self,
        workspace: Workspace,
        store: Store,
        scanner: InputScanner,
        installed: InstalledTrees,
        host_files: HostFiles,
        policy: ResultPolicy,
    ) -> None:
        self.policy = policy
        self._workspace = workspace
        self._store = store
        self._scanner = scanner
        self._installed = installed
        self._host_files = host_files
        self._records = Records(workspace)
        self._rank = {unit: index for index, unit in enumerate(workspace.selection.units)}
        self._predictions: dict[Unit, CacheLookup] = {}
        self._predicted: dict[Unit, Result] = {}

    def look_up(self, unit: Unit, results: Mapping[Unit, Result]) -> CacheLookup:
        """Scan inputs, key, look up. `results` must hold those of the unit's prefix."""
        key = self._scanner.key(unit, results)
        names, baseline = self._names(unit, key), self.policy.baseline
        record = self._records.read(unit) if self.policy.workspace_records else None
        up_to_date = CacheLookup("up-to-date", UNCHANGED, key, record)

        offered = [each for each in baseline.of(unit) if each[1].name in names] if baseline else []
        for file, result in offered:
            if result == record and not self._why_record_unusable(unit, result):
                return up_to_date
            if result.clean and not self._why_stored_unusable(result):
                return CacheLookup("cached", f"the baseline {file} has the result", key, result)

        if not record or record.name not in names:
            why = self._why_changed(unit, key)
        elif not (why := self._why_record_unusable(unit, record)):
            return up_to_date
        if offered:
            reason = self._why_stored_unusable(offered[0][1]) or "it is not of a clean build"
            why += f"; the baseline's result is not used, since {reason}"
        elif baseline and baseline.of(unit):
            why += f"; against the baseline, {few(baseline.differences(unit, key))}"
        return self._look_up_stored(unit, key, why)

    def look_up_record(self, unit: Unit, results: Mapping[Unit, Result]) -> CacheLookup | None:
        """The lookup of a unit that is up to date. It asks no cache, so it never waits for one."""
        if self.policy.baseline or not (record := self._records.read(unit)):
            return None
        key = self._scanner.key(unit, results)
        if record.name not in self._names(unit, key) or self._why_record_unusable(unit, record):
            return None
        return CacheLookup("up-to-date", UNCHANGED, key, record)

    def dry_run(self, unit: Unit) -> CacheLookup:
        """What a build would find for a unit, from the lookups of its dependencies."""
        needs = self._workspace.selection.needs

        def unknown_needs(each: Unit) -> Iterable[Unit]:
            return (other for other in needs(each) if other not in self._predictions)

        for each in sorted(walk([unit], unknown_needs), key=self._rank.__getitem__):
            if each not in self._predictions:
                self._predictions[each] = self._predict(each)
        return self._predictions[unit]

    def changes(self, unit: Unit, key: Key | None) -> list[str]:
        """All that differs from the unit's last result here. Without a key, its own inputs only."""
        inputs = self._scanner.inputs(unit)
        return self._records.changes(unit, key or Key(inputs.parts), inputs.files, own_only=not key)

    def _predict(self, unit: Unit) -> CacheLookup:
        needs = self._workspace.selection.needs(unit)
        if waiting := [each for each in needs if each not in self._predicted]:
            own = few(self.changes(unit, None)) if self._records.last(unit) else _NEVER_BUILT
            reason = own or f"it rebuilds if the output of {waiting[0]} changes"
            return CacheLookup("pending", reason)
        found = self.look_up(unit, self._predicted)
        if found.result:
            self._predicted[unit] = found.result
        return found

    def _why_changed(self, unit: Unit, key: Key) -> str:
        if not self._records.last(unit):
            return _NEVER_BUILT
        changes = few(self.changes(unit, key))
        return changes or "its last build did not finish, or was made at another path"

    def _names(self, unit: Unit, key: Key) -> list[str]:
        """The cache keys to try. The second is for a result that contains the unit's folder."""
        bound = bound_key(key.digest, self._workspace.folder(unit))
        return [key.digest, bound] if self.policy.workspace_records else [key.digest]

    def _look_up_stored(self, unit: Unit, key: Key, why: str) -> CacheLookup:
        """Clean results first, then this workspace's earlier incremental ones."""
        reasons = []

        def is_usable(result: Result) -> bool:
            reasons.append(self._why_stored_unusable(result))
            return not reasons[-1]

        for name in (names := self._names(unit, key)):
            if stored := self._store.get_variant(RESULTS, name, Result, is_usable):
                where = "store" if self._store.has(TREES, stored.tree) else "remote cache"
                return CacheLookup("cached", f"{why}; the {where} has the result", key, stored)
        for name in names if self.policy.workspace_records else ():
            if (earlier := self._records.unshared(unit, name)) and is_usable(earlier):
                return CacheLookup("cached", f"{why}; this workspace has the result", key, earlier)
        if reasons and reasons[0] not in why:
            why += f"; a cached result is not used, since {reasons[0]}"
        return CacheLookup("pending", why, key)

    def _why_unusable(self, result: Result) -> str:
        """Why this run cannot use a result that has the right key. Empty if it can."""
        if self.policy.sandboxed and not result.sandboxed:
            return "its result was not made in the sandbox"
        if changed := self._host_files.changed(result.host_files):
            return f"the host's {few(changed)} changed"
        if self.policy.clean and not result.clean:
            return "its result is of an incremental build, and only a clean build is shared"
        return ""

    def _why_record_unusable(self, unit: Unit, record: Result) -> str:
        if reason := self._why_unusable(record):
            return reason
        usable = self._installed.is_usable(unit, record)
        return "" if usable else "its installed tree is missing or altered"

    def _why_stored_unusable(self, result: Result) -> str:
        if reason := self._why_unusable(result):
            return reason
        is_stored = result.tree not in self._installed.lost and self._store.has_tree(result.tree)
        return "" if is_stored else "its tree is in no cache"
