"""Positions of boxes and frames, and routes of edges. Dependents are left of their dependencies.

Labels are set in a monospaced font, whose width is known, so the machine's fonts do not matter.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from typing import NamedTuple

from rich.cells import cell_len

from rock.drawing.layout.constraints import Constraints
from rock.drawing.layout.layers import Slot, join, lowest_layers, tightened, untangle
from rock.drawing.picture import Arrow, Grouping, Picture

HEIGHT = 26
_CHARACTER_WIDTH = 7.3
_PADDING = 14
_MARGIN = 12
_SPACING = 12
_TITLE_ROOM = 7
_SHIFTS = (0, 6, -6, 10, -10, 3)
"""These keep apart the arrows between two boxes: one for each direction and mark."""
_MOST_ROUTED = 1800
"""Above this sum of boxes and of the edges' lengths in layers, routing would take seconds."""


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


class _Column(NamedTuple):
    """Where a layer is drawn."""

    left: int
    right: int


def width_of(label: str) -> int:
    return 2 * round((cell_len(label) * _CHARACTER_WIDTH + _PADDING) / 2)


def lay_out(
    picture: Picture, arrows: Sequence[Arrow], cluster: Grouping | None = None
) -> GraphLayout:
    if not picture.boxes:
        return GraphLayout(2 * _MARGIN, 2 * _MARGIN, {}, {}, {})
    frame_of = {name: box.cluster_name(cluster) for name, box in picture.boxes.items()}
    edges = [(each.tail, each.head) for each in arrows]
    layer_of = lowest_layers(picture.boxes, edges)
    size = len(layer_of) + sum(abs(layer_of[tail] - layer_of[head]) for tail, head in edges)
    if is_routed := size <= _MOST_ROUTED:
        layer_of = tightened(layer_of, edges, frame_of)

    slots = {
        name: Slot(layer_of[name], frame_of[name], width_of(box.label), HEIGHT)
        for name, box in picture.boxes.items()
    }
    paths = {each: _path(slots[each.tail], slots[each.head], is_routed) for each in arrows}
    spans = _spans(slots.values())
    layers: list[list[Slot]] = [[] for _ in range(max(layer_of.values()) + 1)]
    for slot in dict.fromkeys(chain(slots.values(), *paths.values(), *spans.values())):
        layers[slot.layer].append(slot)
    untangle(layers, attempts=max(1, min(8, _MOST_ROUTED // size)))

    routed = paths if is_routed else {}
    y = _heights(layers, list(routed.values()))
    margin = _MARGIN + (_PADDING if spans else 0)
    columns = _columns(layers, y, margin)
    boxes = {
        name: Rect((sum(columns[s.layer]) - s.width) // 2, y[s] - HEIGHT // 2, s.width, HEIGHT)
        for name, s in slots.items()
    }
    frames = {}
    for title, span in spans.items():
        left, right = columns[span[-1].layer].left, columns[span[0].layer].right
        top, bottom = y[title, "top"], y[title, "bottom"]
        frames[title] = Rect(left - _PADDING, top, right - left + 2 * _PADDING, bottom - top)
    routes, drawn = {}, Counter[frozenset[str]]()
    for arrow, path in routed.items():
        shift = _SHIFTS[drawn[ends := frozenset((arrow.tail, arrow.head))]]
        drawn[ends] += 1
        stops = [(*columns[slot.layer], y[slot] + shift) for slot in path]
        routes[arrow] = _route(boxes[arrow.tail], boxes[arrow.head], stops)
    return GraphLayout(columns[0].right + margin, y["bottom"] + _MARGIN, boxes, frames, routes)


def _path(tail: Slot, head: Slot, is_routed: bool) -> list[Slot]:
    """An edge's slots. Without routing, only an edge between adjacent layers affects the order."""
    step = 1 if head.layer > tail.layer else -1
    between = range(tail.layer + step, head.layer, step)
    if tail is head or (between and not is_routed):
        return [tail]
    frame = tail.frame if tail.frame == head.frame else None
    path = [tail, *(Slot(layer, frame) for layer in between), head]
    join(path[::step])
    return path


def _spans(slots: Iterable[Slot]) -> dict[str, list[Slot]]:
    """A slot in each layer that a frame covers. It is as wide as the title, and takes no height."""
    layers: dict[str, list[int]] = {}
    for slot in slots:
        if slot.frame:
            layers.setdefault(slot.frame, []).append(slot.layer)
    spans = {}
    for frame, used in sorted(layers.items()):
        covered = range(min(used), max(used) + 1)
        width = width_of(frame) // len(covered) - 2 * _PADDING
        spans[frame] = [Slot(layer, frame, width, -_SPACING) for layer in covered]
        join(spans[frame])
    return spans


def _heights(layers: list[list[Slot]], paths: list[list[Slot]]) -> dict[Hashable, int]:
    """The middle of each slot, each frame's top and bottom, and the bottom of the drawing."""
    constraints = Constraints()
    for layer in layers:
        # Each point comes with the room that it needs on either side.
        points: list[tuple[Hashable, int]] = [("top", -_SPACING)]
        for frame, slots in groupby(layer, lambda slot: slot.frame):
            points += [((frame, "top"), _TITLE_ROOM)] if frame else []
            points += ((slot, slot.height // 2) for slot in slots)
            points += [((frame, "bottom"), 0)] if frame else []
        for (first, room), (second, more) in pairwise([*points, ("bottom", -_SPACING)]):
            constraints.separate(first, second, room + _SPACING + more)
    if paths:
        constraints.attract("top", "bottom", 8)
        for frame in dict.fromkeys(slot.frame for slot in chain(*layers) if slot.frame):
            constraints.attract((frame, "top"), (frame, "bottom"), 16)
    for path in paths:
        for one, other in pairwise(path):
            # A bend is least welcome in the middle of a long edge.
            boxes = bool(one.height) + bool(other.height)
            constraints.attract(one, other, (6, 2, 1)[boxes])
    return {point: y + _MARGIN for point, y in constraints.solve().items()}


def _columns(layers: list[list[Slot]], y: Mapping[Hashable, int], left: int) -> list[_Column]:
    columns = []
    for layer in reversed(layers):
        right = left + max([0, *(slot.width for slot in layer)])
        columns.append(_Column(left, right))
        # Steep edges get more room.
        rise = max((abs(y[slot] - y[each]) for slot in layer for each in slot.below), default=0)
        left = right + 32 + min(40, rise // 16)
    return columns[::-1]


def _route(tail: Rect, head: Rect, stops: list[tuple[int, int, int]]) -> str:
    """Level through each layer, given as its left, its right and a height, and curved between."""
    if tail is head:
        x, y = tail.x + tail.width, tail.y + HEIGHT // 2
        return f"M{x},{y - 6}C{x + 14},{y - 14} {x + 14},{y + 14} {x},{y + 6}"
    start, end = tail.x + tail.width, head.x
    if tail.x > head.x:  # It closes a cycle.
        start, end = tail.x, head.x + head.width
        stops = [(right, left, y) for left, right, y in stops]
    path = f"M{start},{stops[0][2]}"
    for (_, x1, y1), (x2, _, y2) in pairwise(stops):
        if y1 != y2:
            x2 -= 6 if x2 > x1 else -6  # The arrowhead is level.
            path += f"H{x1}C{(x1 + x2) // 2},{y1} {(x1 + x2) // 2},{y2} {x2},{y2}"
    return f"{path}H{end}"
