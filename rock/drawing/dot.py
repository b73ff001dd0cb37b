"""The graph in Graphviz's DOT language."""

import textwrap

from rock.drawing.marks import INK, MARKS, PLAIN, printable
from rock.drawing.picture import Arrow, Box, Grouping, Picture
from topology.graph.dependencies import BUILD, RUNTIME

_EDGE_STYLE = {"both": "", BUILD: "style=dashed", RUNTIME: "style=dotted arrowhead=empty"}


def dot(picture: Picture, implied: bool = False, cluster: Grouping | None = None) -> str:
    lines = [
        'graph [rankdir=LR nodesep=0.15 ranksep=0.5 fontname="Helvetica" labeljust=l]',
        f'node [shape=box style="rounded,filled" height=0.35 fontname="Helvetica" fontsize=12'
        f' color="{PLAIN.line}" fillcolor="{PLAIN.fill}" fontcolor="{INK}"]',
        f'edge [color="{PLAIN.line}" arrowsize=0.7]',
    ]
    for name, boxes in picture.clusters(cluster).items():
        if name is None:
            lines += map(_node, boxes)
        else:
            lines.append(f"subgraph {_id(f'cluster_{name}')} {{")
            lines.append(f'  graph [label={_text(name)} style=rounded color="{PLAIN.line}"]')
            lines += [*(f"  {_node(box)}" for box in boxes), "}"]
    lines += map(_edge, picture.arrows(implied))
    return "digraph rock {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _node(box: Box) -> str:
    attributes = [f"label={_text(box.label)}"]
    if box.tooltip != box.name:
        attributes.append(f"tooltip={_text(textwrap.shorten(box.tooltip, 500))}")
    if box.stacked:
        attributes.append("peripheries=2")
    if box.mark:
        attributes.append(f'color="{MARKS[box.mark].line}" fillcolor="{MARKS[box.mark].fill}"')
    return f"{_id(box.name)} [{' '.join(attributes)}]"


def _edge(arrow: Arrow) -> str:
    attributes = _EDGE_STYLE[arrow.kind]
    if arrow.mark:
        style = MARKS[arrow.mark]
        attributes += f' color="{style.line}" penwidth=2 label="{style.sign}"'
    edge = f"{_id(arrow.tail)} -> {_id(arrow.head)}"
    return f"{edge} [{attributes.strip()}]" if attributes else edge


def _id(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _text(text: str) -> str:
    """Graphviz reads HTML entities in plain labels too."""
    return _id(printable(text).replace("&", "&amp;"))
