"""Finds the directly affected artifacts: those that read a changed file, or that a rule names."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from topology.affected.change import Change, Reason, is_within, shown
from topology.affected.diff import Effect, Revision
from topology.affected.owners import Owner, Owners
from topology.graph.units import Node
from topology.model.affected_rules import EVERY, PathRule, RuleMatch, matching_rules


class Adapter(Protocol):
    """Maps paths to artifacts that rock does not build itself, such as TheRock's."""

    def match_rules(self, path: str, folder: bool) -> list[RuleMatch]: ...

    def project_of(self, path: str) -> str | None: ...

    def edges(self) -> Iterable[tuple[str, str]]:
        """Pairs of a dependent and what it needs, which the topology may lack."""


@dataclass(frozen=True)
class ChangeSide:
    """The base or the head of a change: its topology, and who owns each file there."""

    revision: Revision
    owners: Owners
    files: frozenset[str]
    """The files of the topology, which are compared by meaning."""
    adapter: Adapter | None = None

    @cached_property
    def root(self) -> str:
        return str(self.revision.topology.root).rstrip("/")

    def match_rules(self, path: str, folder: bool) -> list[RuleMatch]:
        """The rules that match a path. The topology's own come before the adapter's."""
        if not ((self._rules or self.adapter) and is_within(path, self.root)):
            return []
        inside = shown(path, self.root)
        rules, covered = matching_rules(self._rules, inside, folder)
        matches = [self._rules[rule] for rule in rules]
        return (
            matches
            if covered or not self.adapter
            else matches + self.adapter.match_rules(inside, folder)
        )

    def has_owner(self, path: str, folder: bool) -> bool:
        readers = self.owners.of_folder(path) if folder else self.owners.of_file(path)
        return path in self.files or bool(list(readers)) or bool(self.match_rules(path, folder))

    @cached_property
    def _rules(self) -> dict[PathRule, RuleMatch]:
        topology = self.revision.topology
        affected, rules = topology.document.affected, dict[PathRule, RuleMatch]()
        for number, rule in enumerate((*affected.rules, PathRule(affected.ignore)), 1):
            build, test = (
                tuple(each if each == EVERY else topology.resolve(each) for each in names)
                for names in (rule.build, rule.test)
            )
            if rule.paths:
                rules.setdefault(rule, RuleMatch(build, test, f"rule {number} of [affected]"))
        return rules


class DirectImpact:
    """The directly affected nodes by effect, each with the first reason that was found."""

    def __init__(self, head: ChangeSide) -> None:
        self.found: dict[Effect, dict[Node, Reason]] = {effect: {} for effect in Effect}
        self.everything: list[Reason] = []
        self.outside: list[str] = []
        """Files outside the workspace that nothing in it reads."""
        self.inferred = False
        self._head = head
        self._seen: set[int | RuleMatch] = set()
        self._nodes: dict[str, list[Node]] = defaultdict(list)
        for node in head.revision.tables:
            self._nodes[node.name].append(node)
            self._nodes[EVERY].append(node)

    def add(self, node: Node, effect: Effect, reason: Reason) -> None:
        if node in self._head.revision.tables:
            self.found[effect].setdefault(node, reason)

    def add_change(self, change: Change, sides: list[ChangeSide]) -> None:
        for paths, folder in ((change.files, False), (change.folders, True)):
            for path in paths:
                known = False
                for side in sides:
                    known |= self._add_path(side, path, folder)
                if not known:
                    self._add_unknown(change, path)
        head = self._head
        if head.adapter or head.revision.topology.document.affected.rules:
            for link in head.owners.links.leading_to(change.files + change.folders):
                for match in head.match_rules(link, False):
                    self._add_match(match, link)
        # With a base commit, the diff already shows the files that a .gitignore hides or reveals.
        git_files = ("/.gitattributes", *(() if change.base else ("/.gitignore",)))
        for path in (each for each in change.files if each.endswith(git_files)):
            around = head.owners.of_folder(path.rpartition("/")[0])
            self._add_owners(around, path, ", or files that it governs")

    def add_ignored(self, change: Change, files_in: Callable[[str], Iterable[str]]) -> None:
        owners, remark = self._head.owners, ", which git ignores and so cannot compare"
        gitignores = {
            each.rpartition("/")[0] for each in change.files if each.endswith("/.gitignore")
        }
        for path in change.ignored:
            self._add_owners(owners.of_ignored(path), path, remark)
            if any(is_within(path, folder) for folder in gitignores):
                readers = owners.of_file(path, may_be_folder=True)
                self._add_owners(readers, path, ", unless .gitignore now hides it")
            for folder in owners.ignored_search_paths(path):
                for file in files_in(folder):
                    self._add_owners(owners.of_file(file, ignored=True), file, remark)

    def _add_path(self, side: ChangeSide, path: str, folder: bool) -> bool:
        owners = side.owners
        if folder:
            known = self._add_owners(owners.of_folder(path), path, ", where anything may differ")
        else:
            known = self._add_owners(owners.of_file(path), path)
            if owners.has_inputs_below(path):
                known |= self._add_owners(owners.below(path), path)
        if path in side.files:
            return True
        for match in side.match_rules(path, folder):
            self._add_match(match, path)
            known = True
        return known

    def _add_owners(self, groups: Iterator[list[Owner]], path: str, remark: str = "") -> bool:
        known = False
        for readers in groups:
            known = True
            if id(readers) not in self._seen:
                self._seen.add(id(readers))
                file = shown(path, self._head.root)
                for node, how, tests_only in readers:
                    effect = Effect.TEST if tests_only else Effect.BUILD
                    self.add(node, effect, Reason(f"reads {file} {how}{remark}", file))
        return known

    def _add_match(self, match: RuleMatch, path: str) -> None:
        if match in self._seen:
            return
        self._seen.add(match)
        self.inferred |= match.inferred
        file = shown(path, self._head.root)
        if EVERY in match.build:
            cause = f"{file} feeds every artifact, by {match.rule}"
            self.everything.append(Reason(cause, file, match.inferred))
            return
        for names, effect, verb in (
            (match.build, Effect.BUILD, "is built from"),
            (match.test, Effect.TEST, "is tested with"),
        ):
            reason = Reason(f"{verb} {file}, by {match.rule}", file, match.inferred)
            for node in (node for name in names for node in self._nodes[name]):
                self.add(node, effect, reason)

    def _add_unknown(self, change: Change, path: str) -> None:
        head, file = self._head, shown(path, self._head.root)
        if change.component:
            readers = head.owners.of_folder(change.component.folder)
            if self._add_owners(readers, path, ", or may: no artifact names it"):
                return
        if change.component or is_within(path, head.root):
            self.everything.append(Reason(f"nobody owns {file}, and nothing ignores it", file))
        else:
            self.outside.append(file)
