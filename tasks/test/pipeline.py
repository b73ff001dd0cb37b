"""One shard's way: key, list and split the cases, look up passes, run what is left, record.

`dispatch.py` sends a listing or a run to this machine or to a worker, and `execute.py` performs it.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tasks.build.installed import InstalledTrees
from tasks.cache.records import Present, Record
from tasks.cache.results import Result
from tasks.keys.footprint import Footprint, split
from tasks.keys.key import Key
from tasks.steps.events import Outcome
from tasks.steps.step import Context, StepFailed
from tasks.test import outcomes, reasons
from tasks.test.cases import Case, CaseResult, any_failed, any_ran
from tasks.test.footprints import UNIT, Usage
from tasks.test.keys import SuiteKeys, without_trees
from tasks.test.last_run import LastRun, suite_folder
from tasks.test.programs import ProgramCache, ProgramLookup, by_program
from tasks.test.results_cache import CaseList, Pass, TestCache, of_host
from tasks.test.shards import ShardAssignment, TestOptions
from tasks.workspace.workspace import Workspace
from topology.graph.units import Unit
from topology.testing.plan import SuitePlan
from topology.wording import few

if TYPE_CHECKING:
    from tasks.test.dispatch import TestDispatcher
    from tasks.test.test_env import ShardReport

ShardOutcome = tuple[list[CaseResult], Outcome]


@dataclass(frozen=True)
class TestServices:
    """What the suites of a run share."""

    workspace: Workspace
    present: Present
    installed: InstalledTrees
    keys: SuiteKeys
    options: TestOptions
    dispatcher: "Callable[[], TestDispatcher]"
    check_usage: "Callable[[SuitePlan, ShardReport], None]"
    """Called before a shard's results count. It may raise `Replan`."""


