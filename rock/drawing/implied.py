"""Edges that say nothing new: without them every prefix and runtime closure is the same."""

from collections.abc import Iterable, Sequence

import networkx as nx

from topology.graph.dependencies import BUILD, RUNTIME, Graph


def implied_edges(edges: Sequence[tuple[str, str, str]]) -> set[tuple[str, str, str]]:
    """A build edge is implied by a longer way that starts with a build edge, since a prefix is
    closed over both kinds. A runtime edge is implied only by a way of runtime edges.

    Ways that stay on a cycle at either end do not count: two edges could each imply the other.
    """
    names = dict.fromkeys(name for edge in edges for name in edge[:2])
    bit = {name: 1 << index for index, name in enumerate(names)}
    knot, reach = _reach(bit, (edge[:2] for edge in edges))
    _, runtime_reach = _reach(bit, (edge[:2] for edge in edges if edge[2] == RUNTIME))
    reach_of = {BUILD: reach, RUNTIME: runtime_reach}

    beyond: dict[tuple[str, str], int] = {}
    for tail, head, kind in edges:
        if not knot[tail] & bit[head]:
            beyond[tail, kind] = beyond.get((tail, kind), 0) | reach_of[kind][head] & ~knot[head]
    return {edge for edge in edges if beyond.get((edge[0], edge[2]), 0) & bit[edge[1]]}


def _reach(
    bit: dict[str, int], edges: Iterable[tuple[str, str]]
) -> tuple[dict[str, int], dict[str, int]]:
    """For each node, as bit sets: the nodes on a cycle with it, and all that it leads to."""
    graph: Graph = nx.DiGraph()
    graph.add_nodes_from(bit)
    graph.add_edges_from(edges)
    knots = nx.condensation(graph)
    own = {knot: sum(bit[name] for name in knots.nodes[knot]["members"]) for knot in knots}
    reach = dict(own)
    for knot in reversed(list(nx.topological_sort(knots))):
        for other in knots.successors(knot):
            reach[knot] |= reach[other]
    knot_of = knots.graph["mapping"]
    return {name: own[knot_of[name]] for name in bit}, {name: reach[knot_of[name]] for name in bit}
