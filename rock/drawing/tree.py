"""The graph as text. Each artifact's branch is spelt out once."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

from rock.drawing.focus import Focus, tops
from rock.drawing.looks import MARKS, printable
from rock.drawing.picture import Arrow, Grouping, Picture
from topology.graph.dependencies import BUILD, RUNTIME, Graph, reached

Line = list[tuple[str, str]]
"""Pieces of text, each with its role: a mark, `name`, `quiet` or none."""

_STROKE = {"both": "──", BUILD: "╌╌", RUNTIME: "┈┈"}
_STYLES: dict[str, dict[str, Any]] = {
    "name": {"bold": True},
    "quiet": {"dim": True},
    **{mark: {"fg": tuple(bytes.fromhex(look.line[1:]))} for mark, look in MARKS.items()},
}


def tree(
    picture: Picture, focus: Focus, implied: bool, cluster: Grouping | None, coloured: bool
) -> str:
    """What the top artifacts need, then what needs those of `focus.dependents`."""
    arrows = picture.arrows(implied)
    graph = picture.graph()
    upward = _boxes_of(picture, focus.dependents)
    downward = _boxes_of(picture, focus.only)
    covered = reached(graph, downward) | reached(graph.reverse(copy=False), upward)
    rest: Graph = graph.subgraph(name for name in graph if name not in covered)
    lines: list[Line] = []
    for roots, up in ((downward + tops(rest), False), (upward, True)):
        lines += _branches(picture, arrows, roots, up, cluster)
    return "".join(_text(line, coloured) for line in lines)


def _text(line: Line, coloured: bool) -> str:
    pieces = ((printable(piece), _STYLES.get(role) if coloured else None) for piece, role in line)
    return (
        "".join(click.style(piece, **style) if style else piece for piece, style in pieces) + "\n"
    )


def _boxes_of(picture: Picture, artifacts: Sequence[str]) -> list[str]:
    home = {member: name for name, box in picture.boxes.items() for member in box.members}
    return list(dict.fromkeys(home.get(name, name) for name in artifacts))


def _branches(
    picture: Picture, arrows: list[Arrow], roots: list[str], up: bool, cluster: Grouping | None
) -> Iterator[Line]:
    onward: dict[str, list[tuple[str, Arrow]]] = {name: [] for name in picture.boxes}
    for arrow in arrows:
        here, there = (arrow.head, arrow.tail) if up else (arrow.tail, arrow.head)
        onward[here].append((there, arrow))
    spelt: set[str] = set()
    todo: list[tuple[str, Arrow | None, str, bool]] = [(r, None, "", True) for r in roots[::-1]]
    while todo:
        name, via, indent, last = todo.pop()
        box = picture.boxes[name]
        line: Line = []
        if via:
            line.append((f"{indent}{'└' if last else '├'}{_STROKE[via.kind]} ", "quiet"))
            indent += "    " if last else "│   "
        line.append((box.title, box.mark or ("" if via else "name")))
        if within := box.within(cluster):
            line.append((f" [{within}]", "quiet"))
        if via and via.kind != "both":
            line.append((f" ({via.kind} only)", "quiet"))
        if box.mark:
            line.append((f" ({box.mark})", box.mark))
        if via and via.mark:
            line.append((f" (edge {via.mark})", via.mark))
        if up and not via:
            line.append((" is needed by" if onward[name] else " is needed by nothing", "quiet"))
        if name not in spelt:
            spelt.add(name)
            todo += ((*each, indent, not i) for i, each in enumerate(reversed(onward[name])))
        elif onward[name]:
            line.append((" (see above)", "quiet"))
        yield line
