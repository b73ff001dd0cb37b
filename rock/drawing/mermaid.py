"""The graph as a Mermaid flowchart, which GitHub and GitLab draw inside Markdown."""

import re

from rock.drawing.marks import INK, MARKS
from rock.drawing.picture import Box, Grouping, Picture
from topology.graph.dependencies import BUILD, RUNTIME

MAX_EDGES = 500
MAX_CHARACTERS = 50_000
"""Mermaid's defaults for `maxEdges` and `maxTextSize`. Above them, it draws an error."""

_LINK = {"both": "-->", BUILD: "--o", RUNTIME: "-.->"}


def mermaid(picture: Picture, implied: bool = False, cluster: Grouping | None = None) -> str:
    # Names cannot be used as identifiers: some, such as `end`, are Mermaid keywords.
    ids = {name: f"n{index}" for index, name in enumerate(picture.boxes)}
    lines = []
    for index, (name, boxes) in enumerate(picture.clusters(cluster).items()):
        nodes = [ids[box.name] + _shape(box) for box in boxes]
        if name is None:
            lines += nodes
        else:
            lines += [f'subgraph c{index}["{_text(name)}"]', *(f"  {n}" for n in nodes), "end"]
    arrows = picture.arrows(implied)
    for arrow in arrows:
        label = f"|{arrow.mark}|" if arrow.mark else ""
        lines.append(f"{ids[arrow.tail]} {_LINK[arrow.kind]}{label} {ids[arrow.head]}")
    for mark, style in MARKS.items():
        if nodes := [ids[name] for name, box in picture.boxes.items() if box.mark == mark]:
            lines.append(f"classDef {mark} fill:{style.fill},stroke:{style.line},color:{INK}")
            lines.append(f"class {','.join(nodes)} {mark}")
        if links := [str(index) for index, arrow in enumerate(arrows) if arrow.mark == mark]:
            lines.append(f"linkStyle {','.join(links)} stroke:{style.line},stroke-width:2px")
    return "flowchart LR\n" + "".join(f"  {line}\n" for line in lines)


def fits(flowchart: str) -> bool:
    """True if the flowchart is within Mermaid's default limits."""
    edges = re.findall(r"^  n\d+ -", flowchart, re.MULTILINE)
    return len(edges) <= MAX_EDGES and len(flowchart) <= MAX_CHARACTERS


def _shape(box: Box) -> str:
    label = _text(box.label)
    return f'[["{label}"]]' if box.stacked else f'("{label}")'


def _text(text: str) -> str:
    """Quoted labels are still read as HTML and Markdown, so all punctuation is escaped."""
    return re.sub(r"(?<![^\W_])[-_]|[-_](?![^\W_])|[^\w-]", lambda c: f"#{ord(c[0])};", text)
