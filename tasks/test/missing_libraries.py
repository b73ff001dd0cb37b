"""Adds to a failed check of an installed tree what to declare for the libraries that it lacks."""

import posixpath

from msgspec.structs import replace

from tasks.build.host_copies import HostCopies, library_name
from tasks.build.installed import InstalledTrees
from tasks.test.cases import CaseResult
from tasks.workspace.workspace import Workspace
from topology.testing.plan import SuitePlan


def with_remedies(
    result: CaseResult, plan: SuitePlan, workspace: Workspace, installed: InstalledTrees
) -> CaseResult:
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
