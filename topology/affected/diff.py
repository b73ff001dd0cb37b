"""Two revisions of a topology, compared by what they mean for each artifact.

A key of a table counts as part of the build unless it is named here, so a new one is never missed.
"""

import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from topology.graph.options import BuildOptions, ProfileResolver
from topology.graph.units import Node, walk
from topology.model.artifacts import Artifact, Topology, split_edge


class Effect(Enum):
    """What a change does to the artifact that it touches."""

    BUILD = auto()
    """Its tree may differ."""
    JOB = auto()
    """Its tree is the same, but the job that makes and packs it is not."""
    RUNTIME = auto()
    """Its tree is the same, but what comes with it is not."""
    TEST = auto()


EDGES = {
    "artifact_deps": Effect.BUILD,
    "runtime_deps": Effect.RUNTIME,
    "test_artifacts": Effect.TEST,
}
# Whether an artifact is enabled shows in which nodes and edges there are.
_NO_EFFECT = (
    *("description", "aliases", "variants", "platform", "group_deps", "opt_in"),
    *("disable_platforms", "disable_platforms_if_flags_not_set", "disable_processors"),
)
_THEROCKS = ("feature_name", "feature_group", "python_requires", "split_databases")
_EFFECTS = EDGES | {
    "tests": Effect.TEST,
    "expected_failures": Effect.TEST,
    "the profile's tier": Effect.TEST,
    "pack": Effect.JOB,
    "artifact_group": Effect.JOB,
    "its stage": Effect.JOB,
}


@dataclass(frozen=True)
class Revision:
    """Every artifact of the platform in its chosen variant, and the variants that edges name."""

    topology: Topology
    choices: BuildOptions
    tables: dict[Node, Artifact]
    edges: dict[str, dict[Node, list[Node]]]
    """By the key of `EDGES` that declares them."""

    @classmethod
    def of(cls, topology: Topology, choices: BuildOptions) -> "Revision":
        resolver = ProfileResolver(topology, choices)
        revision = cls(topology, choices, {}, {key: {} for key in EDGES})
        enabled: dict[str, Node | None] = {}

        def nodes(edges: Iterable[str]) -> Iterator[Node]:
            for edge in edges:
                if edge not in enabled:
                    name, variant = split_edge(edge)
                    node = Node(name, variant or choices.variant_of(name))
                    enabled[edge] = None if choices.why_disabled(topology.variant(*node)) else node
                if found := enabled[edge]:
                    yield found

        def visit(node: Node) -> Iterator[Node]:
            table = revision.tables[node] = resolver.resolve(*node)
            for key, edges in revision.edges.items():
                edges[node] = list(nodes(getattr(table, key)))
                yield from edges[node]

        walk(nodes(sorted(topology.artifacts)), visit)
        return revision


def differences(base: Revision, head: Revision) -> Iterator[tuple[Node, Effect, str]]:
    """Each node whose table means something else at `head`, with the effect and the cause."""
    more_targets = sorted(set(head.choices.targets) - set(base.choices.targets))
    retargeted = bool(more_targets) or bool(base.choices.targets) != bool(head.choices.targets)
    for node, table in head.tables.items():
        if node not in base.tables:
            yield node, Effect.BUILD, "is new, or newly chosen or enabled"
            continue
        if retargeted and table.type == "target-specific":
            yield node, Effect.BUILD, f"is now built for {', '.join(more_targets) or 'no target'}"
        before, after = _meaning(base, node), _meaning(head, node)
        if _text(before) != _text(after):
            for key in after:
                if _text(before.get(key)) != _text(after[key]):
                    yield node, _EFFECTS.get(key, Effect.BUILD), f"has a change in {key}"
        if _is_default(head, node) and not _is_default(base, node):
            yield node, Effect.JOB, "is now built without being asked for"


def _text(value: Any) -> bytes:
    """Python holds `true` and `1` to be equal, and a build does not."""
    return msgspec.json.encode(value, order="deterministic")


def _is_default(revision: Revision, node: Node) -> bool:
    chosen = revision.choices.profile.artifacts
    if revision.choices.variant_of(node.name) != node.variant:
        return False
    return not revision.tables[node].opt_in if chosen is None else node.name in chosen


def _meaning(revision: Revision, node: Node) -> dict[str, Any]:
    table, document = revision.tables[node], revision.topology.document
    meaning = asdict(table)
    for key in _NO_EFFECT:
        del meaning[key]
    meaning |= {key: sorted(set(edges[node])) for key, edges in revision.edges.items()}
    meaning |= {key: sorted(meaning[key]) for key in ("targets", "exclude_targets")}
    meaning["build"] = replace(table.build, timeout=None, memory_per_job=None, budget=None)
    meaning["the profile's image"] = revision.choices.profile.image
    meaning["the profile's tier"] = revision.choices.profile.tier
    if table.targets or table.exclude_targets:
        meaning["gpu_families"] = document.gpu_families
    if source := table.source:
        # The pin says what is fetched. Of its address, a build sees at most the file's name.
        name = "" if source.unpack else posixpath.basename(source.file or source.urls[0])
        meaning["source"] = replace(source, git=None, url=(), mirror=None, pypi=None, file=name)
    if table.has_recipe:
        return {k: v for k, v in meaning.items() if k not in (*_THEROCKS, "artifact_group")}
    # Something else builds it, and goes by its group and stage.
    group = document.artifact_groups.get(table.artifact_group or "")
    stage = revision.topology.stage_of(node.name)
    sets = [document.source_sets[name] for name in sorted(group.source_sets)] if group else []
    meaning["its source sets"] = [
        (sorted(each.submodules), each.external_git_sources, sorted(each.path_prefixes))
        for each in sets
        if revision.choices.platform not in each.disable_platforms
    ]
    meaning["its stage"] = (
        stage and (stage, document.build_stages[stage].type),
        group and (group.type, sorted(group.artifact_group_deps)),
    )
    return meaning
