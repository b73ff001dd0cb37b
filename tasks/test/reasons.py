"""Words why a suite or a program runs, and what to do about a failed case."""

import posixpath
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from tasks.build.host_copies import HostCopies, library_name
from tasks.build.installed import InstalledTrees
from tasks.keys.key import Key
from tasks.test.cases import Case, CaseResult
from tasks.test.keys import without_trees
from tasks.test.last_run import LastRun
from tasks.test.programs import ProgramLookup, by_program
from tasks.workspace.workspace import Workspace
from topology.testing.plan import DEFAULT_TIER, SuitePlan
from topology.wording import few


def of_suite(key: Key, last: LastRun, stale: Sequence[str]) -> str:
    """`stale` says what differs from a pass that was found under the key."""
    if changes := (last.parts and key.describe_changes(last.parts)) or stale:
        return _first(changes)
    return "it failed last time" if last.failed else "no earlier pass is recorded"


def of_programs(
    key: Key, last: LastRun, lookup: ProgramLookup, versions: Mapping[str, str]
) -> dict[str, str]:
    """For each pending program whose reason is not simply that of the suite."""
    reasons, same_suite = {}, without_trees(key) == without_trees(Key(last.parts))
    for program, cases in by_program(lookup.pending).items():
        if program in lookup.stale:
            reasons[program] = _first(lookup.stale[program])
        elif same_suite and last.versions.get(program) != versions[program]:
            reasons[program] = f"{program} {'changed' if program in last.versions else 'is new'}"
        elif lookup.passes and any(case.name in last.failed for case in cases):
            reasons[program] = f"{program} failed last time"
        elif lookup.passes:
            reasons[program] = f"{program} has no pass"
    return reasons


def whole_tree_note(unknown: Mapping[str, str]) -> str:
    """`unknown` has the reason why each of some programs gets no pass of its own."""
    if not unknown:
        return ""
    return f"; the whole tree counts for {few(unknown, 2)}, since {next(iter(unknown.values()))}"


def rerun_flags(
    plan: SuitePlan, cases: Sequence[Case], results: Sequence[CaseResult]
) -> tuple[str, ...]:
    """The options of `rock test` that select the first failed case, or its program."""
    flags = () if plan.tier == DEFAULT_TIER else ("--tier", plan.tier)
    first = next((each.name for each in results if each.status == "failed"), plan.name)
    if first != plan.name and any(first in (case.name, case.program) for case in cases):
        return (*flags, "--filter", f"*{first}" if first.startswith("!") else first)
    return flags


def _first(changes: Sequence[str]) -> str:
    return changes[0] + (f", and {len(changes) - 1} more" if changes[1:] else "")


def with_remedies(
    result: CaseResult, plan: SuitePlan, workspace: Workspace, installed: InstalledTrees
) -> CaseResult:
    """Add to a failed check of an installed tree what to declare for the missing libraries."""
    if not result.missing:
        return result
    closure = workspace.selection.closure(plan.unit, plan.target)
    built_with = [u for u in workspace.selection.prefix(plan.unit) if u in installed.results]
    providers = {
        posixpath.basename(path): unit.name
        for unit in dict.fromkeys(built_with + closure)
        for path in installed.tree(unit).manifest
    }
    host_copies, parts = HostCopies(workspace.topology), [result.message]
    for library in result.missing:
        name = providers.get(library) or host_copies.provider(library_name(library))
        if name and name not in {unit.name for unit in closure}:
            parts.append(f"{name} provides {library}: add it to runtime_deps of {plan.unit.name}")
        elif library in providers:
            parts.append(f"{name} provides {library}, where no RPATH leads")
        else:
            parts.append(f"if the host is to provide {library}, add it to allowed_libraries")
    return replace(result, message="; ".join(parts))
