"""What a change touches first hand: the artifacts that read its files, or that a rule names."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from topology.affected.change import Change, Reason, is_within, shown
from topology.affected.diff import Effect, Revision
from topology.affected.owners import Owners, Reader
from topology.graph.units import Node
from topology.model.affected_rules import EVERY, PathRule, RuleMatch, matching_rules


class Adapter(Protocol):
    """Knowledge of artifacts that something other than rock builds."""

    def judge(self, path: str, folder: bool) -> list[RuleMatch]: ...

    def project_of(self, path: str) -> str | None: ...

    def edges(self) -> Iterable[tuple[str, str]]:
        """Pairs of a dependent and what it needs, which the topology may lack."""


@dataclass(frozen=True)
class End:
    """One end of a change, with all that says who owns a file there."""

    revision: Revision
    owners: Owners
    files: frozenset[str]
    """The files of the topology, which are compared by meaning."""
    adapter: Adapter | None = None

    @cached_property
    def root(self) -> str:
        return str(self.revision.topology.root).rstrip("/")

    def judge(self, path: str, folder: bool) -> list[RuleMatch]:
        """What the rules say of a path. The topology's own come before the adapter's."""
        if not ((self._rules or self.adapter) and is_within(path, self.root)):
            return []
        inside = shown(path, self.root)
        rules, settled = matching_rules(self._rules, inside, folder)
        verdicts = [self._rules[rule] for rule in rules]
        return (
            verdicts
            if settled or not self.adapter
            else verdicts + self.adapter.judge(inside, folder)
        )

    def knows(self, path: str, folder: bool) -> bool:
        readers = self.owners.of_folder(path) if folder else self.owners.of_file(path)
        return path in self.files or any(readers) or bool(self.judge(path, folder))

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


class Touches:
    """The first reason found for each effect on each node."""

    def __init__(self, head: End) -> None:
        self.found: dict[Effect, dict[Node, Reason]] = {effect: {} for effect in Effect}
        self.everything: list[Reason] = []
        self.beyond: list[str] = []
        """Files outside the workspace that nothing in it reads."""
        self.inferred = False
        self._head = head
        self._taken: set[int | RuleMatch] = set()
        self._nodes: dict[str, list[Node]] = defaultdict(list)
        for node in head.revision.tables:
            self._nodes[node.name].append(node)
            self._nodes[EVERY].append(node)

    def add(self, node: Node, effect: Effect, reason: Reason) -> None:
        if node in self._head.revision.tables:
            self.found[effect].setdefault(node, reason)

    def add_change(self, change: Change, ends: list[End]) -> None:
        for paths, folder in ((change.files, False), (change.folders, True)):
            for path in paths:
                known = False
                for end in ends:
                    known |= self._add_path(end, path, folder)
                if not known:
                    self._add_unknown(change, path)
        head = self._head
        if head.adapter or head.revision.topology.document.affected.rules:
            for link in head.owners.links.leading_to(change.files + change.folders):
                for verdict in head.judge(link, False):
                    self._add_verdict(verdict, link)
        # Only a comparison says whether there is anything for a .gitignore to hide or show.
        settings = ("/.gitattributes", *(() if change.base else ("/.gitignore",)))
        for path in (each for each in change.files if each.endswith(settings)):
            around = head.owners.of_folder(path.rpartition("/")[0])
            self._add_readers(around, path, ", or files that it governs")

    def add_ignored(self, change: Change, files_in: Callable[[str], Iterable[str]]) -> None:
        owners, remark = self._head.owners, ", which git ignores and so cannot compare"
        lists = {each.rpartition("/")[0] for each in change.files if each.endswith("/.gitignore")}
        for path in change.ignored:
            self._add_readers(owners.of_ignored(path), path, remark)
            if any(is_within(path, folder) for folder in lists):
                self._add_readers(owners.of_file(path), path, ", unless .gitignore now hides it")
            for place in owners.ignored_places(path):
                for file in files_in(place):
                    self._add_readers(owners.of_file(file, ignored=True), file, remark)

    def _add_path(self, end: End, path: str, folder: bool) -> bool:
        owners = end.owners
        if folder:
            known = self._add_readers(owners.of_folder(path), path, ", where anything may differ")
        else:
            known = self._add_readers(owners.of_file(path), path)
            if owners.leads_on(path):
                known |= self._add_readers(owners.below(path), path)
        if path in end.files:
            return True
        for verdict in end.judge(path, folder):
            self._add_verdict(verdict, path)
            known = True
        return known

    def _add_readers(self, groups: Iterator[list[Reader]], path: str, remark: str = "") -> bool:
        known = False
        for readers in groups:
            known = True
            if id(readers) not in self._taken:
                self._taken.add(id(readers))
                file = shown(path, self._head.root)
                for node, how, tests_only in readers:
                    effect = Effect.TEST if tests_only else Effect.BUILD
                    self.add(node, effect, Reason(f"reads {file} {how}{remark}", file))
        return known

    def _add_verdict(self, verdict: RuleMatch, path: str) -> None:
        if verdict in self._taken:
            return
        self._taken.add(verdict)
        self.inferred |= verdict.inferred
        file = shown(path, self._head.root)
        if EVERY in verdict.build:
            cause = f"{file} feeds every artifact, by {verdict.rule}"
            self.everything.append(Reason(cause, file, verdict.inferred))
            return
        for names, effect, verb in (
            (verdict.build, Effect.BUILD, "is built from"),
            (verdict.test, Effect.TEST, "is tested with"),
        ):
            reason = Reason(f"{verb} {file}, by {verdict.rule}", file, verdict.inferred)
            for node in (node for name in names for node in self._nodes[name]):
                self.add(node, effect, reason)

    def _add_unknown(self, change: Change, path: str) -> None:
        head, file = self._head, shown(path, self._head.root)
        if change.component:
            readers = head.owners.of_folder(change.component.folder)
            if self._add_readers(readers, path, ", or may: no artifact names it"):
                return
        if change.component or is_within(path, head.root):
            self.everything.append(Reason(f"nobody owns {file}, and nothing ignores it", file))
        else:
            self.beyond.append(file)
