"""Propagates a change through the graph. The result covers every step whose key would change."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from topology.affected.change import Change, EditImpacts, Impact, Reason, is_within, shown
from topology.affected.diff import Effect, differences
from topology.affected.direct import ChangeSide, DirectImpact
from topology.graph.units import Node

Reasons = dict[Node, Reason]
Dependents = dict[Node, list[tuple[Node, str, bool]]]
"""For each node: its dependents, each with the edge's wording and whether it is inferred."""
T = TypeVar("T")
Visit = Callable[[Node, T, Dependents, dict[Node, T]], list[Node]]
"""Passes a node's value on to its dependents, and returns those whose value that changed."""

_WORDS = {
    "artifact_deps": "is built against {}",
    "runtime_deps": "runs with {}",
    "test_artifacts": "is tested with {}",
}


def impact_of(
    change: Change,
    head: ChangeSide,
    base: ChangeSide | None,
    files_in: Callable[[str], Iterable[str]],
) -> Impact:
    """`base` is None where it is unknown. `files_in` lists a folder that git ignores."""
    sides = [head] if base is None or base is head else [head, base]
    direct = DirectImpact(head)
    if change.unknown:
        direct.everything.append(Reason(change.unknown))
    direct.add_change(change, sides)
    direct.add_ignored(change, files_in)
    _add_topology(direct, change, head, base)
    owners = {node.name for found in direct.found.values() for node in found}
    changed = {node.name for each in (Effect.BUILD, Effect.JOB) for node in direct.found[each]}
    _add_version_stamps(direct, change, head)

    build, test = _propagate(direct.found, _pass_reason, sides)
    if direct.everything:
        cause = direct.everything[0]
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
        changed=tuple(sorted(changed)),
        everything=bool(direct.everything),
        reasons=dict(sorted(reasons.items(), key=lambda each: each[0])),
        base=change.base,
        head=change.head,
        working_tree=change.working_tree,
        bumps=tuple(each._replace(path=shown(each.path, head.root)) for each in change.bumps),
        projects=tuple(sorted(_projects(change, head))),
        notes=tuple(_notes(direct, reasons.values())),
        files=tuple(sorted(shown(path, head.root) for path in (*change.files, *change.folders))),
    )


def impact_of_edits(head: ChangeSide, names: Sequence[str]) -> EditImpacts:
    """`impact_of` an edit to each artifact, all in one pass. It is fastest in build order."""
    bits = {name: 1 << index for index, name in enumerate(names)}
    every = (1 << len(names)) - 1
    tables = head.revision.tables
    found: dict[Effect, dict[Node, int]] = {effect: {} for effect in Effect}
    for node in sorted(tables, key=lambda each: bits.get(each.name, 0)):
        stamped = tables[node].build.version_stamp
        found[Effect.BUILD][node] = every if stamped else bits.get(node.name, 0)
    build, test = dict.fromkeys(names, 0), dict.fromkeys(names, 0)
    for by_name, by_node in zip((build, test), _propagate(found, _pass_bits, [head]), strict=True):
        for node, edits in by_node.items():
            by_name[node.name] = by_name.get(node.name, 0) | edits
    inferred = any(_inferred_edges(head, [head]))
    notes = ("this also follows TheRock's consumer graph, whose edges are not drawn",)
    return EditImpacts(build, test, notes if inferred else ())


def _add_topology(
    direct: DirectImpact, change: Change, head: ChangeSide, base: ChangeSide | None
) -> None:
    edited = sorted(head.files.intersection(change.files))
    edited += (each for each in change.folders if any(is_within(f, each) for f in head.files))
    file = shown(edited[0], head.root) if edited else None
    if base is None and file:
        cause = f"{file} changed, and there is no earlier topology to compare it with"
        direct.everything.append(Reason(cause, file))
    elif base and base.revision is not head.revision:
        for node, effect, text in differences(base.revision, head.revision):
            direct.add(node, effect, Reason(text, file))


