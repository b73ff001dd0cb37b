"""What a path feeds, where the topology gives an artifact no source."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import resources
from typing import NamedTuple

import msgspec
import tomli

from topology import globs
from topology.affected.change import is_within
from topology.errors import TopologyError
from topology.loading import submodules
from topology.loading.projects import MAPPINGS, SUBPROJECTS
from topology.model.affected_rules import EVERY, PathRule, RuleMatch, matching_rules
from topology.model.artifacts import Topology
from topology.therock.subprojects import CONSUMERS, DESCRIPTOR, Layout

_MARKS = (CONSUMERS, MAPPINGS, SUBPROJECTS, "cmake/therock_subproject.cmake")
_MONOREPO_PROJECT = re.compile(r"(?:projects|dnn-providers|emulation)/([^/]+)")
_SUBMODULE_PATCH = re.compile(r"patches/[^/]+/([^/]+)/")
_PROJECT_FILES = (
    re.compile(r"(?:.*/)?(?:pre|post)_hook_([^/]+)\.cmake$"),
    re.compile(r"patches/third-party/([^/]+)/"),
    re.compile(r"third-party/sysdeps/[^/]+/([^/]+)/"),
    re.compile(r"third-party/([^/]+)/"),
)

ReadAll = Callable[[list[str]], list[bytes | None]]


class _Data(NamedTuple):
    sources: tuple[PathRule, ...] = ()
    rules: tuple[PathRule, ...] = ()


@cache
def _therocks() -> _Data:
    tables = tomli.loads(resources.files(__package__).joinpath("rules.toml").read_text("utf-8"))
    return _Data(**msgspec.convert(tables, dict[str, tuple[PathRule, ...]]))


class Checkout:
    """Source sets count in any workspace, and the other rules only in TheRock's.

    Paths are relative to the workspace. Raises `RockError` if a file cannot be understood.
    """

    def __init__(self, topology: Topology, files: list[str], read: ReadAll) -> None:
        if unread := [each for each in topology.warnings if each.file in (MAPPINGS, SUBPROJECTS)]:
            raise TopologyError(unread)
        self._topology = topology
        self._files = files
        self._is_therock = not set(_MARKS).isdisjoint(files)
        self._data = _therocks() if self._is_therock else _Data()
        paths = [
            path
            for path in filter(DESCRIPTOR.fullmatch, files if self._is_therock else ())
            if not any(globs.matches(rule.paths, path) for rule in self._data.rules)
        ]
        modules, consumers, *contents = read([submodules.FILE, CONSUMERS, *paths])
        descriptors = {path: text for path, text in zip(paths, contents, strict=True) if text}
        self.layout = Layout(topology, descriptors, consumers)
        self._submodules = {each.name: each.path for each in submodules.submodules_in(modules)}
        sets = topology.document.source_sets
        self._fed = {
            path: self._built_from({key for key in sets if name in sets[key].submodules})
            for name, path in self._submodules.items()
        }
        self._prefixes = [
            (prefix.strip("/"), self._built_from({key}))
            for key in sets
            for prefix in sets[key].path_prefixes
        ]

    def edges(self) -> Iterable[tuple[str, str]]:
        return self.layout.edges()

    def project_of(self, path: str) -> str | None:
        submodule = self._submodule_of(path)
        if submodule and (found := _MONOREPO_PROJECT.match(path, len(submodule) + 1)):
            return path[: found.end()]
        return None

    def judge(self, path: str, folder: bool) -> list[RuleMatch]:
        """No verdict means that the path is unknown."""
        if submodule := self._submodule_of(path):
            return list(self._in_submodule(submodule, path, folder or path == submodule))
        if folder:
            inside = [each for each in (*self._files, *self._fed) if is_within(each, path)]
            verdicts = [self.judge(each, False) for each in inside]
            return [each for some in verdicts for each in some] if all(verdicts) else []
        if (found := _SUBMODULE_PATCH.match(path)) and found[1] in self._submodules:
            return self.judge(self._submodules[found[1]], True)
        owned = [
            RuleMatch(names, (), f"the path prefix {prefix}")
            for prefix, names in self._prefixes
            if names and is_within(path, prefix)
        ]
        rules, settled = matching_rules(self._data.rules, path, False)
        return owned + list(self._verdicts(rules) if settled else self._by_descriptors(path))

    def _submodule_of(self, path: str) -> str | None:
        return next((each for each in self._fed if is_within(path, each)), None)

    def _in_submodule(self, submodule: str, path: str, folder: bool) -> Iterator[RuleMatch]:
        rules, settled = matching_rules(self._data.sources, path, folder)
        verdicts = list(self._verdicts(rules))
        if settled and len(verdicts) == len(rules):
            yield from verdicts
            return
        fed = self._fed[submodule]
        project = self.project_of(path) if self._is_therock else None
        names = self.layout.of_project(project.rpartition("/")[2]) if project else set()
        if not names.isdisjoint(fed):
            yield _inferred(names, "the name of its project")
        elif fed:
            yield RuleMatch(fed, (), f"the source sets that hold {submodule}")
        else:
            return
        yield from verdicts

    def _by_descriptors(self, path: str) -> Iterator[RuleMatch]:
        if not self._is_therock:
            return
        if names := self.layout.described_by(path):
            yield _inferred(names, "the name of the descriptor")
            return
        for shape in _PROJECT_FILES:
            if (found := shape.match(path)) and (names := self.layout.of_project(found[1])):
                names = names | self.layout.under(found[0].rstrip("/"))
                yield _inferred(names, "the name of its project")
                return
        while path := path.rpartition("/")[0]:
            if names := self.layout.under(path):
                yield _inferred(names, f"the descriptors under {path}")
                return

    def _verdicts(self, rules: Iterable[PathRule]) -> Iterator[RuleMatch]:
        for rule in rules:
            build = tuple(name for each in rule.build for name in self._meant(each))
            if build or not rule.build:
                paths = rule.paths[0].lstrip("/") if len(rule.paths) == 1 else "TheRock's paths"
                yield RuleMatch(build, rule.test, f"the rule for {paths}", inferred=True)

    def _meant(self, word: str) -> list[str]:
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
