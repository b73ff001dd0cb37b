"""Maps a path to the artifacts built from it, for artifacts that declare no source."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cache
from importlib import resources

import msgspec
import tomli

from topology import globs
from topology.affected.change import is_within
from topology.errors import TopologyError
from topology.graph.units import walk
from topology.loading import submodules
from topology.loading.projects import MAPPINGS, SUBPROJECTS
from topology.model.affected_rules import EVERY, PathRule, RuleMatch, matching_rules
from topology.model.artifacts import Topology, split_edge
from topology.therock.subprojects import CONSUMERS, DESCRIPTOR, Subprojects

_THEROCK_FILES = (CONSUMERS, MAPPINGS, SUBPROJECTS, "cmake/therock_subproject.cmake")
_MONOREPO_PROJECT = re.compile(r"(?:projects|dnn-providers|emulation)/([^/]+)")
_SUBMODULE_PATCH = re.compile(r"patches/[^/]+/([^/]+)/")
_PROJECT_FILES = (
    re.compile(r"(?:.*/)?(?:pre|post)_hook_([^/]+)\.cmake$"),
    re.compile(r"patches/third-party/([^/]+)/"),
    re.compile(r"third-party/sysdeps/[^/]+/([^/]+)/"),
    re.compile(r"third-party/([^/]+)/"),
)

_PROJECT_TEST = re.compile(
    r"build_tools/github_actions/test_executable_scripts/test_(\w+)\.py"
    r"|tests/extended_tests/benchmark/scripts/test_(\w+)_benchmark\.py"
)

ReadAll = Callable[[list[str]], list[bytes | None]]


class _BuiltInRules(msgspec.Struct, frozen=True):
    sources: tuple[PathRule, ...] = ()
    rules: tuple[PathRule, ...] = ()
    without_flag: dict[str, tuple[str, ...]] = {}


@cache
def _built_in_rules() -> _BuiltInRules:
    tables = tomli.loads(resources.files(__package__).joinpath("rules.toml").read_text("utf-8"))
    return msgspec.convert(tables, _BuiltInRules)


class TheRockCheckout:
    """Source sets count in any workspace, and the other rules only in TheRock's.

    Paths are relative to the workspace. Raises `RockError` if a file cannot be parsed.
    """

    def __init__(self, topology: Topology, files: list[str], read: ReadAll) -> None:
        if unread := [each for each in topology.warnings if each.file in (MAPPINGS, SUBPROJECTS)]:
            raise TopologyError(unread)
        self._topology = topology
        self._files = files
        self._is_therock = not set(_THEROCK_FILES).isdisjoint(files)
        self._rules = _built_in_rules() if self._is_therock else _BuiltInRules()
        paths = [
            path
            for path in filter(DESCRIPTOR.fullmatch, files if self._is_therock else ())
            if not any(globs.matches(rule.paths, path) for rule in self._rules.rules)
        ]
        modules, consumers, *contents = read([submodules.FILE, CONSUMERS, *paths])
        descriptors = {path: text for path, text in zip(paths, contents, strict=True) if text}
        self.subprojects = Subprojects(topology, descriptors, consumers)
        self._submodules = {each.name: each.path for each in submodules.submodules_in(modules)}
        sets = topology.document.source_sets
        self._submodule_users = {
            path: self._built_from({key for key in sets if name in sets[key].submodules})
            for name, path in self._submodules.items()
        }
        self._prefixes = [
            (prefix.strip("/"), self._built_from({key}))
            for key in sets
            for prefix in sets[key].path_prefixes
        ]

    def edges(self) -> Iterable[tuple[str, str]]:
        return self.subprojects.edges()

    def also_to_enable(self, names: Iterable[str], available: Container[str]) -> set[str]:
        """What TheRock's CMake needs in order to configure these, and does not enable itself.

        It enables features by the topology's edges, which lack some that its subprojects have.
        """
        needs = defaultdict(list)
        for user, used in self.edges():
            if {EVERY, user}.isdisjoint(self._rules.without_flag.get(used, ())):
                needs[user].append(used)

        def declared(name: str) -> list[str]:
            edges = self._topology.artifacts[name].artifact_deps
            return [each for each, _ in map(split_edge, edges) if each in available]

        def every(name: str) -> list[str]:
            return declared(name) + [each for each in needs[name] if each in available]

        asked = set(names)
        needed = set(walk(sorted(asked), every))
        return needed - asked - {each for name in needed for each in declared(name)}

    def project_of(self, path: str) -> str | None:
        submodule = self._submodule_of(path)
        if submodule and (found := _MONOREPO_PROJECT.match(path, len(submodule) + 1)):
            return path[: found.end()]
        return None

    def match_rules(self, path: str, folder: bool) -> list[RuleMatch]:
        """An empty list means that the path is unknown."""
        if submodule := self._submodule_of(path):
            return list(self._in_submodule(submodule, path, folder or path == submodule))
        if folder:
            inside = [
                each for each in (*self._files, *self._submodule_users) if is_within(each, path)
            ]
            matches = [self.match_rules(each, False) for each in inside]
            return [each for some in matches for each in some] if all(matches) else []
        if (found := _SUBMODULE_PATCH.match(path)) and found[1] in self._submodules:
            return self.match_rules(self._submodules[found[1]], True)
        owned = [
            RuleMatch(names, (), f"the path prefix {prefix}")
            for prefix, names in self._prefixes
            if names and is_within(path, prefix)
        ]
        if tested := self._tested_by(path):
            return [*owned, RuleMatch((), tested, "the name of the test script", inferred=True)]
        rules, covered = matching_rules(self._rules.rules, path, False)
        return owned + list(self._matches(rules) if covered else self._by_descriptors(path))

    def _tested_by(self, path: str) -> tuple[str, ...]:
        """The artifacts of the project that a test script is named after, if there is one."""
        found = _PROJECT_TEST.fullmatch(path) if self._is_therock else None
        return tuple(sorted(self.subprojects.of_project(found[1] or found[2]))) if found else ()

    def _submodule_of(self, path: str) -> str | None:
        return next((each for each in self._submodule_users if is_within(path, each)), None)

    def _in_submodule(self, submodule: str, path: str, folder: bool) -> Iterator[RuleMatch]:
        rules, covered = matching_rules(self._rules.sources, path, folder)
        matches = list(self._matches(rules))
        if covered and len(matches) == len(rules):
            yield from matches
            return
        users = self._submodule_users[submodule]
        project = self.project_of(path) if self._is_therock else None
        names = self.subprojects.of_project(project.rpartition("/")[2]) if project else set()
        if not names.isdisjoint(users):
            yield _inferred(names, "the name of its project")
        elif users:
            yield RuleMatch(users, (), f"the source sets that contain {submodule}")
        else:
            return
        yield from matches

    def _by_descriptors(self, path: str) -> Iterator[RuleMatch]:
        if not self._is_therock:
            return
        if names := self.subprojects.described_by(path):
            yield _inferred(names, "the name of the descriptor")
            return
        for shape in _PROJECT_FILES:
            if (found := shape.match(path)) and (names := self.subprojects.of_project(found[1])):
                names = names | self.subprojects.under(found[0].rstrip("/"))
                yield _inferred(names, "the name of its project")
                return
        while path := path.rpartition("/")[0]:
            if names := self.subprojects.under(path):
                yield _inferred(names, f"the descriptors under {path}")
                return

    def _matches(self, rules: Iterable[PathRule]) -> Iterator[RuleMatch]:
        for rule in rules:
            build = tuple(name for each in rule.build for name in self._expand(each))
            if build or not rule.build:
                paths = rule.paths[0].lstrip("/") if len(rule.paths) == 1 else "TheRock's paths"
                yield RuleMatch(build, rule.test, f"the rule for {paths}", inferred=True)

    def _expand(self, word: str) -> list[str]:
        artifacts = self._topology.artifacts
        if word == EVERY or word in artifacts:
            return [word]
        return [name for name, each in artifacts.items() if each.type == word]

    def _built_from(self, source_sets: set[str]) -> tuple[str, ...]:
        document = self._topology.document
        groups = {
            n for n, each in document.artifact_groups.items() if source_sets & {*each.source_sets}
        }
        return tuple(n for n, each in document.artifacts.items() if each.artifact_group in groups)


def _inferred(names: set[str], rule: str) -> RuleMatch:
    return RuleMatch(tuple(sorted(names)), (), rule, inferred=True)
