"""Places points on a line: each a least distance after some others, and close to others."""

from collections.abc import Hashable
from typing import Any

import networkx as nx

_START = object()


class Constraints:
    """This linear program is the dual of a minimum-cost flow, which networkx can solve."""

    def __init__(self) -> None:
        self._flow: Any = nx.MultiDiGraph()

    def separate(self, first: Hashable, second: Hashable, distance: int) -> None:
        self._flow.add_edge(first, second, weight=-distance)

    def attract(self, one: Hashable, other: Hashable, strength: int) -> None:
        self._flow.add_edge(one, other, weight=0, capacity=strength)
        self._flow.add_edge(other, one, weight=0, capacity=strength)

    def solve(self) -> dict[Hashable, int]:
        """The lowest places, from 0 on, at which the sum of strength times distance is least."""
        if not self._flow:
            return {}
        flows = nx.network_simplex(self._flow)[1]
        residual: Any = nx.MultiDiGraph()
        residual.add_edges_from(((_START, point) for point in self._flow), weight=0)
        for tail, head, key, arc in self._flow.edges(keys=True, data=True):
            if flows[tail][head][key] != arc.get("capacity"):
                residual.add_edge(tail, head, weight=arc["weight"])
            if flows[tail][head][key]:
                residual.add_edge(head, tail, weight=-arc["weight"])
        lengths = nx.single_source_bellman_ford_path_length(residual, _START)
        return {point: -int(lengths[point]) for point in self._flow}
