"""The boxes and edges to draw, in any format. They are sorted, so output is deterministic."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import networkx as nx

from rock.drawing.implied import implied_edges
from rock.drawing.marks import MARKS, Mark
from rock.ui.output import counted
from topology.graph.dependencies import BUILD, RUNTIME, Graph
from topology.model.artifacts import Artifact, Topology

Grouping = Literal["group", "stage"]
Edge = tuple[str, str, str]
"""The dependent, its dependency, and the kind of edge."""


@dataclass(frozen=True)
class Box:
    """An artifact, or a collapsed group or stage."""

    name: str
    description: str = ""
    group: str | None = None
    stage: str | None = None
    type: str = "target-neutral"
    mark: Mark | None = None
    members: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """The name, with a sign for its mark: colour alone never carries a meaning."""
        return f"{MARKS[self.mark].sign} {self.title}" if self.mark else self.title

    @property
    def title(self) -> str:
        return f"{self.name} ({len(self.members)})" if self.members else self.name

    @property
    def stacked(self) -> bool:
        """True if the artifact is built per GPU target, which is drawn as a doubled box."""
        return self.type == "target-specific"

    @property
    def tooltip(self) -> str:
        if self.members:
            return f"{counted(len(self.members), 'artifact')}: {', '.join(self.members)}"
        return self.description or self.name

    def cluster_name(self, grouping: Grouping | None) -> str | None:
        return {"group": self.group, "stage": self.stage, None: None}[grouping]


@dataclass(frozen=True)
class Arrow:
    """The build and runtime edges between two boxes, drawn as one line."""

    tail: str
    head: str
    kind: str
    """`build`, `runtime` or `both`."""
    mark: Mark | None
    implied: bool


@dataclass(frozen=True)
class Picture:
    boxes: Mapping[str, Box]
    edges: Mapping[Edge, Mark | None] = field(default_factory=dict)

    def graph(self) -> Graph:
        graph: Graph = nx.DiGraph()
        graph.add_nodes_from(self.boxes)
        graph.add_edges_from(edge[:2] for edge in self.edges)
        return graph

    def limited_to(self, names: Iterable[str]) -> "Picture":
        kept = set(names)
        return Picture(
            {name: box for name, box in self.boxes.items() if name in kept},
            {edge: mark for edge, mark in self.edges.items() if kept.issuperset(edge[:2])},
        )

    def marked(self, marks: Mapping[str, Mark]) -> "Picture":
        boxes = {name: replace(b, mark=marks.get(name, b.mark)) for name, b in self.boxes.items()}
        return Picture(boxes, self.edges)

    def implied(self) -> set[Edge]:
        return implied_edges([edge for edge, mark in self.edges.items() if mark != "removed"])

    def arrows(self, with_implied: bool = False) -> list[Arrow]:
        """The lines to draw. An added or removed edge is drawn even if it is implied."""
        implied = self.implied()
        lines: dict[tuple[str, str, Mark | None], list[str]] = {}
        for (tail, head, kind), mark in self.edges.items():
            lines.setdefault((tail, head, mark), []).append(kind)
        arrows = []
        for (tail, head, mark), kinds in lines.items():
            is_implied = not mark and all((tail, head, kind) in implied for kind in kinds)
            if with_implied or not is_implied:
                arrows.append(Arrow(tail, head, edge_kind(kinds), mark, is_implied))
        return arrows

    def clusters(self, grouping: Grouping | None) -> dict[str | None, list[Box]]:
        """The boxes by group or stage. Those without one are under None."""
        clusters: dict[str | None, list[Box]] = {}
        for box in self.boxes.values():
            clusters.setdefault(box.cluster_name(grouping), []).append(box)
        return dict(sorted(clusters.items(), key=lambda each: each[0] or ""))

    def collapsed(self, grouping: Grouping) -> "Picture":
        """One box for each group or stage."""
        clusters = self.clusters(grouping)
        boxes = {box.name: box for box in clusters.pop(None, [])}
        box_of = {name: name for name in boxes}
        for cluster, members in clusters.items():
            name = f"{grouping}:{cluster}" if cluster in boxes else str(cluster)
            specific = any(box.stacked for box in members)
            boxes[name] = Box(
                name,
                stage=members[0].stage if grouping == "group" else None,
                type="target-specific" if specific else "target-neutral",
                mark=_common_mark({box.mark for box in members}),
                members=tuple(box.name for box in members),
            )
            box_of |= dict.fromkeys(boxes[name].members, name)
        edges: dict[Edge, Mark | None] = {}
        for (tail, head, kind), mark in self.edges.items():
            if box_of[tail] != box_of[head]:
                edge = (box_of[tail], box_of[head], kind)
                edges[edge] = mark if edges.get(edge, mark) == mark else None
        return _sorted(boxes, edges)

    def as_json(self) -> dict[str, Any]:
        implied = self.implied()
        return {
            "nodes": [vars(box) for box in self.boxes.values()],
            "edges": [
                dict(zip(("from", "to", "kind"), edge, strict=True))
                | {"implied": edge in implied, "mark": mark}
                for edge, mark in self.edges.items()
            ],
        }


def edge_kind(kinds: Sequence[str]) -> str:
    return kinds[0] if len(kinds) == 1 else "both"


def picture_of(topology: Topology, graph: Graph) -> Picture:
    """The picture of every node and edge of an `artifact_graph`."""
    boxes = {}
    for name in graph:
        table: Artifact = graph.nodes[name]["artifact"]
        stage = topology.stage_of(name)
        boxes[name] = Box(name, table.description, table.artifact_group, stage, table.type)
    edges = (
        (tail, head, kind)
        for tail, head, edge in graph.edges(data=True)
        for kind in (BUILD, RUNTIME)
        if kind in edge["kinds"]
    )
    return _sorted(boxes, dict.fromkeys(edges))


def difference(before: Picture, after: Picture) -> Picture:
    """The union of two pictures, with the differences marked as added or removed."""
    boxes = {name: replace(box, mark="removed") for name, box in before.boxes.items()}
    for name, box in after.boxes.items():
        boxes[name] = box if name in before.boxes else replace(box, mark="added")
    edges: dict[Edge, Mark | None] = dict.fromkeys(before.edges, "removed")
    for edge in after.edges:
        edges[edge] = None if edge in before.edges else "added"
    return _sorted(boxes, edges)


def _common_mark(marks: set[Mark | None]) -> Mark | None:
    if len(marks) == 1:
        return next(iter(marks))
    if marks & {"added", "removed", "changed"}:
        return "changed"
    return "rebuilt" if "rebuilt" in marks else "retested"


def _sorted(boxes: Mapping[str, Box], edges: Mapping[Edge, Mark | None]) -> Picture:
    return Picture(dict(sorted(boxes.items())), dict(sorted(edges.items())))
