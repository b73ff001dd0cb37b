"""For `rock test --filter`: compiles only the programs of the chosen cases, and installs nothing.

A test may use a file that its command does not name. So if a program looks for something that a
whole build might have given it, its result is dropped, and it runs again after a whole build.
"""

import posixpath
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from msgspec import structs

from tasks.build.goals import GoalBuilder
from tasks.build.inplace.ninja import NinjaDirectory, Unreadable
from tasks.build.lookup import ResultFinder
from tasks.cache.results import Result
from tasks.fs.digests import digest_value
from tasks.keys.footprint import NAMES, display
from tasks.recipes.build_env import BuildEnv
from tasks.steps.events import Outcome
from tasks.steps.step import Context, Replan, Step
from tasks.test.build_trees import BuildTrees
from tasks.test.cases import any_failed
from tasks.test.footprints import PREFIX, UNIT, Usage
from tasks.test.keys import SuiteKeys
from tasks.test.runners.ctest_graph import outputs_of_cases
from tasks.test.test_env import ShardReport
from topology.graph.units import Unit
from topology.testing.filters import matches_filters
from topology.testing.plan import SuitePlan, prefix_units
from topology.wording import few


@dataclass(frozen=True)
class PartialBuild:
    result: Result
    """Stands for the build in the keys of suites. It names no stored tree."""
    omitted: frozenset[str]
    """The paths, as in a footprint, of the outputs that were not built."""
    installable: frozenset[str]
    """The names of the files that an install could have copied."""

    def missed_by(self, usage: Usage, in_prefix: frozenset[str]) -> str | None:
        """A path that a program used, and that a whole build might have changed."""
        names = set(map(posixpath.basename, self.omitted))
        listed = {posixpath.dirname(path) + NAMES for path in self.omitted}
        for path in usage.files:
            tree, _, inside = path.partition("//")[0].partition("/")
            name = posixpath.basename(inside)
            if tree == PREFIX and inside not in in_prefix:
                if name in names or name in self.installable:
                    return path
            elif path in listed or f"{tree}/{inside}" in self.omitted:
                return path
        return None


def narrowable_suites(plans: Sequence[SuitePlan], keys: SuiteKeys) -> dict[Unit, list[SuitePlan]]:
    """The suites of each unit that the run needs only for ctest in its build tree."""
    selection = keys.workspace.selection
    needed = {each for unit in selection.units for each in selection.prefix(unit)}
    suites: dict[Unit, list[SuitePlan]] = {}
    for plan in (each for each in plans if not each.excluded):
        needed.update(unit for unit in keys.units(plan) if unit != plan.unit)
        suite = plan.suite
        if (suite.kind, suite.tree) == ("ctest", "build") and "$" not in (suite.directory or ""):
            suites.setdefault(plan.unit, []).append(plan)
        elif suite.kind != "install":
            needed.add(plan.unit)
    return {unit: own for unit, own in suites.items() if unit not in needed}


class PartialBuilds:
    def __init__(
        self,
        finder: ResultFinder,
        builder: GoalBuilder,
        build_trees: BuildTrees,
        filters: tuple[str, ...],
        suites: Mapping[Unit, Sequence[SuitePlan]],
    ) -> None:
        self.made: dict[Unit, PartialBuild] = {}
        self._finder = finder
        self._builder = builder
        self._build_trees = build_trees
        self._filters = filters
        self._suites = dict(suites)

    def narrowed(self, step: Step) -> Step:
        if step.id.kind != "build" or step.id.unit not in self._suites:
            return step
        return replace(step, action=partial(self._build, step))

    def check(self, plan: SuitePlan, report: ShardReport) -> None:
        """Raise `Replan` if a run in a partial build may differ from one in a whole build."""
        unit, workspace = plan.unit, self._finder.workspace
        if not (build := self.made.get(unit)):
            return
        installed = self._finder.installed
        _, *members = prefix_units(workspace.topology, workspace.selection, plan)
        in_prefix = frozenset(path for each in members for path in installed.tree(each).manifest)
        for usage in report.usage.values():
            if path := build.missed_by(usage, in_prefix):
                cause = f"a test looked for {display(path)}"
            elif usage.unknown and any_failed(report.results):
                cause = f"a test failed, and rock cannot tell what it used: {usage.unknown}"
            else:
                continue
            self._suites.pop(unit, None)
            raise Replan(f"building all of {unit}, since {cause}")

    def _build(self, step: Step, context: Context) -> Outcome:
        unit, finder = step.id.unit, self._finder
        if self.made.pop(unit, None):
            self._build_trees.release(unit)
        can_narrow = unit in self._suites and finder.scanner.inputs(unit).system == "cmake"
        if not can_narrow or finder.look_up(unit, finder.installed.results).result:
            return step.action(context)
        self._builder.build(unit, (), context)
        env = self._builder.requests.build_env(unit)
        ninja = NinjaDirectory(env.build, env.tools.commands["ninja"][0])
        if not (programs := self._programs(unit, env, ninja)):
            return step.action(context)
        goals = (*programs, *_custom_commands(ninja, env.table.build.goals or ["all"]))
        outcome = self._builder.build(unit, goals, context)
        key = finder.scanner.key(unit, finder.installed.results)
        marks = self._build_trees.adopt(unit, env).marks
        self.made[unit] = PartialBuild(
            Result(key=key.digest, parts=dict(key.parts), tree=digest_value(goals)),
            frozenset(
                f"{UNIT}{unit.name}/build/{output}"
                for output in ninja.outputs
                if f"build/{output}" not in marks and not output.endswith(".o")
            ),
            frozenset(
                posixpath.basename(p) for p, mark in marks.items() if not stat.S_ISDIR(mark[0])
            ),
        )
        reason = f"only {few(programs)}, for --filter; nothing is installed"
        return structs.replace(outcome, reason=reason, mode="incremental")

    def _programs(self, unit: Unit, env: BuildEnv, ninja: NinjaDirectory) -> list[str]:
        """Empty if ctest cannot say."""
        try:
            outputs = {str(env.build / output): output for output in ninja.outputs}
        except Unreadable:
            return []
        is_wanted, named = partial(matches_filters, self._filters), set()
        for plan in self._suites[unit]:
            folder = env.build / (plan.suite.directory or "")
            found = outputs_of_cases(folder, is_wanted, outputs, env.environment)
            if found is None:
                return []
            named |= found
        return sorted(outputs[path] for path in named)


def _custom_commands(ninja: NinjaDirectory, goals: Sequence[str]) -> list[str]:
    """Those that a whole build runs for their own sake. They may write files that no rule names."""
    seen, phony = set(goals), list(goals)
    while phony := [each for each in phony if ninja.rules.get(each) == "phony"]:
        inputs = ninja.inputs_of(phony)
        phony = list(inputs - seen)
        seen |= inputs
    return sorted(each for each in seen if ninja.rules.get(each, "").startswith("CUSTOM_COMMAND"))
