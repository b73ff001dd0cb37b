"""Runs one shard, on any machine that has its trees and files. No checkout is needed.

place = Place(folder, trees[shard.artifact].manifest, locks, gpus)
set_up(shard, place, trees, supply)
results = run_shard(shard, place, context, lease)
"""

import dataclasses
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module

from msgspec.structs import replace

from tasks.fs.files import empty_folder, remove
from tasks.fs.synced_dir import Supply, SyncedDir
from tasks.host import gpus
from tasks.process.commands import Commands, end_processes
from tasks.process.jobserver import Jobserver, JobSlot
from tasks.recipes.prefix import Merged
from tasks.steps.step import Context, StepFailed
from tasks.test.cases import Case, CaseResult, any_failed
from tasks.test.locks import holding, holding_gpus
from tasks.test.test_env import Place, Runner, Shard, Venue
from topology.model.suites import Rule
from topology.testing.filters import covers

_RUNNERS = {
    "command": ("command", "Command"),
    "ctest": ("ctest", "CTest"),
    "gtest": ("gtest", "GTest"),
    "install": ("install", "Install"),
    "pytest": ("pytests", "PyTest"),
}


def set_up(shard: Shard, place: Place, trees: Mapping[str, SyncedDir], supply: Supply) -> None:
    """Each shard has a prefix of its own, so that none sees what another writes."""
    if place.scratch.exists():
        end_processes(place.folder)
    Merged(trees).place(SyncedDir(place.prefix))
    SyncedDir(place.files).sync(shard.files, supply)
    remove(place.scratch)
    for name in ("home", "tmp", "work"):
        empty_folder(place.scratch / name)


@contextmanager
def occupying(
    shard: Shard, place: Place, gpu: str | None, jobs: Jobserver, context: Context
) -> Iterator[tuple[Place, JobSlot]]:
    """GPUs come before a job, or a shard that waits for one would keep a compiler waiting."""
    cards = [each for each in gpus.of_this_machine() if each.target == gpu] if gpu else []
    count = shard.suite.requires.count if gpu else 0
    with holding_gpus(place.locks, cards, count, context) as held, jobs.lease(context) as lease:
        yield dataclasses.replace(place, gpus=held), lease


@contextmanager
def _runner(
    shard: Shard, place: Place, context: Context, lease: JobSlot | None
) -> Iterator[Runner]:
    remove(place.log)
    module, name = _RUNNERS[shard.suite.kind]
    kind: type[Runner] = getattr(import_module(f"tasks.test.runners.{module}"), name)
    with Commands(context, place.folder, place.log, lease) as commands:
        yield kind(Venue(shard, place, commands, context))


def list_cases(shard: Shard, place: Place, context: Context, lease: JobSlot | None) -> list[Case]:
    """All the cases of a shard's suite. Raises `StepFailed`."""
    with _runner(shard, place, context, lease) as runner:
        cases = list({case.name: case for case in runner.cases()}.values())
    if not cases and shard.suite.kind != "install":
        raise StepFailed("it finds no test")
    return cases


def run_shard(
    shard: Shard, place: Place, context: Context, lease: JobSlot | None
) -> list[CaseResult]:
    """A result for each case of the shard, and for whatever failed outside them."""
    with _runner(shard, place, context, lease) as runner:
        results = _run_once(runner, shard.cases)
        for _ in range(shard.suite.retries):
            results = _retry(runner, results)
    if changed := SyncedDir(place.prefix).altered()[0]:
        message = f"it changed {changed[0]} of the installed tree, which is only to be read"
        results[shard.name] = CaseResult(shard.name, "failed", message=message)
    return as_expected(list(results.values()), shard.expected)


def _run_once(runner: Runner, cases: tuple[Case, ...]) -> dict[str, CaseResult]:
    """The cases that need no lock go first, so that the others keep a shard waiting less."""
    venue, results = runner.venue, dict[str, CaseResult]()
    tied = {case.group for case in cases if case.group and (case.locks or case.serial)}
    phases: dict[bool, list[Case]] = {False: [], True: []}
    for case in cases:
        phases[bool(case.locks) or case.serial or case.group in tied].append(case)
    for phase in filter(None, phases.values()):
        artifact = venue.shard.artifact
        locks = {f"{artifact} {lock}": True for case in phase for lock in case.locks}
        locks[f"{artifact} serial"] = any(case.serial for case in phase)
        asked = time.monotonic()
        with holding(venue.place.locks, locks, venue.context):
            if venue.deadline:
                venue.deadline += time.monotonic() - asked
            for batch in runner.batches([case.name for case in phase]):
                _run_batch(runner, batch, results)
            venue.commands.end_leftovers()
    return results


def _run_batch(runner: Runner, names: list[str], results: dict[str, CaseResult]) -> None:
    """After a crash, goes on with the cases that were not reached."""
    venue, why = runner.venue, "its runner ended without reaching it"
    while names and not venue.expired:
        for result in runner.run(names):
            if result.name not in results or result.status == "failed":
                results[result.name] = result
        venue.done = len(results)
        rest = [] if runner.reports_its_own else [name for name in names if name not in results]
        if len(rest) == len(names):
            break
        names = rest
    if venue.expired:
        why = f"the suite's timeout of {venue.suite.timeout} came first"
    results |= {name: CaseResult(name, "failed", message=f"it never ran: {why}") for name in names}


def _retry(runner: Runner, results: dict[str, CaseResult]) -> dict[str, CaseResult]:
    """A command runs whole again. Of other suites, a failure outside the cases stands."""
    shard = runner.venue.shard
    failed = {
        name
        for name, each in results.items()
        if each.status == "failed" and not _rule_for(name, shard.expected)
    }
    groups = {case.group for case in shard.cases if case.group and case.name in failed}
    again = tuple(c for c in shard.cases if c.name in failed or c.group in groups)
    if not failed or runner.venue.expired:
        return results
    later = _run_once(runner, shard.cases if runner.reports_its_own else again)
    if runner.reports_its_own and shard.name in failed and not any_failed(later.values()):
        later.setdefault(shard.name, CaseResult(shard.name, "passed"))
    for name in failed & later.keys():
        if later[name].status == "passed":
            message = f"it passed on a retry, after: {results[name].message}"
            seconds = later[name].seconds
            results[name] = replace(results[name], status="flaky", message=message, seconds=seconds)
    for name, each in later.items():
        if each.status == "failed" and name in results and results[name].status == "passed":
            message = f"it passed, then failed on a retry of others: {each.message}"
            results[name] = replace(each, status="flaky", message=message)
    return later | results


def _rule_for(name: str, rules: tuple[Rule, ...]) -> Rule | None:
    """One that names the case wins over one for the whole suite."""
    fitting = (rule for rule in rules if covers(rule.cases, name))
    return max(fitting, key=lambda rule: bool(rule.cases), default=None)


def as_expected(results: list[CaseResult], rules: tuple[Rule, ...]) -> list[CaseResult]:
    """A rule for a whole suite expects some case to fail, not each."""

    def judged(result: CaseResult) -> CaseResult:
        rule = _rule_for(result.name, rules)
        if rule and result.status == "failed":
            message = f"{rule.reason} ({result.message})"
            return replace(result, status="expected-failure", message=message)
        if rule and rule.cases and result.status == "passed":
            return replace(result, status="unexpected-pass", message=rule.reason)
        return result

    return list(map(judged, results))
