"""Checks that the folders and files which the topology names exist, and that pins are complete.

A missing one fails that artifact's build, but the topology loads, since a checkout may be partial.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from topology.errors import KeyPath, Problem
from topology.model.artifacts import Artifact
from topology.names import near


def missing(root: Path, name: str, artifact: Artifact, path: KeyPath) -> Iterator[Problem]:
    source = artifact.source
    for folder, pin in source.nested.items() if source else ():
        for fault in missing(root, f"{name}/{folder}", Artifact(source=pin), ()):
            yield replace(fault, path=(*path, "source", "nested", folder, *fault.path[1:]))
    if source and source.unpinned:
        message = f"the source of {name} is not pinned yet"
        yield Problem((*path, "source", "unpinned"), message, "run `rock pin`")
    for key, what, given, exists in (
        (("source", "path"), "source folder", [source.path] if source else [], Path.is_dir),
        (("build", "project"), "project folder", [artifact.build.project], Path.is_dir),
        (("source", "patches"), "patch", source.patches if source else [], Path.is_file),
    ):
        for each in given:
            if each is not None and not exists(root / each):
                message = f'the {what} of {name}, "{each}", does not exist'
                yield Problem((*path, *key), message, _remedy(root, each), each)


def _remedy(root: Path, given: str) -> str:
    if "\\" in given:
        return 'write "/" between folders'
    folder, name = os.path.split(os.path.normpath(given))
    if (root / folder).is_dir() and (close := near(name, os.listdir(root / folder), cutoff=0.8)):
        return f'did you mean "{os.path.join(folder, close[0])}"?'
    return "paths are relative to the topology; is a submodule not checked out?"
