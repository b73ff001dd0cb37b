"""The graph as text. Each artifact's subtree is expanded once."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

from rock.drawing.focus import Focus, roots_of
from rock.drawing.marks import MARKS, printable
from rock.drawing.picture import Arrow, Grouping, Picture
from topology.graph.dependencies import BUILD, RUNTIME, Graph, reached

_Line = list[tuple[str, str]]
"""Pieces of text, each with its role: a mark, `name`, `quiet` or none."""

_STROKE = {"both": "──", BUILD: "╌╌", RUNTIME: "┈┈"}
_STYLES: dict[str, dict[str, Any]] = {
    "name": {"bold": True},
    "quiet": {"dim": True},
    **{mark: {"fg": tuple(bytes.fromhex(style.line[1:]))} for mark, style in MARKS.items()},
}


def tree(
    picture: Picture, focus: Focus, implied: bool, cluster: Grouping | None, coloured: bool
) -> str:
    """The dependencies of the roots, then the dependents of `focus.dependents`."""
    arrows = picture.arrows(implied)
    graph = picture.graph()
    upward = _boxes_of(picture, focus.dependents)
    downward = _boxes_of(picture, focus.only)
    covered = reached(graph, downward) | reached(graph.reverse(copy=False), upward)
    rest: Graph = graph.subgraph(name for name in graph if name not in covered)
    lines: list[_Line] = []
    for roots, up in ((downward + roots_of(rest), False), (upward, True)):
        lines += _branches(picture, arrows, roots, up, cluster)
    return "".join(_text(line, coloured) for line in lines)


def _text(line: _Line, coloured: bool) -> str:
    pieces = ((printable(piece), _STYLES.get(role) if coloured else None) for piece, role in line)
    return (
        "".join(click.style(piece, **style) if style else piece for piece, style in pieces) + "\n"
    )


def _boxes_of(picture: Picture, artifacts: Sequence[str]) -> list[str]:
    box_of = {member: name for name, box in picture.boxes.items() for member in box.members}
    return list(dict.fromkeys(box_of.get(name, name) for name in artifacts))


def _branches(
    picture: Picture, arrows: list[Arrow], roots: list[str], up: bool, cluster: Grouping | None
) -> Iterator[_Line]:
    children: dict[str, list[tuple[str, Arrow]]] = {name: [] for name in picture.boxes}
    for arrow in arrows:
        here, there = (arrow.head, arrow.tail) if up else (arrow.tail, arrow.head)
        children[here].append((there, arrow))
    expanded: set[str] = set()
    todo: list[tuple[str, Arrow | None, str, bool]] = [(r, None, "", True) for r in roots[::-1]]
    while todo:
        name, via, indent, last = todo.pop()
        box = picture.boxes[name]
        line: _Line = []
        if via:
            line.append((f"{indent}{'└' if last else '├'}{_STROKE[via.kind]} ", "quiet"))
            indent += "    " if last else "│   "
        line.append((box.title, box.mark or ("" if via else "name")))
        if cluster_name := box.cluster_name(cluster):
            line.append((f" [{cluster_name}]", "quiet"))
        if via and via.kind != "both":
            line.append((f" ({via.kind} only)", "quiet"))
        if box.mark:
            line.append((f" ({box.mark})", box.mark))
        if via and via.mark:
            line.append((f" (edge {via.mark})", via.mark))
        if up and not via:
            line.append((" is needed by" if children[name] else " is needed by nothing", "quiet"))
        if name not in expanded:
            expanded.add(name)
            todo += ((*each, indent, not i) for i, each in enumerate(reversed(children[name])))
        elif children[name]:
            line.append((" (see above)", "quiet"))
        yield line
