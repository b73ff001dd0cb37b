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
    """Whether there are artifacts in groups for which rock has no recipe, as TheRock's are."""
    return any(each.artifact_group and not each.has_recipe for each in document.artifacts.values())


def decoded(file: str, content: bytes | None, shape: type[T]) -> T:
    """A JSON file of TheRock's. One that is not there is empty, as in its early revisions."""
    try:
        return msgspec.convert(json.loads(b"{}" if content is None else content), shape)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        message = f"{file} cannot be understood: {error}"
        hint = "mend it, or upgrade rock if TheRock has changed its format"
        raise TopologyError(
            [Diagnostic(file, getattr(error, "lineno", 1), message, hint)]
        ) from None


def projects_of(document: Document, root: Path, read: Callable[[Path], bytes | None]) -> Projects:
    """Where two artifacts list one project, the one that TheRock would take has it."""
    members = decoded(SUBPROJECTS, read(root / SUBPROJECTS), dict[str, list[str]])
    mappings = decoded(MAPPINGS, read(root / MAPPINGS), _Mappings)
    listed = [(each, name) for name in document.artifacts for each in members.get(name, ())]
    owners: dict[str, tuple[str, str]] = {}
    for project, name in (*listed, *mappings.rocm_systems_projects.items()):
        if name in document.artifacts:
            owners.setdefault(fold(project), (project, name))
    features = {fold(project): each for project, each in mappings.subproject_features.items()}
    return Projects(dict(owners.values()), features)