class SuiteRun:
    def __init__(self, plan: SuitePlan, services: TestServices) -> None:
        self.plan = plan
        self.label = plan.name + (f"@{plan.target}" if plan.target != plan.unit.target else "")
        self._services = services
        self._folder = suite_folder(services.workspace.folder(plan.unit), self.label)
        self.last_run = LastRun(self._folder)
        shard = services.options.shard
        # The machines of the other shards do not have this workspace's measurements.
        own_timings = {} if shard else self.last_run.seconds
        self._timings = services.options.times.cases.get(str(plan), own_timings)
        runs_once = (plan.missing_gpus or services.options.wrapper) and not shard
        unsplit = plan.excluded or not plan.divisible or runs_once
        self.count = 1 if unsplit else shard[1] if shard else plan.shards(self._timings)
        self.assignments: dict[str, ShardAssignment | StepFailed] = {}
        """By key, which changes if a lost tree is rebuilt during the run."""
        self._programs: dict[str, ProgramCache | None] = {}
        self._lock = threading.RLock()

    def run_shard(self, built: Mapping[Unit, Result], index: int, context: Context) -> ShardOutcome:
        """The action of a test step."""
        key = self._services.keys.key(self.plan, built)
        assignment = self._assign(key, self._folder / str(index), context)
        if isinstance(assignment, StepFailed):
            results, outcome = outcomes.listing_failed(self.plan, assignment)
            cases = []
            self.last_run.update(key, [], results, [])
        else:
            results, outcome = (
                self._skip(assignment, index)
                or self._run_wrapped(assignment, index, context)
                or self._look_up(key, assignment, index)
                or self._run_pending(key, assignment, index, context)
            )
            cases = assignment.chosen
        flags = reasons.rerun_flags(self.plan, cases, results)
        return results, replace(outcome, key=key.digest, rerun_flags=flags)

    def _assign(self, key: Key, folder: Path, context: Context) -> ShardAssignment | StepFailed:
        """The first shard to start lists the cases, unless the store has the list."""
        services = self._services
        with self._lock:
            if key.digest not in self.assignments:
                cache = TestCache(services.present, key.digest)
                try:
                    listing = None if services.options.rerun else cache.get_cases()
                    listing = listing or self._list_cases(key, cache, folder, context)
                    self.assignments[key.digest] = ShardAssignment(
                        self.plan,
                        listing.value.cases,
                        cache,
                        self.last_run,
                        services.options,
                        self._timings,
                        self.count,
                    )
                except StepFailed as error:
                    error.log = error.log or outcomes.log_in(folder)
                    self.assignments[key.digest] = error
            return self.assignments[key.digest]

    def _list_cases(
        self, key: Key, cache: TestCache, folder: Path, context: Context
    ) -> Record[CaseList]:
        """Starts only the programs whose own lists are not cached."""
        from tasks.test.runners import runner_class

        runner, programs = runner_class(self.plan.suite.kind), self._program_cache(key, context)
        if not runner.caches_listings:
            programs = None
        names = runner.listings(self.plan.suite, programs.files.own) if programs else []
        found = (
            programs.get_listings(names) if programs and not self._services.options.rerun else {}
        )
        recordable = True
        if not names or len(found) < len(names):
            reason = self._reason(key, cache)
            dispatcher = self._services.dispatcher()
            report = dispatcher.execute(self.plan, None, folder, reason, context, frozenset(found))
            for name, cases in report.listings.items():
                found[name] = Record(CaseList(cases), Footprint(host=report.usage[name].host))
                if programs:
                    programs.put_listing(name, cases, report.usage[name])
            recordable = not self._uses_stale_folder(report.usage)
        by_name = {
            case.name: case for _, each in sorted(found.items()) for case in each.value.cases
        }
        if not by_name and self.plan.suite.kind != "install":
            raise StepFailed("it finds no test")
        footprints = [each.footprint for each in found.values()]
        listing = Record(CaseList(tuple(by_name.values())), self._suite_footprint(footprints))
        if recordable:
            cache.put_cases(listing)
        return listing

    def _skip(self, assignment: ShardAssignment, index: int) -> ShardOutcome | None:
        excluded = assignment.excluded_in(index)
        if why := self.plan.missing_gpus:
            skipped = [
                CaseResult(e.name, "skipped", message=why) for e in assignment.shards[index - 1]
            ]
            return skipped + excluded, outcomes.skipped(skipped + excluded, why)
        if assignment.listed and not assignment.chosen:
            why = "every case is excluded" if assignment.excluded else "no case of it is asked for"
            return excluded, outcomes.skipped(excluded, why)
        return None

    def _run_wrapped(
        self, assignment: ShardAssignment, index: int, context: Context
    ) -> ShardOutcome | None:
        if not self._services.options.wrapper:
            return None
        folder, reason = self._folder / str(index), "no pass is recorded under a wrapper"
        results, _ = self._run(assignment.shards[index - 1], folder, reason, context)
        results += assignment.excluded_in(index)
        return results, outcomes.ran(self.plan, results, reason, folder)

    def _look_up(self, key: Key, assignment: ShardAssignment, index: int) -> ShardOutcome | None:
        if not (record := assignment.cached_pass(index, key)):
            return None
        self._remember(key, assignment, index, record.value.results)
        assignment.add_pass(index, record)
        results = [replace(each, cached=True) for each in record.value.results]
        results += assignment.excluded_in(index)
        return results, outcomes.cached(self.plan, results, self.last_run.parts == key.parts)

    def _remember(
        self, key: Key, assignment: ShardAssignment, index: int, results: Sequence[CaseResult]
    ) -> None:
        names = [case.name for case in assignment.shards[index - 1]]
        self.last_run.update(key, names, results, [case.name for case in assignment.listed])

    def _run_pending(
        self, key: Key, assignment: ShardAssignment, index: int, context: Context
    ) -> ShardOutcome:
        """Run the programs of a shard that have no pass of their own."""
        services, plan, cases = self._services, self.plan, assignment.shards[index - 1]
        last, folder = self.last_run, self._folder / str(index)
        programs = self._program_cache(key, context) if cases else None
        versions = {name: programs.version(name) for name in by_program(cases)} if programs else {}
        lookup, why = ProgramLookup(pending=cases), {}
        if programs and services.options.reuses_passes:
            lookup = programs.look_up(assignment.listed, assignment.shards, cases, last.failed)
            why = reasons.of_programs(key, last, lookup, versions)
        reason = few(dict.fromkeys(why.values()), 2) or self._reason(key, assignment.cache)
        last.note_programs(versions, why)

        ran, usage = self._run(lookup.pending, folder, reason, context)
        reused = [result for record in lookup.passes.values() for result in record.value.results]
        if programs and any_ran(reused + ran):
            unknown = programs.record(assignment.shards, lookup.pending, ran, usage)
            reason += reasons.whole_tree_note(unknown)
        if any_failed(ran):
            self._withdraw_passes(assignment, programs, lookup.pending, ran)
        elif not self._uses_stale_folder(usage):
            footprints = [Footprint(host=each.host) for each in usage.values()]
            footprints += (each.footprint for each in lookup.passes.values())
            names = tuple(case.name for case in cases)
            record = Record(Pass(names, (*reused, *ran)), self._suite_footprint(footprints))
            assignment.add_pass(index, record, is_new=True)

        results = [replace(each, cached=True) for each in reused] + ran
        results += assignment.excluded_in(index)
        self._remember(key, assignment, index, results)
        if reused and not ran:
            return results, outcomes.cached(plan, results, bool(last.parts), by_program=True)
        if reused:
            count = len(versions) - len(lookup.passes)
            reason = f"{count} of {len(versions)} programs ran, since {reason}"
        return results, outcomes.ran(plan, results, reason, folder)

    def _withdraw_passes(
        self,
        assignment: ShardAssignment,
        programs: ProgramCache | None,
        cases: Sequence[Case],
        results: Sequence[CaseResult],
    ) -> None:
        """A failure outside any case counts against all that ran."""
        failed = {each.name for each in results if each.status == "failed"}
        failed = failed if failed <= (names := {case.name for case in cases}) else names
        assignment.cache.withdraw_passes(self.plan, assignment.listed, assignment.chosen, failed)
        if programs:
            programs.withdraw(assignment.listed, assignment.chosen, failed)

    def _run(
        self, cases: list[Case], folder: Path, reason: str, context: Context
    ) -> tuple[list[CaseResult], dict[str, Usage]]:
        if not cases:
            return [], {}
        services = self._services
        report = services.dispatcher().execute(self.plan, tuple(cases), folder, reason, context)
        services.check_usage(self.plan, report)
        workspace, installed = services.workspace, services.installed
        results = [
            reasons.with_remedies(e, self.plan, workspace, installed) for e in report.results
        ]
        return results, report.usage

    def _program_cache(self, key: Key, context: Context) -> ProgramCache | None:
        """None if passes belong to the entire suite. Compiles a build tree that is out of date."""
        services = self._services
        with self._lock:
            if key.digest not in self._programs:
                cache = None
                if files := services.dispatcher().tested_files(self.plan, context):
                    base = without_trees(key).digest
                    cache = ProgramCache(services.present, self.plan, base, files)
                self._programs[key.digest] = cache
            return self._programs[key.digest]

    def _suite_footprint(self, footprints: Sequence[Footprint]) -> Footprint:
        """The key of a build does not vouch for an incremental build tree elsewhere."""
        is_clean = self._services.dispatcher().used_clean_trees(self.plan)
        workspace = "" if is_clean else str(self._services.workspace.root)
        return replace(of_host(footprints), workspace=workspace)

    def _uses_stale_folder(self, usage: Mapping[str, Usage]) -> bool:
        """True if a program may have used a unit's folder that was not brought up to date."""
        folders = tuple(f"{UNIT}{e}/" for e in self._services.dispatcher().stale_folders(self.plan))
        if any(each.reached or (folders and each.unknown) for each in usage.values()):
            return True
        return any(split(name)[0].startswith(folders) for e in usage.values() for name in e.files)

    def _reason(self, key: Key, cache: TestCache) -> str:
        if self.plan.missing_gpus:
            return "its cases are to be listed"
        if self._services.options.rerun:
            return "--rerun is given"
        return reasons.of_suite(key, self.last_run, cache.stale)
