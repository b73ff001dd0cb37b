"""Narrow a picture to the part that a question is about."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import networkx as nx

from rock.drawing.picture import Picture
from topology.errors import RockError
from topology.graph.dependencies import Graph, reached


@dataclass(frozen=True)
class Focus:
    only: Sequence[str] = ()
    dependents: Sequence[str] = ()
    between: Sequence[str] = ()
    depth: int | None = None

    def apply(self, picture: Picture) -> Picture:
        graph = picture.graph()
        shown = self._near(graph, self.only)
        shown |= self._near(graph.reverse(copy=False), self.dependents)
        if self.between:
            shown |= _between(graph, *self.between)
        return picture.limited_to(shown or self._near(graph, tops(graph)))

    def _near(self, graph: Graph, start: Sequence[str]) -> set[str]:
        count = None if self.depth is None else min(self.depth, len(graph)) + 1
        return {name for layer in islice(nx.bfs_layers(graph, start), count) for name in layer}


def tops(graph: Graph) -> list[str]:
    """What nothing needs; and of a cycle that nothing else needs, its first name."""
    knots = nx.condensation(graph)
    return sorted(min(knots.nodes[knot]["members"]) for knot in knots if not knots.pred[knot])


def _between(graph: Graph, one: str, other: str) -> set[str]:
    back = graph.reverse(copy=False)
    for top, bottom in ((one, other), (other, one)):
        if on_the_way := reached(graph, [top]) & reached(back, [bottom]):
            return on_the_way
    raise RockError(
        f"neither of {one} and {other} needs the other",
        f"see what they share with --only {one},{other}",
    )
