"""The graph as an SVG image with a legend, in the viewer's light or dark scheme."""

from collections.abc import Iterator, Sequence
from html import escape

from rock.drawing.layout.geometry import HEIGHT, GraphLayout, Rect, lay_out, width_of
from rock.drawing.marks import MARKS, printable
from rock.drawing.picture import Arrow, Box, Grouping, Picture
from rock.ui.web import asset
from topology.graph.dependencies import BUILD, RUNTIME

_KINDS = {"both": "needs", BUILD: "needs to build only", RUNTIME: "needs to run only"}
_LEGEND_HEIGHT = 30


def svg(picture: Picture, implied: bool = False, cluster: Grouping | None = None) -> str:
    arrows = picture.arrows(implied)
    layout = lay_out(picture, arrows, cluster)
    legend, legend_width = _legend(picture, arrows, layout.height)
    width, height = max(layout.width, legend_width), layout.height + _LEGEND_HEIGHT
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}">',
        f"<style>{asset('theme.css')}{shape_styles()}</style>",
        markers(),
        '<rect width="100%" height="100%" class="paper"/>',
        *_frames(layout),
        *(_arrow(arrow, layout) for arrow in arrows),
        *(_box(box, layout.boxes[name]) for name, box in picture.boxes.items()),
        f'<g class="legend">{legend}</g>',
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


def shape_styles() -> str:
    hues = (f".{mark} {{ --hue: {style.line}; --tint: 0.24; }}\n" for mark, style in MARKS.items())
    return asset("shapes.css") + "".join(hues)


def markers() -> str:
    """An arrowhead for each colour of line."""
    heads = (
        f'<marker id="head-{name}" class="{name}" viewBox="0 0 8 8" refX="7.5" refY="4"'
        ' markerWidth="8" markerHeight="8" markerUnits="userSpaceOnUse" orient="auto">'
        '<path d="M0,1L8,4L0,7z"/></marker>'
        for name in ("plain", "needs", "needed", "chain", "rebuilt", "added", "removed")
    )
    return f"<defs>{''.join(heads)}</defs>"


def _frames(layout: GraphLayout) -> Iterator[str]:
    for title, rect in layout.frames.items():
        yield (
            f'<g class="frame" transform="translate({rect.x},{rect.y})">'
            f'<rect width="{rect.width}" height="{rect.height}" rx="8"/>'
            f'<text x="9" y="13">{_text(title)}</text></g>'
        )


def _arrow(arrow: Arrow, layout: GraphLayout) -> str:
    route = layout.routes.get(arrow) or _curve(layout.boxes[arrow.tail], layout.boxes[arrow.head])
    return f'<path class="{_classes("arrow", arrow.kind, arrow.mark)}" d="{route}"/>'


def _curve(tail: Rect, head: Rect) -> str:
    x1, y1, x2, y2 = tail.x + tail.width, tail.y + HEIGHT // 2, head.x, head.y + HEIGHT // 2
    bend = max(30, (x2 - x1) // 2)
    return f"M{x1},{y1}C{x1 + bend},{y1} {x2 - bend},{y2} {x2},{y2}"


def _box(box: Box, rect: Rect) -> str:
    size = f'width="{rect.width}" height="{rect.height}" rx="6"'
    stacked = f'<rect x="3" y="3" {size}/>' if box.stacked else ""
    return (
        f'<g class="{_classes("box", box.mark)}" transform="translate({rect.x},{rect.y})">'
        f'<title>{_text(box.tooltip)}</title>{stacked}<rect {size}/><rect class="tint" {size}/>'
        f'<text x="{rect.width // 2}" y="{rect.height // 2 + 4}">{_text(box.label)}</text></g>'
    )


def _legend(picture: Picture, arrows: Sequence[Arrow], top: int) -> tuple[str, int]:
    """The legend's markup, with an entry for each style in the picture, and its width."""
    boxes = picture.boxes.values()
    entries = [(kind, text) for kind, text in _KINDS.items() if any(a.kind == kind for a in arrows)]
    for mark in MARKS:
        if any(arrow.mark == mark for arrow in arrows):
            entries.append((mark, f"{mark} edge"))
    samples = [Box(mark, mark=mark) for mark in MARKS if any(box.mark == mark for box in boxes)]
    if any(box.stacked for box in boxes):
        samples.append(Box("per GPU target", type="target-specific"))
    parts, x = [], 12
    for style, text in entries:
        parts.append(f'<path class="arrow {style}" d="M{x},{top + 10}h30"/>')
        parts.append(f'<text x="{x + 36}" y="{top + 14}">{text}</text>')
        x += 36 + width_of(text)
    for box in samples:
        parts.append(_box(box, Rect(x, top, width_of(box.label), 20)))
        x += width_of(box.label) + 14
    return "".join(parts), x


def _classes(*names: str | None) -> str:
    return " ".join(filter(None, names))


def _text(text: str) -> str:
    return escape(printable(text))
