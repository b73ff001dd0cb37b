"""Decides whether a unit is up to date, has a cache hit or must be built, and says why."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from tasks.build.given import GivenFiles, given_files
from tasks.build.inputs import InputScanner
from tasks.build.installed import InstalledTrees
from tasks.build.records import Records
from tasks.cache import records
from tasks.cache.archive import Damaged
from tasks.cache.records import Present, Record
from tasks.cache.results import RESULTS, Result, bound_key, search_similar
from tasks.cache.run_manifest import Outputs
from tasks.cache.store import TREES, Store
from tasks.host.files import HostFiles
from tasks.keys.footprint import Tree, differences
from tasks.keys.key import Key, Kind
from tasks.steps.events import Outcome, Status
from tasks.workspace.workspace import Workspace
from topology.graph.units import Unit, walk
from topology.wording import few

UNCHANGED = "nothing that it depends on has changed"
_UNREAD = "none of its commands used what has changed"
_NEVER_BUILT = "it has not been built here"
_PREFIXES = ("prefix", "tools")


@dataclass(frozen=True)
class CacheLookup:
    status: Status
    """`up-to-date`, `cached` or `pending`."""
    reason: str
    key: Key | None = None
    """None while a dependency is pending."""
    record: Record[Result] | None = None
    candidate: Record[Result] | None = None
    """A stored result that stands if configuring again writes the same files."""

    @property
    def result(self) -> Result | None:
        return self.record.value if self.record else None

    @property
    def is_recorded(self) -> bool:
        """True if the workspace has this very record."""
        return self.reason == UNCHANGED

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
        self.workspace = workspace
        self.store = store
        self.scanner = scanner
        self.installed = installed
        self.host_files = host_files
        self.records = Records(workspace)
        self._rank = {unit: index for index, unit in enumerate(workspace.selection.units)}
        self._predictions: dict[Unit, CacheLookup] = {}
        self._predicted: dict[Unit, Result] = {}
        self._searches: dict[Unit, _Search] = {}

    def look_up(self, unit: Unit, results: Mapping[Unit, Result]) -> CacheLookup:
        """Scan inputs, key, look up. `results` must hold those of the unit's prefix."""
        search = self._searches.pop(unit, None)
        if not (search and search.key == self.scanner.key(unit, results)):
            search = _Search(self, unit, results)
        return search.everywhere()

    def look_up_record(self, unit: Unit, results: Mapping[Unit, Result]) -> CacheLookup | None:
        """The lookup of a unit that is up to date. It asks no cache, so it never waits for one."""
        if self.policy.baseline:
            return None
        search = _Search(self, unit, results)
        if search.own and search.own.value.key == search.key.digest and not search.why_outdated:
            return search.up_to_date()
        self._searches[unit] = search
        return None

    def dry_run(self, unit: Unit) -> CacheLookup:
        """What a build would find for a unit, from the lookups of its dependencies."""
        needs = self.workspace.selection.needs

        def unknown_needs(each: Unit) -> Iterable[Unit]:
            return (other for other in needs(each) if other not in self._predictions)

        for each in sorted(walk([unit], unknown_needs), key=self._rank.__getitem__):
            if each not in self._predictions:
                self._predictions[each] = self._predict(each)
        return self._predictions[unit]

    def changes(self, unit: Unit) -> list[str]:
        """After `dry_run`: all that its last result here depended on, and that differs now."""
        is_ready = all(each in self._predicted for each in self.workspace.selection.needs(unit))
        return _Search(self, unit, self._predicted if is_ready else None).changes()

    def _predict(self, unit: Unit) -> CacheLookup:
        needs = self.workspace.selection.needs(unit)
        if waiting := [each for each in needs if each not in self._predicted]:
            own = few(self.changes(unit)) if self.records.last(unit) else _NEVER_BUILT
            reason = own or f"it rebuilds if the output of {waiting[0]} changes"
            return CacheLookup("pending", reason)
        found = self.look_up(unit, self._predicted)
        if found.result:
            self._predicted[unit] = found.result
        return found


