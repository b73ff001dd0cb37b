"""Which artifact contains each of TheRock's subprojects, and which subprojects use which."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from topology.errors import Problem
from topology.graph.units import walk
from topology.loading.overlays import parse
from topology.loading.projects import decoded
from topology.model.artifacts import Topology, split_edge
from topology.names import fold

CONSUMERS = "test_tools/therock_consumer_graph.json"
DESCRIPTOR = re.compile(r"(?P<folder>.+)/artifact(?:[-_](?P<name>[^/]+))?\.toml")


class _Entry(msgspec.Struct):
    consumers: list[str] = []


class Subprojects:
    def __init__(
        self, topology: Topology, descriptors: Mapping[str, bytes], consumers: bytes | None
    ) -> None:
        self._topology = topology
        self._shipped_in: dict[str, set[str]] = defaultdict(set)
        self._under: dict[str, set[str]] = defaultdict(set)
        self._consumers = {
            _normalised(project): [_normalised(each) for each in entry.consumers]
            for project, entry in decoded(CONSUMERS, consumers, dict[str, _Entry]).items()
        }
        for path, content in descriptors.items():
            names = self.described_by(path)
            projects = list(_subprojects(path, content))
            for project in projects:
                self._shipped_in[fold(project)] |= names
            while path := path.rpartition("/")[0]:
                self._under[path].update(names, *map(self._named, projects))

    def described_by(self, path: str) -> set[str]:
        """The artifact of a descriptor: by the file's name, or else by its folders'."""
        if found := DESCRIPTOR.fullmatch(path):
            name = found["name"] or ""
            for each in (name, name.removeprefix("core-"), *found["folder"].split("/")[::-1]):
                if each and (names := self._named(_normalised(each))):
                    return names
        return set()

    def under(self, folder: str) -> set[str]:
        """The artifacts that have descriptors in or below a folder."""
        return self._under.get(folder, set())

    def of_project(self, project: str) -> set[str]:
        """The artifacts that contain a project, or else those that contain its consumers."""
        project = _normalised(project)
        return self._containing(project) | self._named(project) or self._users(project)

    def edges(self) -> dict[tuple[str, str], tuple[str, str]]:
        """Each artifact with one that it is built against, and two subprojects that show it."""
        edges: dict[tuple[str, str], tuple[str, str]] = {}
        for project in sorted(self._consumers):
            for consumer in self._shipped_consumers(project):
                for user in self._containing(consumer):
                    for used in self._containing(project) - {user}:
                        edges.setdefault((user, used), (consumer, project))
        return edges

    def undeclared(self) -> Iterator[Problem]:
        """The edges that the topology lacks, even transitively."""
        artifacts = self._topology.artifacts

        def declared(name: str) -> list[str]:
            edges = artifacts[name].needed_to_build + artifacts[name].needed_to_run
            return [split_edge(edge)[0] for edge in edges]

        for (user, used), (consumer, project) in sorted(self.edges().items()):
            if used not in walk([user], declared):
                uses = "uses" if consumer in self._consumers[project] else "indirectly uses"
                yield Problem(
                    ("artifacts", user, "artifact_deps"),
                    f"{user} needs {used}, and does not say so: {consumer} {uses} {project}",
                    f"the edge is in {CONSUMERS}, and `rock affected` follows it",
                    warning=True,
                )

    def _named(self, project: str) -> set[str]:
        names = self._topology.names
        return set(names.matches(project) or names.matches(f"sysdeps-{project}"))

    def _containing(self, project: str) -> set[str]:
        """The mapping files list some dependencies as members, so descriptors come first."""
        shipped = self._shipped_in.get(fold(project))
        return shipped or self._named(project) or self._named(f"therock-{project}")

    def _shipped_consumers(self, project: str) -> list[str]:
        """A project's consumers, and theirs where no artifact contains them."""
        return walk(
            self._consumers.get(project, ()),
            lambda each: () if self._containing(each) else self._consumers.get(each, ()),
        )

    def _users(self, project: str) -> set[str]:
        return {
            name for each in self._shipped_consumers(project) for name in self._containing(each)
        }


def _normalised(project: str) -> str:
    return project.lower().removeprefix("therock-")


def _subprojects(path: str, content: bytes) -> Iterable[str]:
    """A component takes its files from `.../PROJECT/stage`, `.../PROJECT/build` or below."""
    components = parse(path, content).tables.get("components")
    tables = components.values() if isinstance(components, dict) else ()
    bases = {base for each in tables if isinstance(each, dict) for base in each if "/" in base}
    folders = (re.split(r"/(?:stage|build)(?:/|$)", base)[0] for base in bases)
    return {_normalised(folder.rpartition("/")[2]) for folder in folders}
