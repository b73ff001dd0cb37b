"""The graph as an HTML page. Each view is laid out here, and the browser shows them."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from rock.drawing.layout.geometry import lay_out
from rock.drawing.marks import MARKS
from rock.drawing.picture import Grouping, Picture
from rock.drawing.svg import markers, shape_styles
from rock.ui.web import asset, document

_MAX_FRAMED_BOXES = 300
"""Frames around more boxes than this are slow to lay out, and too crowded to read."""


def page(
    title: str,
    picture: Picture,
    panel: Mapping[str, Any],
    implied: bool = False,
    cluster: Grouping | None = None,
    collapse: Grouping | None = None,
) -> str:
    """`panel` is from `panel_data`. The options choose the initial view."""
    views = dict(_views(picture, implied, cluster))
    preferred = [f"{collapse}s", f"by-{cluster}"]
    if len(picture.boxes) > _MAX_FRAMED_BOXES:
        preferred += ["groups", "stages"]
    data = {
        "title": title,
        **panel,
        "views": views,
        "signs": {mark: style.sign for mark, style in MARKS.items()},
        "start": {"view": next((name for name in preferred if name in views), "artifacts")}
        | {"implied": "1" if implied else ""},
    }
    body = asset("graph.html").replace("<defs/>", markers())
    parts = ("model", "compact", "camera", "canvas", "panel", "controls")
    scripts = [f"graph-{part}.js" for part in parts]
    return document(f"{title}: graph", shape_styles() + asset("graph.css"), body, scripts, data)


def _views(
    picture: Picture, implied: bool, cluster: Grouping | None
) -> Iterator[tuple[str, dict[str, Any]]]:
    yield "artifacts", _view(picture, implied, None)
    for grouping in get_args(Grouping):
        if any(picture.clusters(grouping)):
            if len(picture.boxes) <= _MAX_FRAMED_BOXES or grouping == cluster:
                yield f"by-{grouping}", _view(picture, implied, grouping)
            yield f"{grouping}s", _view(picture.collapsed(grouping), implied, None)


def _view(picture: Picture, implied: bool, cluster: Grouping | None) -> dict[str, Any]:
    arrows = picture.arrows(with_implied=True)
    layout = lay_out(picture, [each for each in arrows if implied or not each.implied], cluster)
    index = {name: index for index, name in enumerate(picture.boxes)}
    return {
        "boxes": [
            [name, b.label, b.stacked, b.mark, b.members, *layout.boxes[name]]
            for name, b in picture.boxes.items()
        ],
        "frames": [[title, *rect] for title, rect in layout.frames.items()],
        "arrows": [
            [index[a.tail], index[a.head], a.kind, a.mark, a.implied, layout.routes.get(a)]
            for a in arrows
        ],
    }
