"""Has shards listed and run on workers."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tasks.cache.archive import Damaged
from tasks.cluster import machine
from tasks.cluster.builds import ClusterMaker
from tasks.cluster.protocol import Compile, Demand, Examine
from tasks.cluster.scheduler import Claim
from tasks.engine.session import Session
from tasks.host import gpus
from tasks.keys.key import Key
from tasks.sources.snapshot import SourceChanged
from tasks.steps.step import Context, Replan, StepFailed
from tasks.test.cases import Case, CaseResult
from tasks.test.local import LocalHost
from tasks.test.results_cache import SuiteKeys, reads_source
from tasks.test.test_env import LOG
from topology.testing.plan import SuitePlan, tested_with


class ClusterHost(LocalHost):
    """What can work only in this workspace is left to it."""

    def __init__(self, session: Session, keys: SuiteKeys, maker: ClusterMaker) -> None:
        super().__init__(session, keys)
        self._maker = maker

    def list_cases(
        self, plan: SuitePlan, folder: Path, reason: str, context: Context
    ) -> list[Case]:
        if self._stays(plan):
            return super().list_cases(plan, folder, reason, context)
        return list(self._examine(plan, None, folder, reason, context))

    def run(
        self, plan: SuitePlan, cases: list[Case], folder: Path, reason: str, context: Context
    ) -> list[CaseResult]:
        if self._stays(plan):
            return super().run(plan, cases, folder, reason, context)
        return list(self._examine(plan, cases, folder, reason, context))

    def _stays(self, plan: SuitePlan) -> bool:
        if held := self._maker.held_here(self._keys.units(plan)):
            why = f"the tree of {held} holds a path of this workspace"
        elif plan.suite.tree == "build" and self._session.exchange.given:
            why = "it needs the build tree, and --from builds nothing"
        else:
            return False
        cards = [each for each in gpus.of_this_machine() if each.target == plan.gpu]
        if plan.gpu and len(cards) < plan.suite.requires.count:
            raise StepFailed(f"no worker can take it, since {why}; and its GPU is on a worker")
        return True

    def _examine(
        self, plan: SuitePlan, cases: list[Case] | None, folder: Path, reason: str, context: Context
    ) -> Any:
        session, maker, suite = self._session, self._maker, plan.suite
        facts = machine.to_test(suite.kind == "pytest" and not suite.python)
        build, claim = None, Claim(Demand(facts))
        try:
            if suite.tree == "build":
                build, claim = self._build(plan, context)
                demand = replace(claim.demand, parts={**claim.demand.parts, **facts})
                claim = replace(claim, demand=demand)
            shard, supply = self.describe(plan, context)
            prepared = ""
            if reads_source(suite):
                prepared = session.local.prepared(session.builder, plan.unit, context)[0]
            files = maker.send(
                f"{plan.unit.node} {plan.name}", shard.files, supply, prepared, context
            )
        except SourceChanged as moved:
            raise StepFailed(f"{moved} changed during the run", "test again") from None
        except Damaged as error:
            raise Replan(f"the stored source of {plan.unit} is unusable ({error})") from None
        task = Examine(
            shard=replace(shard, files={}, cases=tuple(cases or ())),
            folder=maker.relative(folder),
            files=files,
            prefix=maker.trees(tested_with(session.topology, session.selection, plan), context),
            gpu=plan.gpu,
            listing=cases is None,
            build=build,
        )
        claim = replace(claim, gpu=plan.gpu, cards=suite.requires.count)
        return maker.cluster.perform(task, claim, reason, folder / LOG, context)

    def _build(self, plan: SuitePlan, context: Context) -> tuple[Compile, Claim]:
        key = Key(self._session.builder.results[plan.unit].parts)
        return self._maker.compile(plan.unit, key, context)
