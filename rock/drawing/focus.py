"""Limit a picture to the artifacts chosen by --only, --dependents, --between and --depth."""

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
        if not (self.only or self.dependents or self.between) and self.depth is None:
            return picture
        graph = picture.graph()
        shown = self._within_depth(graph, self.only)
        shown |= self._within_depth(graph.reverse(copy=False), self.dependents)
        if self.between:
            shown |= _between(graph, *self.between)
        return picture.limited_to(shown or self._within_depth(graph, roots_of(graph)))

    def _within_depth(self, graph: Graph, start: Sequence[str]) -> set[str]:
        count = None if self.depth is None else min(self.depth, len(graph)) + 1
        return {name for layer in islice(nx.bfs_layers(graph, start), count) for name in layer}


def roots_of(graph: Graph) -> list[str]:
    """The nodes without dependents. For a cycle without dependents, its first name."""
    components = nx.condensation(graph)
    return sorted(min(components.nodes[c]["members"]) for c in components if not components.pred[c])


def _between(graph: Graph, one: str, other: str) -> set[str]:
    back = graph.reverse(copy=False)
    for top, bottom in ((one, other), (other, one)):
        if on_paths := reached(graph, [top]) & reached(back, [bottom]):
            return on_paths
    raise RockError(
        f"neither of {one} and {other} needs the other",
        f"see what they share with --only {one},{other}",
    )
