"""Finds the suites and cases that CI never runs, under any of its profiles, labels and runners."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from msgspec import Struct

from rock.ci.events import policies
from rock.ci.requested import ProfileScope, choices_for, tier_of
from rock.ci.runners import RunnerMatch, RunnerMatcher, Runners
from rock.options.request import Request
from topology.graph.units import Node
from topology.model.artifacts import variants_of
from topology.model.fields import Strings
from topology.model.suites import Suite


class Gap(Struct, frozen=True, kw_only=True):
    artifact: str
    variant: str
    suite: str
    cases: str | None = None
    """A pattern of an exclusion. None is the whole suite."""
    reasons: Strings

    def __str__(self) -> str:
        cases = f" {self.cases}" if self.cases else ""
        return f"{Node(self.artifact, self.variant)}/{self.suite}{cases}"


class Coverage:
    def __init__(self, request: Request, runners: Runners) -> None:
        self._topology = request.topology
        self.profiles = [request.profile] if request.profile else list(policies(self._topology))
        self._matched: dict[tuple[Node, str], list[tuple[str, RunnerMatch]]] = defaultdict(list)
        for name in self.profiles:
            self._add(replace(request, profile=name), runners)
        self.suites = 0
        self.gaps = list(self._gaps())

    def _add(self, request: Request, runners: Runners) -> None:
        choices = choices_for(request, runners, request.platform or "linux", self._topology)
        platforms = map(str.lower, choices.profile.ci.platforms)
        if choices.platform != "linux" or "linux" not in platforms:
            return
        scope = ProfileScope(self._topology, choices)
        selection = scope.select()
        matcher = RunnerMatcher(self._topology, selection, runners, ())
        targets = selection.choices.targets
        nodes = (Node(name, choices.variant_of(name)) for name in sorted(scope.names))
        for run in (run for node in nodes for run in matcher.runs(node, targets)):
            for each in matcher.match(run, targets, tier_of(choices)):
                self._matched[run[0], each.plan.name].append((choices.profile_name, each))

    def _gaps(self) -> Iterator[Gap]:
        """A suite that is identical in several variants is covered by any of them."""
        for name, artifact in self._topology.artifacts.items():
            seen: list[tuple[str, Suite]] = []
            tables = variants_of(artifact)
            for variant, table in tables.items():
                for title, suite in (each for each in table.tests.items() if each not in seen):
                    seen.append((title, suite))
                    self.suites += 1
                    alike = (v for v, other in tables.items() if other.tests.get(title) == suite)
                    matched = [each for v in alike for each in self._matched[Node(name, v), title]]
                    for cases, reasons in _never_run(suite, matched):
                        yield Gap(
                            artifact=name,
                            variant=variant,
                            suite=title,
                            cases=cases,
                            reasons=reasons,
                        )


def _never_run(
    suite: Suite, matched: list[tuple[str, RunnerMatch]]
) -> Iterator[tuple[str | None, Strings]]:
    running = [(profile, each.plan) for profile, each in matched if each.machine]
    if not running:
        reasons = dict.fromkeys(f"{profile}: {each.why_not}" for profile, each in matched)
        yield None, tuple(reasons) or ("no profile of CI builds it on Linux",)
        return
    for pattern in dict.fromkeys(each for rule in suite.exclude for each in rule.cases):
        whys = [(profile, plan.why_excluded(pattern)) for profile, plan in running]
        if all(why for _, why in whys):
            yield pattern, tuple(dict.fromkeys(f"{profile}: {why}" for profile, why in whys))
