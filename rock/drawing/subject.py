"""The topology that is drawn, with what a change does to it marked."""

from dataclasses import dataclass

from rock.drawing.marks import Mark
from rock.drawing.picture import Picture, difference, picture_of
from rock.options.changes import Range, affected, topology_at
from rock.options.request import Request
from tasks.statcache.git import repository_of
from tasks.vcs import commits
from topology.affected.diff import Revision, differences
from topology.errors import RockError
from topology.graph.dependencies import Graph, artifact_graph
from topology.graph.options import BuildOptions, named
from topology.model.artifacts import Topology
from topology.names import fold


@dataclass(frozen=True)
class Subject:
    topology: Topology
    choices: BuildOptions
    graph: Graph
    picture: Picture

    def resolve(self, spellings: tuple[str, ...]) -> list[str]:
        """An artifact that a branch removes can be named too."""
        gone = {fold(name): name for name in self.picture.boxes if name not in self.graph}
        return [
            gone.get(fold(each)) or named(self.topology, self.choices, [each])[0]
            for each in spellings
        ]


def as_it_is(request: Request) -> Subject:
    return _subject(request.topology, request.choices)


def reached_by(request: Request, change: Range) -> Subject:
    impact = affected(request, change)
    head = _at(request, change.head) if change.head else as_it_is(request)
    marks: dict[str, Mark] = dict.fromkeys(impact.test, "retested")
    marks |= dict.fromkeys(impact.build, "rebuilt")
    marks |= {name: "changed" for name in impact.owners if name in impact.build}
    return Subject(head.topology, head.choices, head.graph, head.picture.marked(marks))


def since(request: Request, ref: str) -> Subject:
    """Against where the branch left `ref`: what `ref` has gained since then is not removed."""
    head = as_it_is(request)
    top = repository_of(head.topology.root)
    if top is None:
        raise RockError(f"{head.topology.root} is not in a git repository", "leave out --diff")
    try:
        fork = commits.merge_base(top, ref, commits.named_commit(top, "HEAD"))
    except commits.NoBase as why:
        raise RockError(f"cannot compare with {ref}: {why}") from None
    base = _at(request, fork)
    revisions = (Revision.of(each.topology, each.choices) for each in (base, head))
    edited = (node.name for node, _, _ in differences(*revisions) if node.name in base.graph)
    both = difference(base.picture, head.picture.marked(dict.fromkeys(edited, "changed")))
    return Subject(head.topology, head.choices, head.graph, both)


def _at(request: Request, ref: str) -> Subject:
    topology = topology_at(request, ref)
    try:
        choices = request.choices_in(topology)
    except RockError as error:
        raise RockError(f"at {ref[:12]}, {error.message}", error.hint) from None
    return _subject(topology, choices)


def _subject(topology: Topology, choices: BuildOptions) -> Subject:
    graph = artifact_graph(topology, choices)
    return Subject(topology, choices, graph, picture_of(topology, graph))
