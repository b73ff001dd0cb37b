"""One unit's build: scan inputs, key, look up, execute, check, commit.

A dry run, `rock why` and the CI planner stop after the lookup: see `ResultFinder.dry_run`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from tasks.build.host_copies import HostCopies
from tasks.build.inputs import InputScanner
from tasks.build.installed import InstalledTrees
from tasks.build.lookup import CacheLookup, ResultFinder
from tasks.build.records import Records
from tasks.build.request import BuildRequest, RequestFactory
from tasks.build.trees import MissingTree
from tasks.cache.results import Result
from tasks.sources.snapshot import SourceChanged
from tasks.steps.events import Outcome
from tasks.steps.step import Context, Replan, StepFailed
from topology.graph.units import Selection, Unit

if TYPE_CHECKING:
    from tasks.build.job import BuildStats

_ATTEMPTS = 5


class Executor(Protocol):
    """Builds a unit on this machine or on a worker, and stores its result."""

    def execute(self, request: BuildRequest, context: Context) -> "tuple[Result, BuildStats]": ...


@dataclass(frozen=True)
class BuildPipeline:
    selection: Selection
    scanner: InputScanner
    finder: ResultFinder
    requests: RequestFactory
    executor: Callable[[], Executor]
    """Called only when a unit must be built, since importing the recipes takes time."""
    host_copies: HostCopies
    records: Records
    installed: InstalledTrees
    shares_results: bool

    def build_unit(self, unit: Unit, context: Context) -> Outcome:
        """The action of a build step."""
        self.installed.results.pop(unit, None)
        return until_sources_settle(self.scanner, unit, lambda: self._build_once(unit, context))

    def look_up(self, unit: Unit) -> CacheLookup:
        """Scan inputs, key, look up. The unit's dependencies must have been built."""
        return self.finder.look_up(unit, self.installed.results)

    def reuse_record(self, unit: Unit) -> Outcome | None:
        """doit's `uptodate`: finish a unit that has nothing to build, restore or upload."""
        found = (
            None
            if self.shares_results
            else self.finder.look_up_record(unit, self.installed.results)
        )
        if not (found and found.result):
            return None
        self.host_copies.check(unit.name, self.selection.table(unit), found.result)
        self._commit(unit, found.result, is_new=False)
        return found.outcome()

    def _build_once(self, unit: Unit, context: Context) -> Outcome:
        found = self.look_up(unit)  # Scan inputs, key, look up.
        if found.status != "up-to-date":
            self.records.withdraw(unit)
        if found.result:
            result, outcome = found.result, found.outcome()
        else:
            result, outcome = self._execute(unit, found, context)
        self.host_copies.check(unit.name, self.selection.table(unit), result)
        self._commit(unit, result, is_new=found.status != "up-to-date")
        return outcome

    def _execute(self, unit: Unit, found: CacheLookup, context: Context) -> tuple[Result, Outcome]:
        assert found.key
        request = self.requests.request(unit, found.key, found.reason, context)
        with replanning_on_loss(request, self.installed):
            result, stats = self.executor().execute(request, context)
        self.installed.note_rebuilt(result)
        reason = found.reason + (f"; {stats.summary}" if stats.summary else "")
        return result, replace(
            CacheLookup("built", reason, found.key, result).outcome(),
            mode="clean" if stats.clean else "incremental",
            peak_memory=stats.peak_memory,
            slowest=stats.slowest,
            compiler_warnings=stats.compiler_warnings,
            compiler_cache=stats.compiler_cache,
        )

    def _commit(self, unit: Unit, result: Result, is_new: bool) -> None:
        if is_new:
            if unit in self.selection.wanted:
                self.installed.tree(unit, result)
            self.records.write(unit, result, self.scanner.inputs(unit).files)
        if self.shares_results:
            self.installed.share(unit, result)
        self.installed.results[unit] = result


def until_sources_settle(
    scanner: InputScanner, unit: Unit, attempt: Callable[[], Outcome]
) -> Outcome:
    """Start again if a source changes while it is copied."""
    for _ in range(_ATTEMPTS):
        try:
            return attempt()
        except SourceChanged as changed:
            scanner.inputs(unit, rescan=True)
            file = str(changed)
    raise StepFailed(f"{file} keeps changing", "build when it is no longer written to")


@contextmanager
def replanning_on_loss(request: BuildRequest, installed: InstalledTrees) -> Iterator[None]:
    """If a stored dependency or source turns out to be lost, have the run make it again."""
    try:
        with installed.replanning_on_loss(request.prefix):
            yield
    except MissingTree as missing:
        message = f"the stored source of {request.unit} is unusable ({missing.args[1]})"
        raise Replan(f"{message}; fetching") from None
