"""From the projects that a survey found to a first topology, which passes `rock check`."""

import json
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import networkx as nx

from tasks.init.discover import Project
from topology.names import fold

_HEAD = "# Drafted by `rock init` from the projects' build files. Check each edge.\n"


@dataclass
class Draft:
    name: str
    project: Project
    dependencies: list[str] = field(default_factory=list)
    provides: set[str] = field(default_factory=set)
    """The names other than its own by which another project looks for it."""
    outside: list[str] = field(default_factory=list)
    """What it looks for, and no project here offers."""
    doubts: list[str] = field(default_factory=list)


def draft(projects: list[Project], folder_name: str) -> list[Draft]:
    drafts = _named(projects, folder_name)
    offers: dict[str, dict[str, Draft]] = {}
    for each in drafts:
        for offer in each.project.offers:
            offers.setdefault(_plain(offer), {})[each.name] = each
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(each.name for each in drafts)
    wants = [(each, *want) for each in drafts for want in sorted(each.project.wants.items())]
    # Required edges first, so that a cycle loses an optional one.
    for user, package, _ in sorted(wants, key=lambda want: not want[2]):
        makers = offers.get(_plain(package), {})
        if not makers:
            user.outside.append(package)
        elif user.name not in makers:
            _connect(graph, user, package, makers)
    for each in drafts:
        each.dependencies = sorted(graph.successors(each.name))
    return drafts


def _connect(graph: "nx.DiGraph[str]", user: Draft, package: str, makers: dict[str, Draft]) -> None:
    maker, *others = makers.values()
    if others:
        user.doubts.append(f"{package} may be any of {', '.join(makers)}")
    elif nx.has_path(graph, maker.name, user.name):
        user.doubts.append(f"it looks for {maker.name} too, but that edge would close a cycle")
    else:
        graph.add_edge(user.name, maker.name)
        if _plain(package) != _plain(maker.name):
            maker.provides.add(package)


def _plain(name: str) -> str:
    return fold(name).removeprefix("lib")


def _named(projects: list[Project], folder_name: str) -> list[Draft]:
    """Each by its folder, less any version; where that is taken, by its path, then a number."""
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
        drafts.append(Draft(name, project))
    return drafts


def as_toml(drafts: Iterable[Draft]) -> str:
    return "\n".join([_HEAD, *map(_table, drafts)])


def _table(each: Draft) -> str:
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
    outside = [f"not found here: {', '.join(sorted(each.outside))}"] if each.outside else []
    for remark in (*each.doubts, *outside):
        lines += (f"# {line}" for line in textwrap.wrap(remark, 98, break_on_hyphens=False))
    return "\n".join(lines) + "\n"


def _value(value: str | list[str]) -> str:
    """JSON's strings are TOML's, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
