"""Turns the projects of a folder into a first topology, which passes `rock check`."""

import json
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import networkx as nx

from tasks.init.discover import Project
from topology.names import fold

_HEADER = "# Drafted by `rock init` from the projects' build files. Check each edge.\n"


@dataclass
class DraftArtifact:
    name: str
    project: Project
    dependencies: list[str] = field(default_factory=list)
    provides: set[str] = field(default_factory=set)
    """The package names, other than the artifact's, that other projects find it by."""
    external: list[str] = field(default_factory=list)
    """The packages that it requires and that no project here provides."""
    notes: list[str] = field(default_factory=list)


def draft(projects: list[Project], folder_name: str) -> list[DraftArtifact]:
    drafts = _named(projects, folder_name)
    by_package: dict[str, dict[str, DraftArtifact]] = {}
    for each in drafts:
        for package in each.project.provides:
            by_package.setdefault(_normalised(package), {})[each.name] = each
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(each.name for each in drafts)
    edges = [(each, *edge) for each in drafts for edge in sorted(each.project.requires.items())]
    # Required edges first, so that a cycle loses an optional one.
    for user, package, _ in sorted(edges, key=lambda edge: not edge[2]):
        providers = by_package.get(_normalised(package), {})
        if not providers:
            user.external.append(package)
        elif user.name not in providers:
            _connect(graph, user, package, providers)
    for each in drafts:
        each.dependencies = sorted(graph.successors(each.name))
    return drafts


def _connect(
    graph: "nx.DiGraph[str]", user: DraftArtifact, package: str, providers: dict[str, DraftArtifact]
) -> None:
    provider, *others = providers.values()
    if others:
        user.notes.append(f"{package} may be any of {', '.join(providers)}")
    elif nx.has_path(graph, provider.name, user.name):
        user.notes.append(f"it looks for {provider.name} too, but that edge would close a cycle")
    else:
        graph.add_edge(user.name, provider.name)
        if _normalised(package) != _normalised(provider.name):
            provider.provides.add(package)


def _normalised(name: str) -> str:
    return fold(name).removeprefix("lib")


def _named(projects: list[Project], folder_name: str) -> list[DraftArtifact]:
    """Name each by its folder without the version, or else by its path, or else with a number."""
    taken: set[str] = set()
    drafts = []
    for project in projects:
        folder = re.sub(r"[-_]v?\d+\.\d.*", "", PurePosixPath(project.path).name or folder_name)
        short, long = (
            re.sub(r"[^\w.+]+", "-", each).strip("-._") or "project"
            for each in (folder, project.path)
        )
        name, number = (long if fold(short) in taken else short), 1
        while fold(name) in taken:
            name = f"{long}-{(number := number + 1)}"
        taken.add(fold(name))
        drafts.append(DraftArtifact(name, project))
    return drafts


def as_toml(drafts: Iterable[DraftArtifact]) -> str:
    return "\n".join([_HEADER, *map(_table, drafts)])


def _table(each: DraftArtifact) -> str:
    project = each.project
    key = each.name if re.fullmatch(r"[A-Za-z0-9_-]+", each.name) else _value(each.name)
    lines = [f"[artifacts.{key}]", f"source = {{ path = {_value(project.path)} }}"]
    if each.dependencies:
        lines.append(f"artifact_deps = {_value(each.dependencies)}")
    if each.provides:
        lines.append(f"provides = {_value(sorted(each.provides))}")
    lines.append(f'build.system = "{project.system}"')
    if project.target_option and project.system == "cmake":
        lines.append('type = "target-specific"')
        lines.append(f'build.options = {{ {project.target_option} = "${{ROCK_TARGET}}" }}')
    external = [f"not found here: {', '.join(sorted(each.external))}"] if each.external else []
    for note in (*each.notes, *external):
        lines += (f"# {line}" for line in textwrap.wrap(note, 98, break_on_hyphens=False))
    return "\n".join(lines) + "\n"


def _value(value: str | list[str]) -> str:
    """JSON's strings are TOML's, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
