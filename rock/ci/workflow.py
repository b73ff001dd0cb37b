"""What the workflow files of GitHub Actions and GitLab CI have in common."""

import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rock.ci.events import GITHUB_NAMES, Event, profiles_for
from tasks.statcache.git import repository_of
from topology.loading import loader
from topology.model.artifacts import Profile, Topology
from topology.model.ci import Trigger

FILES = {"github": ".github/workflows/rock.yml", "gitlab": ".gitlab/rock.yml"}
PLANNER_IMAGE = "ROCK_PLANNER_IMAGE"

Yaml = dict[str, Any]


class Location(NamedTuple):
    """Where a workspace is in its repository."""

    folder: str
    file: str | None
    """The topology's name, if rock would not find it by itself."""

    @classmethod
    def of(cls, file: Path) -> "Location":
        folder = file.parent.relative_to(top_of(file)).as_posix()
        return cls(folder, None if file.name in (loader.FILE, *loader.OVERLAYS) else file.name)

    def path(self, inside: str) -> str:
        """A path of the workspace, relative to the repository."""
        return posixpath.normpath(posixpath.join(self.folder, inside))


def top_of(topology_file: Path) -> Path:
    return repository_of(topology_file.parent) or topology_file.parent


def planner_images(topology: Topology) -> dict[Trigger, str]:
    """By event, the image of its first profile, so that the planner can compute that one's keys."""
    return {
        kind: topology.document.profiles.get(name, Profile()).image or ""
        for kind in GITHUB_NAMES
        for name in profiles_for(topology, Event(kind))[:1]
    }


def install_script(temporary: str) -> str:
    """Installs rock into `TEMPORARY/rock-bin`, without the Python and CMake that come with it."""
    return f"""\
: "${{ROCK_PACKAGE:?say how to install rock: set package in [ci], or this repository variable}}"
python3 -m venv "{temporary}/rock"
"{temporary}/rock/bin/pip" install --quiet "$ROCK_PACKAGE"
mkdir -p "{temporary}/rock-bin"
ln -sf "{temporary}/rock/bin/rock" "{temporary}/rock-bin/rock"
"""


@dataclass(frozen=True)
class Anchor:
    """A value that is written once, and referred to by its name from then on."""

    name: str
    value: object


def dump(document: Yaml) -> str:
    """A list of words takes one line, and a tuple one for each item."""
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1000)


class _Dumper(yaml.SafeDumper):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._anchored: dict[str, yaml.Node] = {}

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, Anchor):
            if data.name not in self._anchored:
                self._anchored[data.name] = self.represent_data(data.value)
            return self._anchored[data.name]
        if isinstance(data, list) and all(isinstance(e, str) and " " not in e for e in data):
            return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)
        return super().represent_data(data)

    def generate_anchor(self, node: yaml.Node) -> str:
        return next(name for name, each in self._anchored.items() if each is node)

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)