class _Search:
    """One lookup. Without `results`, the unit's dependencies are left out of every comparison."""

    def __init__(
        self, finder: ResultFinder, unit: Unit, results: Mapping[Unit, Result] | None
    ) -> None:
        self._finder, self._unit, self._results = finder, unit, results
        self._inputs = inputs = finder.scanner.inputs(unit)
        self.key = Key(inputs.parts) if results is None else finder.scanner.key(unit, results)
        self._folder = str(finder.workspace.folder(unit))
        self._last = finder.records.last(unit) if finder.policy.workspace_records else None
        self.own = self._last if self._last and finder.records.has(unit) else None
        self._reasons: list[str] = []
        self._candidate: Record[Result] | None = None

    def everywhere(self) -> CacheLookup:
        baseline, own = self._finder.policy.baseline, self.own
        names = self._names(self.key.digest)
        offered = (
            [e for e in baseline.of(self._unit) if e[1].value.name in names] if baseline else []
        )
        for file, record in offered:
            if own and own.value == record.value and not self.why_outdated:
                return self.up_to_date()
            if record.value.clean and not self._why_stored_unusable(record):
                return CacheLookup(
                    "cached", f"the baseline {file} has the result", self.key, record
                )
        if not (why := self.why_outdated):
            return self.up_to_date()
        if offered:
            reason = few(self._why_stored_unusable(offered[0][1])) or "it is not of a clean build"
            why += f"; the baseline's result is not used, since {reason}"
        elif baseline and baseline.of(self._unit):
            why += f"; against the baseline, {few(baseline.differences(self._unit, self.key))}"
        return self._stored(why)

    def up_to_date(self) -> CacheLookup:
        assert self.own
        reason = UNCHANGED if self.own.value.key == self.key.digest else _UNREAD
        return CacheLookup("up-to-date", reason, self.key, self._under_this_key(self.own))

    @cached_property
    def why_outdated(self) -> str:
        """Why the workspace's own record does not serve. Empty if it does."""
        if not self._last:
            return _NEVER_BUILT
        result = self._last.value
        if changes := self.changes():
            return few(changes)
        if not self.own or result.bound_to not in ("", self._folder):
            return "its last build did not finish, or was made at another path"
        if reasons := self._why_unusable(self.own, is_own=True):
            return few(reasons)
        usable = self._finder.installed.is_usable(self._unit, result)
        return "" if usable else "its installed tree is missing or altered"

    def changes(self) -> list[str]:
        if not self._last:
            return []
        result, footprint = self._last.value, self._last.footprint
        earlier = Key(result.parts)
        earlier = earlier.without_dependencies() if self._results is None else earlier
        changed = {part: Kind.of(part) for part in self.key.changed_since(earlier.parts)}
        facts: dict[Kind | None, dict[str, str]] = {}
        for name, value in footprint.files.items() if changed else ():
            kind = Kind.DEPENDENCY if name.startswith(_PREFIXES) else Kind.SOURCE
            facts.setdefault(kind, {})[name] = value
        if facts and result.recipe == self._inputs.recipe:
            facts.setdefault(Kind.SOURCE, {})
        edits = {
            k: differences(v, self._describe) for k, v in facts.items() if k in changed.values()
        }
        described = [
            self.key.describe_change(part, earlier.parts)
            for part, kind in changed.items()
            if kind not in edits or (kind is Kind.DEPENDENCY and edits[kind])
        ]
        described = [*edits.get(Kind.SOURCE, ()), *described, *edits.get(Kind.DEPENDENCY, ())]
        if not described and result.recipe != self._inputs.recipe:
            described = [self.key.describe_change(part, earlier.parts) for part in changed]
        return described + differences(footprint.host, self._finder.host_files.describe)

    def _stored(self, why: str) -> CacheLookup:
        """Clean results first, then this workspace's earlier incremental ones."""
        finder, key = self._finder, self.key
        found = self._stored_under(key.digest)
        for name in (
            self._names(key.digest) if not found and finder.policy.workspace_records else ()
        ):
            earlier = finder.records.unshared(self._unit, name)
            if earlier and not self._why_stored_unusable(earlier):
                return CacheLookup("cached", f"{why}; this workspace has the result", key, earlier)

        def take(other_key: str) -> bool:
            nonlocal found
            return other_key != key.digest and bool(found := self._stored_under(other_key))

        if not found:
            search_similar(finder.store, self._inputs.recipe, self._describe, take)
        if found:
            where = "store" if finder.store.has(TREES, found.value.tree) else "remote cache"
            reason = f"{why}; the {where} has the result"
            return CacheLookup("cached", reason, key, self._under_this_key(found))
        if self._reasons and self._reasons[0] not in why:
            why += f"; a cached result is not used, since {few(self._reasons)}"
        return CacheLookup("pending", why, key, candidate=self._candidate)

    def _stored_under(self, key: str) -> Record[Result] | None:
        def why_not(record: Record[Result]) -> list[str]:
            reasons = self._why_stored_unusable(record)
            if reasons and record.footprint.configured and not self._candidate:
                later = structs.replace(record, footprint=record.footprint.after_configuring())
                if not self._why_stored_unusable(later):
                    self._candidate = self._under_this_key(record)
            return reasons

        for name in self._names(key):
            found, reasons = records.find(self._finder.store, RESULTS, name, Result, why_not)
            self._reasons = self._reasons or reasons
            if found:
                return found
        return None

    def _names(self, key: str) -> list[str]:
        """The cache keys to try. The second is for a result that contains the unit's folder."""
        return (
            [key, bound_key(key, self._folder)] if self._finder.policy.workspace_records else [key]
        )

    def _under_this_key(self, record: Record[Result]) -> Record[Result]:
        result = structs.replace(record.value, key=self.key.digest, parts=dict(self.key.parts))
        return structs.replace(record, value=result)

    def _why_unusable(self, record: Record[Result], is_own: bool = False) -> list[str]:
        """Why this run cannot use a result of the right recipe. Empty if it can."""
        finder, result = self._finder, record.value
        if finder.policy.sandboxed and not result.sandboxed:
            return ["its result was not made in the sandbox"]
        present = Present(finder.store, finder.host_files.describe)
        if result.key != self.key.digest and not is_own:
            present = replace(present, files=self._describe)
        if reasons := present.why_not(record, ask_remote=not is_own):
            return reasons
        if finder.policy.clean and not result.clean:
            return ["its result is of an incremental build, and only a clean build is shared"]
        return []

    def _why_stored_unusable(self, record: Record[Result]) -> list[str]:
        is_stored = self._finder.installed.has_copy
        return self._why_unusable(record) or (
            [] if is_stored(self._unit, record.value) else ["its tree is in no cache"]
        )

    def _describe(self, names: Collection[str]) -> Iterable[str | None]:
        for name in names:
            tree = self._prefix if name.startswith(_PREFIXES) else self._inputs.files.tree
            yield tree.describe(name) if tree else None

    @cached_property
    def _prefix(self) -> GivenFiles | None:
        """None if a dependency's list of files is in no cache."""
        unit, installed, results = self._unit, self._finder.installed, self._results or {}
        with suppress(Damaged):
            members = self._finder.workspace.selection.prefix(unit)
            trees = {each: installed.manifest(each, results[each]) for each in members}
            tools = [tree for each, tree in trees.items() if each.is_tool_of(unit)]
            others = [tree for each, tree in trees.items() if not each.is_tool_of(unit)]
            return given_files(Tree({}), others, tools)
        return None
