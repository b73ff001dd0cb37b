"""What each stage produces and consumes, and the checks of the stages' order."""

from collections.abc import Iterator
from itertools import pairwise

import networkx as nx

from topology.errors import Problem
from topology.graph.dependencies import Graph, cycles
from topology.graph.units import walk
from topology.model.artifacts import Topology, split_edge, variants_of


def produced(topology: Topology, stage: str) -> list[str]:
    return sorted(name for name in topology.artifacts if topology.stage_of(name) == stage)


def inbound(topology: Topology, stage: str) -> list[str]:
    """The artifacts that a stage needs from other stages. Like TheRock, ignores the platform."""
    document, artifacts = topology.document, topology.artifacts
    groups = set(own := document.build_stages[stage].artifact_groups)
    groups.update(*(document.artifact_groups[each].artifact_group_deps for each in own))

    def needs(name: str) -> list[str]:
        tables = variants_of(artifacts[name]).values()
        return [
            split_edge(e)[0] for each in tables for e in each.needed_to_build + each.needed_to_run
        ]

    needed = walk((name for name in artifacts if artifacts[name].artifact_group in groups), needs)
    return sorted(set(needed).difference(produced(topology, stage)))


def submodules(topology: Topology, stage: str, platform: str) -> list[str]:
    document = topology.document
    groups = (document.artifact_groups[n] for n in document.build_stages[stage].artifact_groups)
    sets = (document.source_sets[name] for group in groups for name in group.source_sets)
    used = (each for each in sets if platform not in map(str.lower, each.disable_platforms))
    return sorted({name for each in used for name in each.submodules})


def stage_problems(topology: Topology) -> Iterator[Problem]:
    stage_of: dict[str, str] = {}
    for name, stage in topology.document.build_stages.items():
        for group in stage.artifact_groups:
            if (first := stage_of.setdefault(group, name)) != name:
                message = f"the group {group} is built by two stages, {first} and {name}"
                path = ("build_stages", name, "artifact_groups")
                yield Problem(path, message, "keep it in one", group)
    yield from _order_problems(topology, stage_of)


def _order_problems(topology: Topology, stage_of: dict[str, str]) -> Iterator[Problem]:
    declared: Graph = nx.DiGraph()
    declared.add_nodes_from(topology.document.build_stages)
    for name, group in topology.document.artifact_groups.items():
        for other in group.artifact_group_deps:
            if name in stage_of and stage_of[name] != stage_of.get(other, stage_of[name]):
                declared.add_edge(stage_of[name], stage_of[other], groups=(name, other))
    before = {stage: nx.descendants(declared, stage) for stage in declared}

    combined = declared.copy()
    for name, other, here, there in _cross_stage_edges(topology):
        if here in before[there] and there not in before[here]:
            yield Problem(
                ("artifacts", name, "artifact_deps"),
                f"{name} (stage {here}) depends on {other}, made in the later stage {there}",
                f"move {other} to {here} or a stage before it, or {name} to a later one",
                other,
            )
        else:
            combined.add_edge(here, there, artifacts=(name, other))
    for cycle in cycles(combined):
        yield _cycle_problem(combined, cycle)


def _cross_stage_edges(topology: Topology) -> Iterator[tuple[str, str, str, str]]:
    for name, artifact in topology.artifacts.items():
        edges = (edge for each in variants_of(artifact).values() for edge in each.needed_to_build)
        for other in dict.fromkeys(split_edge(edge)[0] for edge in edges):
            here, there = topology.stage_of(name), topology.stage_of(other)
            if here and there and here != there:
                yield name, other, here, there


def _cycle_problem(stages: Graph, cycle: list[str]) -> Problem:
    links = [stages.edges[pair] for pair in pairwise(cycle)]
    causes = [
        "{} depends on {}".format(*link["artifacts"])
        if "artifacts" in link
        else "group {} depends on group {}".format(*link["groups"])
        for link in links
    ]
    message = f"stages wait for each other: {' -> '.join(cycle)} ({'; '.join(causes)})"
    hint = "a dependency cannot be made in a later stage; move one of these"
    for link in links:
        if "artifacts" in link:
            name, other = link["artifacts"]
            return Problem(("artifacts", name, "artifact_deps"), message, hint, other)
    name, other = links[0]["groups"]
    return Problem(("artifact_groups", name, "artifact_group_deps"), message, hint, other)
