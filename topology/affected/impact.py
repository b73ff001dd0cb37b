"""What a change reaches. Every step whose key it would alter is in the answer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from topology.affected.change import Change, Impact, Reason, is_within, shown
from topology.affected.diff import Effect, differences
from topology.affected.direct import End, Touches
from topology.graph.units import Node, walk

Reasons = dict[Node, Reason]
Dependents = dict[Node, list[tuple[Node, str, bool]]]
"""For each node, who has an edge to it, how to say so, and whether the edge is inferred."""

_WORDS = {
    "artifact_deps": "is built against {}",
    "runtime_deps": "runs with {}",
    "test_artifacts": "is tested with {}",
}


def impact_of(
    change: Change, head: End, base: End | None, files_in: Callable[[str], Iterable[str]]
) -> Impact:
    """`base` is None where it is unknown. `files_in` lists a folder that git ignores."""
    ends = [head] if base is None or base is head else [head, base]
    touches = Touches(head)
    if change.unknown:
        touches.everything.append(Reason(change.unknown))
    touches.add_change(change, ends)
    touches.add_ignored(change, files_in)
    _add_topology(touches, change, head, base)
    owners = {node.name for found in touches.found.values() for node in found}
    _add_stamped(touches, change, head)

    build, test = _spread(touches, head, ends)
    if touches.everything:
        cause = touches.everything[0]
        selected = cause._replace(text=f"is selected because {cause.text}")
        build = dict.fromkeys(head.revision.tables, selected) | build
    reasons = {node.name: reason for node, reason in (*test.items(), *build.items())}
    built = {node.name for node in build}
    stages = {head.revision.topology.stage_of(name) for name in built}
    return Impact(
        build=tuple(sorted(built)),
        test=tuple(sorted(reasons)),
        stages=tuple(sorted(filter(None, stages))),
        owners=tuple(sorted(owners)),
        everything=bool(touches.everything),
        reasons=dict(sorted(reasons.items(), key=lambda each: each[0])),
        base=change.base,
        head=change.head,
        working_tree=change.working_tree,
        bumps=tuple(each._replace(path=shown(each.path, head.root)) for each in change.bumps),
        projects=tuple(sorted(_projects(change, head))),
        notes=tuple(_notes(touches, reasons.values())),
    )


def _add_topology(touches: Touches, change: Change, head: End, base: End | None) -> None:
    edited = sorted(head.files.intersection(change.files))
    edited += (each for each in change.folders if any(is_within(f, each) for f in head.files))
    file = shown(edited[0], head.root) if edited else None
    if base is None and file:
        cause = f"{file} changed, and there is no earlier topology to compare it with"
        touches.everything.append(Reason(cause, file))
    elif base and base.revision is not head.revision:
        for node, effect, text in differences(base.revision, head.revision):
            touches.add(node, effect, Reason(text, file))


def _add_stamped(touches: Touches, change: Change, head: End) -> None:
    if change.files or change.folders or change.base != change.head:
        for node, table in head.revision.tables.items():
            if table.build.version_stamp:
                touches.add(
                    node, Effect.BUILD, Reason("has a version stamp, which any change moves")
                )


def _spread(touches: Touches, head: End, ends: list[End]) -> tuple[Reasons, Reasons]:
    """What is rebuilt, and what is tested again."""
    dependents: dict[str, Dependents] = {key: defaultdict(list) for key in _WORDS}
    for key, edges in head.revision.edges.items():
        for node, others in edges.items():
            for other in others:
                dependents[key][other].append((node, _WORDS[key], False))
    building, running, testing = dependents.values()
    for node, other in _inferred_edges(head, ends):
        building[other].append((node, "is built against {}, by the consumer graph", True))

    found = touches.found
    # A prefix is closed over both kinds of edge, but is entered by a build edge.
    in_prefixes = _closure(found[Effect.RUNTIME] | found[Effect.BUILD], building, running)
    rebuilt = _step(in_prefixes, building, found[Effect.BUILD])
    in_closures = _closure(found[Effect.RUNTIME] | rebuilt, running)
    tested = _step(in_closures, testing, in_closures | found[Effect.TEST])
    return found[Effect.JOB] | rebuilt, tested


def _inferred_edges(head: End, ends: list[End]) -> Iterator[tuple[Node, Node]]:
    variant_of = head.revision.choices.variant_of
    for pair in sorted({pair for end in ends if end.adapter for pair in end.adapter.edges()}):
        node, other = (Node(name, variant_of(name)) for name in pair)
        if node in head.revision.tables:
            yield node, other


def _following(node: Node, reason: Reason, words: str, inferred: bool) -> Reason:
    return Reason(words.format(node), reason.file, reason.inferred or inferred, (str(node), reason))


def _closure(start: Reasons, *kinds: Dependents) -> Reasons:
    reasons = dict(start)

    def onward(node: Node) -> Iterator[Node]:
        for dependents in kinds:
            for other, words, inferred in dependents.get(node, ()):
                if other not in reasons:
                    reasons[other] = _following(node, reasons[node], words, inferred)
                    yield other

    walk(start, onward)
    return reasons


def _step(start: Reasons, dependents: Dependents, known: Reasons) -> Reasons:
    """`known`, and the nodes that have an edge to one of `start`."""
    reasons = dict(known)
    for node, reason in start.items():
        for other, words, inferred in dependents.get(node, ()):
            if other not in reasons:
                reasons[other] = _following(node, reason, words, inferred)
    return reasons


def _projects(change: Change, head: End) -> set[str]:
    if not head.adapter:
        return set()
    paths = (shown(path, head.root) for path in (*change.files, *change.folders))
    return set(filter(None, map(head.adapter.project_of, paths)))


def _notes(touches: Touches, reasons: Iterable[Reason]) -> Iterator[str]:
    if causes := touches.everything:
        yield f"everything is selected because {causes[0].text}{_more(len(causes))}"
    if files := touches.beyond:
        yield f"{files[0]} is outside the workspace, and nothing reads it{_more(len(files))}"
    if touches.inferred or any(each.inferred for each in reasons):
        yield "this answer rests on rules inferred from TheRock's layout, which no key proves"


def _more(count: int) -> str:
    return f" (and {count - 1:,} more like it)" if count > 1 else ""
