"""Tells the CI planner what a suite still has to run. No program is started."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from tasks.cache.archive import Damaged
from tasks.cache.records import Present
from tasks.cache.results import Result
from tasks.cache.store import Store
from tasks.host.files import HostFiles
from tasks.test.cases import Case, SuitePathMissing
from tasks.test.footprints import FILES, PREFIX, TestedFiles, merged
from tasks.test.keys import SuiteKeys, reads_source, without_trees
from tasks.test.programs import ProgramCache
from tasks.test.results_cache import TestCache, joined
from topology.graph.units import Unit
from topology.testing.plan import SuitePlan
from topology.testing.shards import Timings

UNTIMED_SECONDS = 1.0


@dataclass(frozen=True)
class PendingWork:
    programs: dict[str, float]
    """The estimated seconds of each program without a pass. If empty, nothing is left to run."""
    timings: dict[str, float]
    """The estimated seconds of each case, and 0 for those with a pass."""


def pending_work(
    store: Store,
    keys: SuiteKeys,
    plan: SuitePlan,
    results: Mapping[Unit, Result],
    shards: int = 1,
    timings: Timings | None = None,
    host_files: HostFiles | None = None,
) -> PendingWork | None:
    """None if the entire suite must be assumed to run. `timings` are those of earlier runs.

    Without `host_files`, the files that a pass used on its host are taken to be unchanged.
    """
    if plan.missing_gpus or not all(each in results for each in keys.units(plan)):
        return None
    key = keys.key(plan, results)
    present = Present(store, host_files.describe if host_files else None)
    cache = TestCache(present, key.digest)
    if listing := cache.get_cases():
        chosen = _chosen(plan, listing.value.cases)
        passes = cache.get_passes(plan, listing.value.cases, chosen, shards)
        if passes and {case.name for case in chosen} <= set(joined(passes.values()).value.cases):
            return PendingWork({}, {case.name: 0.0 for case in chosen})
    if sys.platform != "linux":  # The runners need Linux, and planning does not.
        return None
    from tasks.test.runners import runner_class

    runner = runner_class(plan.suite.kind)
    if not (runner.per_program and runner.caches_listings) or plan.suite.tree == "build":
        return None
    try:
        files = _stored_files(store, keys, plan, results)
        names = runner.listings(plan.suite, files.own)
    except (Damaged, SuitePathMissing):
        return None
    programs = ProgramCache(present, plan, without_trees(key).digest, files)
    return _by_program(programs, plan, names, timings or {})


def _by_program(
    programs: ProgramCache, plan: SuitePlan, names: Sequence[str], timings: Timings
) -> PendingWork | None:
    valid = programs.get_listings(names)
    unlisted = [name for name in names if name not in valid]
    listed = [case for record in valid.values() for case in record.value.cases]
    chosen = _chosen(plan, listed)
    if not chosen and not unlisted:
        return None
    pending = programs.look_up(listed, [chosen], chosen).pending
    average = fmean(timings.values()) if timings else UNTIMED_SECONDS
    work = PendingWork({}, {case.name: 0.0 for case in chosen})
    # An outdated list of cases still serves as an estimate.
    outdated = programs.get_listings(unlisted, valid_only=False)
    for name in unlisted:
        cases = _chosen(plan, outdated[name].value.cases) if name in outdated else []
        pending += cases
        if not cases:
            work.programs[name] = average
    for case in pending:
        work.timings[case.name] = seconds = timings.get(case.name, average)
        work.programs[case.program] = work.programs.get(case.program, 0.0) + seconds
    return work


def _chosen(plan: SuitePlan, cases: Sequence[Case]) -> list[Case]:
    return [case for case in cases if not plan.why_excluded(case.name)]


def _stored_files(
    store: Store, keys: SuiteKeys, plan: SuitePlan, results: Mapping[Unit, Result]
) -> TestedFiles:
    manifests = [store.manifest(results[unit].tree) for unit in keys.prefix(plan)]
    trees = {PREFIX: merged(manifests)}
    if not reads_source(plan.suite):
        trees[FILES] = merged([keys.inputs(plan.suite).manifest])
    return TestedFiles(trees, PREFIX, manifests[0])
