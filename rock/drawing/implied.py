"""Transitive reduction: find the edges that no prefix or runtime closure depends on."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import networkx as nx

from topology.graph.dependencies import BUILD, RUNTIME, Graph


def implied_edges(edges: Sequence[tuple[str, str, str]]) -> set[tuple[str, str, str]]:
    """A build edge is implied by a longer path that starts with a build edge, since a prefix is
    closed over both kinds. A runtime edge is implied only by a path of runtime edges.

    Paths through a cycle at either end are ignored, or two edges could each imply the other.
    """
    names = dict.fromkeys(name for edge in edges for name in edge[:2])
    bit = {name: 1 << index for index, name in enumerate(names)}
    cycle, reach = _reach(bit, (edge[:2] for edge in edges))
    _, runtime_reach = _reach(bit, (edge[:2] for edge in edges if edge[2] == RUNTIME))
    reach_of = {BUILD: reach, RUNTIME: runtime_reach}

    indirect: dict[tuple[str, str], int] = defaultdict(int)
    for tail, head, kind in edges:
        if not cycle[tail] & bit[head]:
            indirect[tail, kind] |= reach_of[kind][head] & ~cycle[head]
    return {edge for edge in edges if indirect[edge[0], edge[2]] & bit[edge[1]]}


def _reach(
    bit: dict[str, int], edges: Iterable[tuple[str, str]]
) -> tuple[dict[str, int], dict[str, int]]:
    """For each node, as bit sets: the nodes on a cycle with it, and the nodes reachable from it."""
    graph: Graph = nx.DiGraph()
    graph.add_nodes_from(bit)
    graph.add_edges_from(edges)
    components = nx.condensation(graph)
    members = {c: sum(bit[name] for name in components.nodes[c]["members"]) for c in components}
    reach = dict(members)
    for c in reversed(list(nx.topological_sort(components))):
        for other in components.successors(c):
            reach[c] |= reach[other]
    component_of = components.graph["mapping"]
    return {name: members[component_of[name]] for name in bit}, {
        name: reach[component_of[name]] for name in bit
    }
