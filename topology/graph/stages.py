"""What stages make and need, and their order, which follows from that."""

from collections.abc import Iterator
from itertools import pairwise

import networkx as nx

from topology.errors import Fault
from topology.graph.dependencies import Graph, cycles
from topology.graph.units import walk
from topology.model.artifacts import Topology, split_edge, variants_of


def produced(topology: Topology, stage: str) -> list[str]:
    return sorted(name for name in topology.artifacts if topology.stage_of(name) == stage)


def inbound(topology: Topology, stage: str) -> list[str]:
    """What a stage takes from others. As in TheRock, the platform makes no difference."""
    document, artifacts = topology.document, topology.artifacts
    groups = set(own := document.build_stages[stage].artifact_groups)
    groups.update(*(document.artifact_groups[each].artifact_group_deps for each in own))

    def needs(name: str) -> list[str]:
        tables = variants_of(artifacts[name]).values()
        return [
            split_edge(e)[0] for each in tables for e in each.artifact_deps + each.needed_to_run
        ]

    needed = walk((name for name in artifacts if artifacts[name].artifact_group in groups), needs)
    return sorted(set(needed).difference(produced(topology, stage)))


def submodules(topology: Topology, stage: str, platform: str) -> list[str]:
    document = topology.document
    groups = (document.artifact_groups[n] for n in document.build_stages[stage].artifact_groups)
    sets = (document.source_sets[name] for group in groups for name in group.source_sets)
    used = (each for each in sets if platform not in map(str.lower, each.disable_platforms))
    return sorted({name for each in used for name in each.submodules})


def stage_faults(topology: Topology) -> Iterator[Fault]:
    stage_of: dict[str, str] = {}
    for name, stage in topology.document.build_stages.items():
        for group in stage.artifact_groups:
            if (first := stage_of.setdefault(group, name)) != name:
                message = f"the group {group} is built by two stages, {first} and {name}"
                path = ("build_stages", name, "artifact_groups")
                yield Fault(path, message, "keep it in one", group)
    yield from _order_faults(topology, stage_of)


def _order_faults(topology: Topology, stage_of: dict[str, str]) -> Iterator[Fault]:
    declared: Graph = nx.DiGraph()
    declared.add_nodes_from(topology.document.build_stages)
    for name, group in topology.document.artifact_groups.items():
        for other in group.artifact_group_deps:
            if name in stage_of and stage_of[name] != stage_of.get(other, stage_of[name]):
                declared.add_edge(stage_of[name], stage_of[other], groups=(name, other))
    before = {stage: nx.descendants(declared, stage) for stage in declared}

    whole = declared.copy()
    for name, other, here, there in _crossings(topology):
        if here in before[there] and there not in before[here]:
            yield Fault(
                ("artifacts", name, "artifact_deps"),
                f"{name} (stage {here}) depends on {other}, made in the later stage {there}",
                f"move {other} to {here} or a stage before it, or {name} to a later one",
                other,
            )
        else:
            whole.add_edge(here, there, artifacts=(name, other))
    for cycle in cycles(whole):
        yield _cycle_fault(whole, cycle)


def _crossings(topology: Topology) -> Iterator[tuple[str, str, str, str]]:
    for name, artifact in topology.artifacts.items():
        edges = (edge for each in variants_of(artifact).values() for edge in each.artifact_deps)
        for other in dict.fromkeys(split_edge(edge)[0] for edge in edges):
            here, there = topology.stage_of(name), topology.stage_of(other)
            if here and there and here != there:
                yield name, other, here, there


def _cycle_fault(stages: Graph, cycle: list[str]) -> Fault:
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
            return Fault(("artifacts", name, "artifact_deps"), message, hint, other)
    name, other = links[0]["groups"]
    return Fault(("artifact_groups", name, "artifact_group_deps"), message, hint, other)
