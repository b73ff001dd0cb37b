"""What holds of the picture of any graph."""

from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from rock.drawing import layout, mermaid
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


@settings(max_examples=50)
@given(pictures, st.sampled_from([None, "group"]))
def test_a_layout_routes_every_arrow_and_overlaps_nothing(picture, cluster):
    placed = layout.lay_out(picture, picture.arrows(), cluster)
    assert set(placed.routes) == set(picture.arrows())
    for places in (placed.boxes, placed.frames):
        assert not any(overlap(*pair) for pair in combinations(places.values(), 2))
    assert all(at.width >= layout.width_of(title) for title, at in placed.frames.items())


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
