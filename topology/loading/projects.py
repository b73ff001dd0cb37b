"""The names of TheRock's projects, from its mapping files."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from topology.errors import Diagnostic, TopologyError
from topology.model.artifacts import Document, Projects
from topology.names import fold

SUBPROJECTS = "build_tools/artifact_subprojects.json"
MAPPINGS = "build_tools/project_mappings.json"

T = TypeVar("T")


class _Mappings(msgspec.Struct):
    rocm_systems_projects: dict[str, str] = {}
    subproject_features: dict[str, str] = {}


def is_built_elsewhere(document: Document) -> bool:
    """True if some artifact is in a group but has no recipe, as in TheRock's topology."""
    return any(each.artifact_group and not each.has_recipe for each in document.artifacts.values())


def decoded(file: str, content: bytes | None, shape: type[T]) -> T:
    """Decode one of TheRock's JSON files. A missing one, as in early revisions, is empty."""
    try:
        return msgspec.convert(json.loads(b"{}" if content is None else content), shape)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        message = f"{file} cannot be parsed: {error}"
        hint = "fix it, or upgrade rock if TheRock has changed its format"
        raise TopologyError(
            [Diagnostic(file, getattr(error, "lineno", 1), message, hint)]
        ) from None


def projects_of(document: Document, root: Path, read: Callable[[Path], bytes | None]) -> Projects:
    """If two artifacts list the same project, the first one owns it, as in TheRock."""
    members = decoded(SUBPROJECTS, read(root / SUBPROJECTS), dict[str, list[str]])
    mappings = decoded(MAPPINGS, read(root / MAPPINGS), _Mappings)
    listed = [(each, name) for name in document.artifacts for each in members.get(name, ())]
    owners: dict[str, tuple[str, str]] = {}
    for project, name in (*listed, *mappings.rocm_systems_projects.items()):
        if name in document.artifacts:
            owners.setdefault(fold(project), (project, name))
    features = {fold(project): each for project, each in mappings.subproject_features.items()}
    return Projects(dict(owners.values()), features)
