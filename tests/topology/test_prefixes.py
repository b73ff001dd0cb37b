"""What each unit builds against, and that an order exists, whatever the runtime cycles."""

from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from topology.graph.options import choose
from topology.graph.selection import select
from topology.graph.units import Unit, walk
from topology.model.artifacts import Artifact, Document, Topology


def selection_of(**edges):
    artifacts = {
        name: Artifact(artifact_deps=tuple(build), runtime_deps=tuple(runtime))
        for name, (build, runtime) in edges.items()
    }
    stack = Topology(Path(), Document(artifacts=artifacts))
    return select(stack, choose(stack))


def prefix(selection, name):
    return "".join(sorted(unit.name for unit in selection.prefix(Unit(name))))


def test_a_prefix_is_closed_over_both_kinds_of_edge():
    selection = selection_of(a=("b", "e"), b=("c", "d"), c=("", ""), d=("", ""), e=("", ""))
    assert prefix(selection, "a") == "bcd"
    assert [unit.name for unit in selection.closure(Unit("a"))] == ["a", "e"]


def test_plug_ins_build_against_their_host_and_users_get_them_all():
    selection = selection_of(h=("", "pq"), p=("h", "h"), q=("h", "h"), u=("h", "h"))
    assert [prefix(selection, name) for name in "pqu"] == ["h", "h", "hpq"]


@st.composite
def stacks(draw):
    names = "abcdefg"[: draw(st.integers(1, 7))]
    some = lambda pool: draw(st.sets(st.sampled_from(pool), max_size=3)) if pool else ()  # noqa: E731
    return {name: (sorted(some(names[:n])), sorted(some(names))) for n, name in enumerate(names)}


@settings(max_examples=400)
@given(stacks())
def test_a_unit_waits_for_exactly_its_prefix(edges):
    selection = selection_of(**edges)
    for index, unit in enumerate(selection.units):
        members = set(selection.prefix(unit))
        assert {Unit(name) for name in edges[unit.name][0]} <= members
        assert members <= set(selection.units[:index])
        assert members <= set(walk(selection.needs(unit), selection.needs))
        assert set(selection.needs(unit)) <= members
