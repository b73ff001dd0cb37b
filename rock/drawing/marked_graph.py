"""The graph to draw, with the marks of --affected or --diff."""

import os
from collections import Counter
from dataclasses import dataclass, replace

from rock.drawing.change_summary import ChangeSummary
from rock.drawing.marks import MARKS, Mark
from rock.drawing.picture import Picture, difference, picture_of
from rock.options.changes import Range, affected, topology_at
from rock.options.request import Request
from rock.ui.output import counted
from tasks.statcache.git import repository_of
from tasks.vcs import commits
from tasks.vcs.trees import CommitTree
from topology.affected.change import Reason, describe_range
from topology.affected.diff import Revision, differences
from topology.errors import RockError
from topology.graph.dependencies import Graph, artifact_graph
from topology.graph.options import BuildOptions, named
from topology.loading import loader
from topology.model.artifacts import Topology
from topology.names import fold


@dataclass(frozen=True)
class MarkedGraph:
    topology: Topology
    options: BuildOptions
    graph: Graph
    picture: Picture
    commit: str | None = None
    """The commit that the topology was read from. None is the working tree."""
    change: ChangeSummary | None = None

    def resolve(self, spellings: tuple[str, ...]) -> list[str]:
        """Resolve artifact names, including those of artifacts that the branch removes."""
        removed = {fold(name): name for name in self.picture.boxes if name not in self.graph}
        return [
            removed.get(fold(each)) or named(self.topology, self.options, [each])[0]
            for each in spellings
        ]


def unmarked(request: Request) -> MarkedGraph:
    return _graph_of(request.topology, request.choices)


def affected_by(request: Request, change: Range) -> MarkedGraph:
    impact = affected(request, change)
    head = _at(request, change.head) if change.head else unmarked(request)
    marks: dict[str, Mark] = dict.fromkeys(impact.test, "retested")
    marks |= dict.fromkeys(impact.build, "rebuilt")
    marks |= dict.fromkeys(impact.changed, "changed")
    result = "Nothing is affected."
    if impact.test:
        retested = len(impact.test) - len(impact.build)
        result = f"{counted(len(impact.build), 'artifact')} to rebuild"
        result += f", {retested:,} only to test." if retested else "."
    no_range = "No commits were compared" if change.files is None else "For the given files"
    summary = ChangeSummary(
        result,
        describe_range(impact.base, impact.head, impact.working_tree) or no_range,
        impact.files,
        impact.reasons,
        "This change does not affect it.",
        impact.notes,
    )
    return replace(head, picture=head.picture.marked(marks), change=summary)


def diff_against(request: Request, ref: str) -> MarkedGraph:
    """Compare with the merge base, so that what `ref` has gained since is not shown as removed."""
    head = unmarked(request)
    top = repository_of(head.topology.root)
    if top is None:
        raise RockError(f"{head.topology.root} is not in a git repository", "leave out --diff")
    tip = commits.named_commit(top, "HEAD")
    try:
        fork = commits.merge_base(top, ref, tip)
    except commits.NoBase as why:
        raise RockError(f"cannot compare with {ref}: {why}") from None
    base = _at(request, fork)
    revisions = (Revision.of(each.topology, each.options) for each in (base, head))
    causes: dict[str, dict[str, None]] = {}
    for node, _, cause in differences(*revisions):
        causes.setdefault(node.name, {})[cause] = None
    edited = (name for name in causes if name in base.graph)
    both = difference(base.picture, head.picture.marked(dict.fromkeys(edited, "changed")))
    reasons = {name: Reason("is removed, or no longer enabled") for name in base.graph}
    reasons |= {name: Reason(", and ".join(some)) for name, some in causes.items()}
    earlier = CommitTree(top, fork)
    files = [
        os.path.relpath(file, head.topology.root)
        for file in loader.files_of(request.file)
        if earlier.read(file) != loader.read_disk(file)
    ]
    marks = Counter(box.mark for box in both.boxes.values() if box.mark)
    counts = ", ".join(f"{marks[mark]:,} {mark}" for mark in MARKS if mark in marks)
    result = f"Artifacts: {counts}." if marks else "No artifact differs in the topology."
    compared = describe_range(fork, tip, working_tree=True)
    summary = ChangeSummary(result, compared, files, reasons, "The topology has no change to it.")
    return replace(head, picture=both, change=summary)


def _at(request: Request, ref: str) -> MarkedGraph:
    topology = topology_at(request, ref)
    try:
        options = request.choices_in(topology)
    except RockError as error:
        raise RockError(f"at {ref[:12]}, {error.message}", error.hint) from None
    return replace(_graph_of(topology, options), commit=ref)


def _graph_of(topology: Topology, options: BuildOptions) -> MarkedGraph:
    graph = artifact_graph(topology, options)
    return MarkedGraph(topology, options, graph, picture_of(topology, graph))
