"""What holds of the picture of any graph."""

import re
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from rock.drawing import mermaid
from rock.drawing.layout import geometry as layout
from rock.drawing.picture import Box, Picture
from rock.drawing.svg import svg
from topology.graph.units import walk

NAMES = "abcdefg"
_names = st.sampled_from(NAMES)
# Only runtime edges may form a cycle.
_edges = st.tuples(_names, _names, st.sampled_from(["build", "runtime"])).filter(
    lambda edge: edge[2] == "runtime" or edge[0] < edge[1]
)
_groups = st.lists(st.sampled_from([None, "x", "a much longer name"]), min_size=7, max_size=7)
pictures = st.builds(
    lambda groups, edges: Picture(
        {name: Box(name, group=group) for name, group in zip(NAMES, groups, strict=True)},
        dict.fromkeys(sorted(edges)),
    ),
    _groups,
    st.sets(_edges, max_size=18),
)


def closures(edges):
    def onward(*kinds):
        return lambda name: [head for tail, head, kind in edges if tail == name and kind in kinds]

    prefixes = [set(walk(onward("build")(name), onward("build", "runtime"))) for name in NAMES]
    return prefixes, [set(walk([name], onward("runtime"))) for name in NAMES]


def overlap(a, b):
    return (
        a.x < b.x + b.width
        and b.x < a.x + a.width
        and a.y < b.y + b.height
        and b.y < a.y + a.height
    )


@settings(max_examples=300)
@given(pictures)
def test_hiding_implied_edges_changes_no_prefix_or_runtime_closure(picture):
    assert closures(set(picture.edges) - picture.implied()) == closures(picture.edges)


@given(pictures)
def test_without_cycles_every_edge_that_is_drawn_is_needed(picture):
    picture = Picture(picture.boxes, {edge: None for edge in picture.edges if edge[0] < edge[1]})
    drawn = set(picture.edges) - picture.implied()
    assert all(closures(drawn - {edge}) != closures(drawn) for edge in drawn)


@settings(max_examples=200)
@given(pictures, st.sampled_from([None, "group"]))
def test_a_layout_routes_every_arrow_and_overlaps_nothing(picture, cluster):
    placed = layout.lay_out(picture, picture.arrows(), cluster)
    assert set(placed.routes) == set(picture.arrows())
    for places in (placed.boxes, placed.frames):
        assert not any(overlap(*pair) for pair in combinations(places.values(), 2))
    assert all(at.width >= layout.width_of(title) for title, at in placed.frames.items())
    for name, at in placed.boxes.items():
        around = [title for title, frame in placed.frames.items() if overlap(at, frame)]
        assert around == list(filter(None, [picture.boxes[name].cluster_name(cluster)]))
        assert 0 < at.x < placed.width - at.width and 0 < at.y < placed.height - at.height
    for route in placed.routes.values():
        assert not any(overlap(part, at) for part in parts(route) for at in placed.boxes.values())


def parts(route):
    """The rectangle that each line or curve of a path stays in."""
    for command, numbers in re.findall("([MHC])([^MHC]+)", route):
        numbers = [int(each) for each in re.split("[ ,]", numbers)]
        if command == "M":
            x, y = numbers
            continue
        xs, ys = [x, *numbers[::2]], [y, *numbers[1::2]]
        yield layout.Rect(min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))
        x, y = xs[-1], ys[-1]


def test_a_tree_is_drawn_without_crossings_and_with_short_edges():
    edges = [(f"n{(i - 1) // 2 * 7 % 31}", f"n{i * 7 % 31}", "build") for i in range(1, 20)]
    names = sorted({name for edge in edges for name in edge[:2]})
    picture = Picture({name: Box(name) for name in names}, dict.fromkeys(edges))

    at = layout.lay_out(picture, picture.arrows()).boxes

    middle = {name: box.x + box.width // 2 for name, box in at.items()}
    columns = sorted(set(middle.values()))
    assert all(columns.index(middle[b]) - columns.index(middle[a]) == 1 for a, b, _ in edges)
    for (a, b, _), (c, d, _) in combinations(edges, 2):
        assert middle[a] != middle[c] or (at[a].y - at[c].y) * (at[b].y - at[d].y) >= 0


def test_a_graph_too_large_to_route_still_has_layers_and_all_its_edges():
    edges = [
        (f"{a}-{i}", f"{b}-{j}", "build")
        for a, b in ("ab", "bc")
        for i in range(30)
        for j in range(30)
    ]
    picture = Picture(
        {name: Box(name) for edge in edges for name in edge[:2]}, dict.fromkeys(edges)
    )

    placed = layout.lay_out(picture, picture.arrows())

    assert not placed.routes
    assert all(placed.boxes[tail].x < placed.boxes[head].x for tail, head, _ in edges)
    assert not any(overlap(*pair) for pair in combinations(placed.boxes.values(), 2))
    assert svg(picture).partition('class="legend"')[0].count('class="arrow build"') == len(edges)
    assert not mermaid.fits(mermaid.mermaid(picture))
    assert mermaid.fits(mermaid.mermaid(picture.limited_to(["a-0", "b-0"])))
