"""Positions of boxes and routes of edges, computed by the Graphviz in pygraphviz's wheel.

Graphviz is given sizes and no text, so that the result does not depend on the machine's fonts.
Labels are set in a monospaced font, whose width is known.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import networkx as nx
from rich.cells import cell_len

from rock.drawing.picture import Arrow, Grouping, Picture

HEIGHT = 26
_CHARACTER_WIDTH = 7.3
_PADDING = 14
_MARGIN = 12
_MAX_LAYER_CROSSINGS = 2500
"""Routing time grows with the layers that edges cross. Above this total, nothing is routed."""


class Rect(NamedTuple):
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class GraphLayout:
    width: int
    height: int
    boxes: dict[str, Rect]
    frames: dict[str, Rect]
    routes: dict[Arrow, str]
    """SVG paths around the boxes. Empty in a large graph."""


def width_of(label: str) -> int:
    return 2 * round((cell_len(label) * _CHARACTER_WIDTH + _PADDING) / 2)


def lay_out(
    picture: Picture, arrows: Sequence[Arrow], cluster: Grouping | None = None
) -> GraphLayout:
    """Dependents go to the left of their dependencies."""
    import pygraphviz

    if not picture.boxes:
        return GraphLayout(2 * _MARGIN, 2 * _MARGIN, {}, {}, {})
    layer = _layers(picture)
    routed = sum(layer[each.tail] - layer[each.head] + 1 for each in arrows) <= _MAX_LAYER_CROSSINGS
    if not routed:
        arrows = [each for each in arrows if layer[each.tail] - layer[each.head] == 1]
    # A frame is as wide as its boxes, and must hold its title.
    widths = {
        name: max(width_of(box.label), width_of(box.cluster_name(cluster) or "") - 2 * _PADDING)
        for name, box in picture.boxes.items()
    }
    graph = pygraphviz.AGraph(string=_dot_source(picture, widths, arrows, cluster, routed))
    graph.layout("dot")

    *_, width, height = _numbers(graph.graph_attr["bb"])

    def point(x: float, y: float) -> tuple[int, int]:
        return round(x + _MARGIN), round(height - y + _MARGIN)

    boxes, frames, routes = {}, {}, {}
    for index, (name, box_width) in enumerate(widths.items()):
        x, y = point(*_numbers(graph.get_node(str(index)).attr["pos"]))
        boxes[name] = Rect(x - box_width // 2, y - HEIGHT // 2, box_width, HEIGHT)
    for index, title in enumerate(picture.clusters(cluster)):
        if title is not None:
            frame = graph.get_subgraph(f"cluster{index}")
            left, bottom, right, top = _numbers(frame.graph_attr["bb"])
            frames[title] = Rect(*point(left, top), round(right - left), round(top - bottom))
    for edge in graph.edges() if routed else ():
        if spline := edge.attr["pos"]:
            points = ["{},{}".format(*point(*_numbers(each))) for each in reversed(spline.split())]
            routes[arrows[int(edge.attr["id"])]] = f"M{points[0]}C{' '.join(points[1:])}"
    return GraphLayout(
        round(width) + 2 * _MARGIN, round(height) + 2 * _MARGIN, boxes, frames, routes
    )


def _dot_source(
    picture: Picture,
    widths: dict[str, int],
    arrows: Sequence[Arrow],
    cluster: Grouping | None,
    routed: bool,
) -> str:
    """Edges are reversed, so that the boxes without dependencies are in the first rank."""
    effort = "mclimit=4" if routed else "splines=none nslimit=0.01 nslimit1=1 mclimit=0.01"
    lines = [
        f"graph [rankdir=RL nodesep=0.2 ranksep={0.45 if routed else 1.2} {effort}]",
        f'node [shape=box label="" fixedsize=true height={HEIGHT / 72}]',
        "edge [dir=none]",
    ]
    ids = {name: index for index, name in enumerate(picture.boxes)}
    for index, (title, boxes) in enumerate(picture.clusters(cluster).items()):
        nodes = " ".join(f"{ids[box.name]} [width={widths[box.name] / 72:.4f}]" for box in boxes)
        lines.append(f"subgraph cluster{index} {{ margin=18 {nodes} }}" if title else nodes)
    lines += (f"{ids[a.head]} -> {ids[a.tail]} [id={index}]" for index, a in enumerate(arrows))
    return "digraph {\n" + "\n".join(lines) + "\n}"


def _layers(picture: Picture) -> dict[str, int]:
    """For each box, the length of the longest path to a box without dependencies."""
    components = nx.condensation(picture.graph().reverse(copy=False))
    return {
        name: depth
        for depth, generation in enumerate(nx.topological_generations(components))
        for component in generation
        for name in components.nodes[component]["members"]
    }


def _numbers(text: str) -> list[float]:
    return [float(each) for each in text.split(",")]
