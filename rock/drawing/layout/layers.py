"""Puts each box in a layer above its dependencies, and orders each layer for few crossings."""

import random
from bisect import bisect_right, insort
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import networkx as nx

from rock.drawing.layout.constraints import Constraints

_SWEEPS = 8


@dataclass(eq=False)
class Slot:
    """A place in a layer: for a box, for an edge that passes, or to keep a frame in one piece."""

    layer: int
    frame: str | None
    width: int = 0
    height: int = 0
    below: list["Slot"] = field(default_factory=list)
    above: list["Slot"] = field(default_factory=list)
    order: float = 0
    """From 0 at the top of its layer to 1 at the bottom."""


def join(slots: Sequence[Slot]) -> None:
    for lower, upper in pairwise(slots):
        lower.above.append(upper)
        upper.below.append(lower)


def lowest_layers(names: Iterable[str], edges: Iterable[tuple[str, str]]) -> dict[str, int]:
    """The longest path from each box to one without dependencies. Each cycle loses an edge."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(names)
    graph.add_edges_from(edges)
    layers: dict[str, int] = {}
    for name in nx.dfs_postorder_nodes(graph):
        neighbours = nx.all_neighbors(graph, name)
        layers[name] = 1 + max((layers.get(each, -1) for each in neighbours), default=-1)
    return layers


def tightened(
    layers: Mapping[str, int], edges: Iterable[tuple[str, str]], frames: Mapping[str, str | None]
) -> dict[str, int]:
    """The layers in which edges keep their direction, and they and the frames are shortest."""
    constraints = Constraints()
    for edge in edges:
        lower, upper = sorted(edge, key=layers.__getitem__)
        if lower != upper:
            constraints.separate(lower, upper, 1)
            constraints.attract(lower, upper, 1)
    for name, frame in frames.items():
        if frame:
            constraints.separate((frame, "first"), name, 0)
            constraints.separate(name, (frame, "last"), 0)
            constraints.attract((frame, "first"), (frame, "last"), 2)
    solved = constraints.solve()
    return {name: solved.get(name, 0) for name in layers}


def untangle(layers: list[list[Slot]], attempts: int) -> None:
    """Order each layer. A frame's slots are adjacent, and frames have one order in all layers."""
    chance, fewest, best = random.Random(0), None, layers
    for attempt in range(attempts):
        for layer in layers:
            for index, slot in enumerate(layer):
                slot.order = chance.random() if attempt else index / len(layer)
        for sweep in range(_SWEEPS):
            _sweep(layers, upwards=(sweep + attempt) % 2 == 0)
            for layer in (*layers, *reversed(layers)):
                _swap_neighbours(layer)
            crossings = sum(map(_crossings, layers))
            if fewest is None or crossings < fewest:
                fewest, best = crossings, [list(each) for each in layers]
    layers[:] = best


def _sweep(layers: list[list[Slot]], upwards: bool) -> None:
    """Move each slot towards its neighbours in the layer that was ordered just before."""
    frames = _mean_order_by_frame(slot for layer in layers for slot in layer)
    for layer in layers if upwards else reversed(layers):
        for slot in layer:
            if neighbours := (slot.below if upwards else slot.above) or slot.below + slot.above:
                slot.order = sum(each.order for each in neighbours) / len(neighbours)
            elif not slot.frame:
                slot.order = 1
        # The frames take the places that they want, but in the order that all layers share.
        wanted = _mean_order_by_frame(layer)
        in_turn = zip(sorted(wanted, key=frames.__getitem__), sorted(wanted.values()), strict=True)
        places = {frame: (place, turn) for turn, (frame, place) in enumerate(in_turn)}
        layer.sort(key=lambda s: (places[s.frame] if s.frame else (s.order, -1), s.order))
        _number(layer)


def _number(layer: list[Slot]) -> None:
    for index, slot in enumerate(layer):
        slot.order = (index + 0.5) / len(layer)


def _mean_order_by_frame(slots: Iterable[Slot]) -> dict[str, float]:
    orders: dict[str, list[float]] = {}
    for slot in slots:
        if slot.frame:
            orders.setdefault(slot.frame, []).append(slot.order)
    return {frame: sum(each) / len(each) for frame, each in sorted(orders.items())}


def _swap_neighbours(layer: list[Slot]) -> None:
    """Move each slot up for as long as that saves crossings."""
    for start in range(1, len(layer)):
        for index in range(start, 0, -1):
            first, second = layer[index - 1 : index + 1]
            gain = sum(
                (one.order > other.order) - (one.order < other.order)
                for ones, others in ((first.below, second.below), (first.above, second.above))
                for one in ones
                for other in others
            )
            if first.frame != second.frame or gain <= 0:
                break
            layer[index - 1 : index + 1] = second, first
    _number(layer)


def _crossings(layer: list[Slot]) -> int:
    """Between this layer and the one below."""
    count, seen = 0, list[float]()
    for slot in layer:
        for order in sorted(each.order for each in slot.below):
            count += len(seen) - bisect_right(seen, order)
            insort(seen, order)
    return count
