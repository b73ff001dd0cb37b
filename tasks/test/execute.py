"""Runs one shard, on any machine that has its trees and files. No checkout is needed.

dirs = ShardDirs(folder, trees[shard.artifact].manifest, locks)
set_up(shard, dirs, trees, supply)
results = run_shard(shard, dirs, context, slot)
"""

import dataclasses
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from msgspec.structs import replace

from tasks.fs.files import empty_folder, remove
from tasks.fs.synced_dir import Supply, SyncedDir
from tasks.host import gpus
from tasks.process.commands import Commands, end_processes
from tasks.process.jobserver import Jobserver, JobSlot
from tasks.recipes.prefix import Merged
from tasks.steps.step import Context, StepFailed
from tasks.test.cases import Case, CaseResult, any_failed
from tasks.test.locks import lock_gpus, lock_resources
from tasks.test.runners import runner_class
from tasks.test.runners.base import Runner
from tasks.test.test_env import Shard, ShardDirs, TestEnv
from topology.model.suites import CaseRule
from topology.testing.filters import covers


def set_up(shard: Shard, dirs: ShardDirs, trees: Mapping[str, SyncedDir], supply: Supply) -> None:
    """Each shard has a prefix of its own, so that none sees what another writes."""
    if dirs.scratch.exists():
        end_processes(dirs.folder)
    Merged(trees).place(SyncedDir(dirs.prefix))
    SyncedDir(dirs.files).sync(shard.files, supply)
    remove(dirs.scratch)
    for name in ("home", "tmp", "work"):
        empty_folder(dirs.scratch / name)


@contextmanager
def reserve(
    shard: Shard, dirs: ShardDirs, gpu: str | None, jobs: Jobserver, context: Context
) -> Iterator[tuple[ShardDirs, JobSlot]]:
    """Take the GPUs, then a job slot: a shard that waits for a GPU must not block a compiler."""
    cards = [each for each in gpus.of_this_machine() if each.target == gpu] if gpu else []
    count = shard.suite.requires.count if gpu else 0
    with lock_gpus(dirs.locks, cards, count, context) as held, jobs.slot(context) as slot:
        yield dataclasses.replace(dirs, gpus=held), slot


@contextmanager
def _runner(
    shard: Shard, dirs: ShardDirs, context: Context, slot: JobSlot | None
) -> Iterator[Runner]:
    remove(dirs.log)
    with Commands(context, dirs.folder, dirs.log, slot) as commands:
        yield runner_class(shard.suite.kind)(TestEnv(shard, dirs, commands, context))


def list_cases(shard: Shard, dirs: ShardDirs, context: Context, slot: JobSlot | None) -> list[Case]:
    """All the cases of a shard's suite. Raises `StepFailed`."""
    with _runner(shard, dirs, context, slot) as runner:
        cases = list({case.name: case for case in runner.list_cases()}.values())
    if not cases and shard.suite.kind != "install":
        raise StepFailed("it finds no test")
    return cases


def run_shard(
    shard: Shard, dirs: ShardDirs, context: Context, slot: JobSlot | None
) -> list[CaseResult]:
    """A result for each case of the shard, and for whatever failed outside them."""
    with _runner(shard, dirs, context, slot) as runner:
        results = _run_once(runner, shard.cases)
        for _ in range(shard.suite.retries):
            results = _retry(runner, results)
    if changed := SyncedDir(dirs.prefix).altered()[0]:
        message = f"it changed {changed[0]} of the installed tree, which is read-only"
        results[shard.name] = CaseResult(shard.name, "failed", message=message)
    return _apply_expected_failures(list(results.values()), shard.expected)


def _run_once(runner: Runner, cases: tuple[Case, ...]) -> dict[str, CaseResult]:
    """Cases that need no lock run first, so that locks are held for as short as possible."""
    env, results = runner.env, dict[str, CaseResult]()
    locking_groups = {case.group for case in cases if case.group and (case.locks or case.serial)}
    phases: dict[bool, list[Case]] = {False: [], True: []}
    for case in cases:
        phases[bool(case.locks) or case.serial or case.group in locking_groups].append(case)
    for phase in filter(None, phases.values()):
        artifact = env.shard.artifact
        locks = {f"{artifact} {lock}": True for case in phase for lock in case.locks}
        locks[f"{artifact} serial"] = any(case.serial for case in phase)
        waiting_since = time.monotonic()
        with lock_resources(env.dirs.locks, locks, env.context):
            if env.deadline:
                env.deadline += time.monotonic() - waiting_since
            for batch in runner.batches([case.name for case in phase]):
                _run_batch(runner, batch, results)
            env.commands.end_leftovers()
    return results


def _run_batch(runner: Runner, names: list[str], results: dict[str, CaseResult]) -> None:
    """After a crash, continue with the cases that did not run."""
    env, why = runner.env, "its runner ended without reaching it"
    while names and not env.expired:
        for result in runner.run(names):
            if result.name not in results or result.status == "failed":
                results[result.name] = result
        env.done = len(results)
        rest = [] if runner.names_results else [name for name in names if name not in results]
        if len(rest) == len(names):
            break
        names = rest
    if env.expired:
        why = f"the suite's timeout of {env.suite.timeout} came first"
    results |= {name: CaseResult(name, "failed", message=f"it never ran: {why}") for name in names}


def _retry(runner: Runner, results: dict[str, CaseResult]) -> dict[str, CaseResult]:
    """Run the failed cases again. A failure outside any case is retried only for a command."""
    shard = runner.env.shard
    failed = {
        name
        for name, each in results.items()
        if each.status == "failed" and not _rule_for(name, shard.expected)
    }
    groups = {case.group for case in shard.cases if case.group and case.name in failed}
    again = tuple(c for c in shard.cases if c.name in failed or c.group in groups)
    if not failed or runner.env.expired:
        return results
    later = _run_once(runner, shard.cases if runner.names_results else again)
    if runner.names_results and shard.name in failed and not any_failed(later.values()):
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


def _rule_for(name: str, rules: tuple[CaseRule, ...]) -> CaseRule | None:
    """A rule that names the case takes precedence over a rule for the entire suite."""
    matching = (rule for rule in rules if covers(rule.cases, name))
    return max(matching, key=lambda rule: bool(rule.cases), default=None)


def _apply_expected_failures(
    results: list[CaseResult], rules: tuple[CaseRule, ...]
) -> list[CaseResult]:
    """A rule for an entire suite expects at least one case to fail, not all of them."""

    def apply(result: CaseResult) -> CaseResult:
        rule = _rule_for(result.name, rules)
        if rule and result.status == "failed":
            message = f"{rule.reason} ({result.message})"
            return replace(result, status="expected-failure", message=message)
        if rule and rule.cases and result.status == "passed":
            return replace(result, status="unexpected-pass", message=rule.reason)
        return result

    return list(map(apply, results))
