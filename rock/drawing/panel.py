"""The data for the graph page's side panel: one entry per artifact."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from rock.drawing.picture import edge_kind
from topology.graph.dependencies import Graph, build_order
from topology.model.artifacts import DEFAULT, Artifact, Build, Source, Topology, split_edge
from topology.model.suites import Suite


def artifact_details(
    topology: Topology,
    graph: Graph,
    variants: Mapping[str, str],
    flags: Sequence[str],
    measured: Mapping[str, Mapping[str, Any]],
) -> list[Mapping[str, Any]]:
    """The entries, in build order. `flags` are added to each one's `rock build` command."""
    entries: list[Mapping[str, Any]] = []
    for name in build_order(graph):
        table: Artifact = graph.nodes[name]["artifact"]
        variant = variants.get(name, DEFAULT)
        entries.append(
            {
                "name": name,
                "description": table.description,
                "aliases": table.aliases,
                "group": table.artifact_group,
                "stage": topology.stage_of(name),
                "type": table.type,
                "variant": None if variant == DEFAULT else variant,
                "source": table.source and _source(table.source),
                "recipe": table.source and _recipe(table.build),
                "suites": [_suite(*each) for each in table.tests.items()],
                "budget": table.build.budget,
                "command": shlex.join(["rock", "build", "--only", name, *flags]),
                "needs": [(to, edge_kind(e["kinds"])) for to, e in sorted(graph[name].items())],
                "testedWith": [split_edge(each)[0] for each in table.test_artifacts],
                **measured.get(name, {}),
            }
        )
    return entries


def _source(source: Source) -> str:
    """Only the last part of a URL is shown: pages get shared, and a URL may hold a token."""
    if source.path is not None:
        origin = source.path
    elif source.git:
        origin = f"{_last_part(source.git)} at {(source.commit or '')[:12]}"
    else:
        origin = _last_part(source.file or source.urls[0])
    patches = (f"patch {_last_part(each)}" for each in source.patches)
    return "\n".join(filter(None, [origin, source.subdir, *patches]))


def _last_part(url: str) -> str:
    return url.partition("?")[0].rstrip("/").rpartition("/")[2]


def _recipe(build: Build) -> str:
    system = build.system or ("script" if build.commands else "detected from the source")
    options = (f"{name}={value}" for name, value in build.options.items())
    return "\n".join([system, *options, *build.commands])


def _suite(name: str, suite: Suite) -> str:
    traits = [
        suite.runner,
        suite.shards != 1 and f"{suite.shards} shards",
        suite.requires.gpu and f"needs {' or '.join(suite.requires.gpu)}",
    ]
    summary = ", ".join(str(each) for each in traits if each)
    return f"{name} ({summary})" if summary else name
