"""Turns the projects of a folder into a first topology, which passes `rock check`."""

import re
from pathlib import PurePosixPath
from typing import Any

import networkx as nx

from tasks.init.discover import Project
from tasks.init.render import Draft, DraftArtifact, inline, unique_name
from topology.names import fold

_HEADER = "Drafted by `rock init` from the projects' build files. Check each edge."
_VERSION = r"[-_]v?(\d+\.\d|\d{8}).*"

# The compiler or the build system provides these, so no artifact is missing.
_BUILT_IN = (
    "threads",
    "pkgconfig",
    "openmp",
    "dl",
    "packagehandlestandardargs",
    "setuptools",
    "wheel",
)


def draft(projects: list[Project], folder_name: str) -> Draft:
    taken: set[str] = set()
    named = {}
    for project in projects:
        folder = re.sub(_VERSION, "", PurePosixPath(project.path).name or folder_name)
        named[unique_name(folder, project.path, taken)] = project
    drafts = {name: _artifact(name, project) for name, project in named.items()}
    _add_edges(named, drafts)
    return Draft(_HEADER, list(drafts.values()))


def _artifact(name: str, project: Project) -> DraftArtifact:
    build: dict[str, Any] = {"system": project.system}
    artifact = DraftArtifact(name, {"source": {"path": project.path}, "build": build})
    if project.target_option and project.system == "cmake":
        artifact.table["type"] = "target-specific"
        build["options"] = {project.target_option: "${ROCK_TARGET}"}
    if project.uses_fortran:
        build["tools"] = ["gfortran"]
    if project.suite and project.test_option:
        option, value = project.test_option
        artifact.comments += [
            "Its tests are off by default. To run them, add:",
            f"build.options.{option} = {str(value).lower()}",
            f"tests.upstream = {inline(project.suite)}",
        ]
    elif project.suite:
        artifact.table["tests"] = {"upstream": project.suite}
    return artifact


def _add_edges(projects: dict[str, Project], drafts: dict[str, DraftArtifact]) -> None:
    providers: dict[str, list[str]] = {}
    for name, project in projects.items():
        for package in set(map(_normalised, project.provides)):
            providers.setdefault(package, []).append(name)
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(projects)
    missing: dict[str, list[str]] = {}
    wanted = [(n, *each) for n, project in projects.items() for each in project.requires.items()]
    # Required edges first, so that a cycle loses an optional one.
    for user, package, _ in sorted(wanted, key=lambda edge: (not edge[2], edge)):
        match providers.get(_normalised(package), []):
            case [] if _normalised(package) not in _BUILT_IN:
                missing.setdefault(user, []).append(package)
            case names if not names or user in names:
                pass
            case [provider] if nx.has_path(graph, provider, user):
                note = f"it looks for {provider} too, but that edge would close a cycle"
                drafts[user].notes.append(note)
            case [provider]:
                graph.add_edge(user, provider)
                if _normalised(package) != _normalised(provider):
                    table = drafts[provider].table
                    table["provides"] = sorted({*table.get("provides", ()), package})
            case names:
                drafts[user].notes.append(f"{package} may be any of {', '.join(names)}")
    for name, artifact in drafts.items():
        artifact.table["artifact_deps"] = sorted(graph.successors(name))
        if name in missing:
            artifact.comments.append(f"no artifact provides: {', '.join(sorted(missing[name]))}")


def _normalised(name: str) -> str:
    return fold(name).removeprefix("lib")
