"""Which workspace files a build reads.

Keys hash exactly these, and `affected` maps changes through exactly these, so the two agree.
"""

import posixpath
from dataclasses import dataclass

from topology.model.artifacts import Artifact


@dataclass(frozen=True, slots=True)
class InputPaths:
    """Paths are relative to the workspace, unless they were written as absolute ones."""

    folders: tuple[str, ...]
    """Every file that git tracks or would track in these, and the targets of symlinks there."""
    globs: tuple[str, ...]
    """Every file that matches, ignored or not, and the targets of symlinks among them."""
    patches: tuple[str, ...]


def input_paths(artifact: Artifact) -> InputPaths:
    source = artifact.source
    folders = [source.path if source else None, artifact.build.project]
    return InputPaths(
        folders=tuple(posixpath.normpath(each) for each in folders if each is not None),
        globs=artifact.inputs,
        patches=tuple(map(posixpath.normpath, source.patches if source else ())),
    )


def is_outside(path: str) -> bool:
    """True if a normalised path leaves the folder that it is relative to."""
    return posixpath.isabs(path) or path.partition("/")[0] == ".."
