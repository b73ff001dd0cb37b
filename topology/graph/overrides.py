"""`--source NAME=DIR`: replaces a pinned source with a local checkout."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace as replace_field

from msgspec.structs import replace

from topology.model.artifacts import Artifact, Source, Topology


def swap_sources(
    topology: Topology, swaps: Iterable[tuple[str, str]], exists: Callable[[str], object]
) -> Topology:
    """A checkout is built as it is, so the pin's patches are not applied to it.

    The folder may be the pin's `subdir`, or the root of the repository.
    """

    def swapped(table: Artifact, folder: str) -> Artifact:
        inner = os.path.join(folder, table.source.subdir if table.source else "")
        path = os.path.relpath(inner if exists(inner) else folder, topology.root)
        variants = {name: swapped(each, folder) for name, each in table.variants.items()}
        return replace(table, source=Source(path=path), variants=variants)

    artifacts = dict(topology.artifacts)
    for spelling, folder in swaps:
        name = topology.resolve(spelling)
        artifacts[name] = swapped(artifacts[name], folder)
    return replace_field(topology, document=replace(topology.document, artifacts=artifacts))