def _add_version_stamps(direct: DirectImpact, change: Change, head: ChangeSide) -> None:
    if change.files or change.folders or change.base != change.head:
        for node, table in head.revision.tables.items():
            if table.build.version_stamp:
                direct.add(
                    node, Effect.BUILD, Reason("has a version stamp, which every change alters")
                )


def _propagate(
    found: dict[Effect, dict[Node, T]], visit: Visit[T], sides: list[ChangeSide]
) -> tuple[dict[Node, T], dict[Node, T]]:
    """The nodes to rebuild, and the nodes to test. The first side is the head."""
    head = sides[0]
    dependents: dict[str, Dependents] = {key: defaultdict(list) for key in _WORDS}
    for key, edges in head.revision.edges.items():
        for node, others in edges.items():
            for other in others:
                dependents[key][other].append((node, _WORDS[key], False))
    building, running, testing = dependents.values()
    for node, other in _inferred_edges(head, sides):
        building[other].append((node, "is built against {}, by the consumer graph", True))

    # A prefix is closed over both kinds of edge, but is entered by a build edge.
    in_prefixes = _closure(visit, found[Effect.RUNTIME] | found[Effect.BUILD], building, running)
    rebuilt = _add_dependents(visit, in_prefixes, building, found[Effect.BUILD])
    in_closures = _closure(visit, found[Effect.RUNTIME] | rebuilt, running)
    tested = _add_dependents(visit, in_closures, testing, in_closures | found[Effect.TEST])
    return found[Effect.JOB] | rebuilt, tested


def _inferred_edges(head: ChangeSide, sides: list[ChangeSide]) -> Iterator[tuple[Node, Node]]:
    variant_of = head.revision.choices.variant_of
    for pair in sorted({pair for side in sides if side.adapter for pair in side.adapter.edges()}):
        node, other = (Node(name, variant_of(name)) for name in pair)
        if node in head.revision.tables:
            yield node, other


def _pass_reason(
    node: Node, reason: Reason, dependents: Dependents, reasons: Reasons
) -> list[Node]:
    """Add a reason for each dependent of `node` that has none, and return those dependents."""
    added = []
    for other, words, inferred in dependents.get(node, ()):
        if other not in reasons:
            reasons[other] = reason.then(str(node), words.format(node), inferred)
            added.append(other)
    return added


def _pass_bits(node: Node, bits: int, dependents: Dependents, sets: dict[Node, int]) -> list[Node]:
    grown = [other for other, _, _ in dependents.get(node, ()) if bits & ~sets.get(other, 0)]
    for other in grown:
        sets[other] = sets.get(other, 0) | bits
    return grown


def _closure(visit: Visit[T], start: dict[Node, T], *kinds: Dependents) -> dict[Node, T]:
    """`start` and its transitive dependents, breadth first."""
    values, queue, queued = dict(start), deque(start), set(start)
    while queue:
        queued.remove(node := queue.popleft())
        for dependents in kinds:
            for other in visit(node, values[node], dependents, values):
                if other not in queued:
                    queued.add(other)
                    queue.append(other)
    return values


def _add_dependents(
    visit: Visit[T], start: dict[Node, T], dependents: Dependents, known: dict[Node, T]
) -> dict[Node, T]:
    """`known`, and the direct dependents of `start`."""
    values = dict(known)
    for node, value in start.items():
        visit(node, value, dependents, values)
    return values


def _projects(change: Change, head: ChangeSide) -> set[str]:
    if not head.adapter:
        return set()
    paths = (shown(path, head.root) for path in (*change.files, *change.folders))
    return set(filter(None, map(head.adapter.project_of, paths)))


def _notes(direct: DirectImpact, reasons: Iterable[Reason]) -> Iterator[str]:
    if causes := direct.everything:
        yield f"everything is selected because {causes[0].text}{_more(len(causes))}"
    if files := direct.outside:
        yield f"{files[0]} is outside the workspace, and nothing reads it{_more(len(files))}"
    if direct.inferred or any(each.inferred for each in reasons):
        yield "this answer uses rules inferred from TheRock's layout, not declared inputs"


def _more(count: int) -> str:
    return f" (and {count - 1:,} more like it)" if count > 1 else ""
