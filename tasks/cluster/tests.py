"""Lists and runs test shards on workers."""

from dataclasses import dataclass, replace
from pathlib import Path

from tasks.build.request import RequestFactory
from tasks.cluster import machine
from tasks.cluster.builds import ClusterExecutor
from tasks.cluster.protocol import TestRequest, WorkerRequirements
from tasks.cluster.scheduler import StepNeeds
from tasks.fs.synced_dir import Supply
from tasks.host import gpus
from tasks.steps.step import Context, StepFailed
from tasks.test.keys import SuiteKeys, reads_source
from tasks.test.test_env import LOG, Shard, ShardReport
from topology.testing.plan import SuitePlan


@dataclass(frozen=True)
class ClusterTests:
    keys: SuiteKeys
    requests: RequestFactory
    workers: ClusterExecutor

    def can_take(self, plan: SuitePlan) -> bool:
        installed = self.workers.installed
        trees = map(installed.reference, self.keys.units(plan))
        if bound := next((each.unit for each in trees if each.bound), None):
            why = f"the tree of {bound} holds a path of this workspace"
        elif self.keys.workspace.selection.table(plan.unit).build.toolchain.host:
            why = "only this machine's emulator is in its key"
        elif plan.suite.tree == "build" and not installed.can_rebuild:
            why = "it needs the build tree, and --from builds nothing"
        else:
            return True
        cards = [each for each in gpus.of_this_machine() if each.target == plan.gpu]
        if plan.gpu and len(cards) < plan.suite.requires.count:
            raise StepFailed(f"no worker can take it, since {why}; and its GPU is on a worker")
        return False

    def execute(
        self,
        plan: SuitePlan,
        shard: Shard,
        supply: Supply,
        folder: Path,
        reason: str,
        context: Context,
    ) -> ShardReport:
        requests, workers, suite = self.requests, self.workers, plan.suite
        build, needs = None, StepNeeds(WorkerRequirements({}))
        if suite.tree == "build":
            build, needs = workers.for_worker(requests.repeat(plan.unit, reason, context), context)
        prepared = requests.source_files(plan.unit, context).prepared if reads_source(suite) else ""
        files = workers.upload_files(
            f"{plan.unit.node} {plan.name}", shard.files, supply, prepared, context
        )
        prefix = tuple(map(workers.installed.reference, self.keys.prefix(plan)))
        workers.upload_trees(prefix, context)
        place = str(folder.relative_to(workers.local.root))
        task = TestRequest(replace(shard, files={}), place, files, prefix, build)
        with_own_python = suite.kind == "pytest" and not suite.python
        facts = machine.to_test(with_own_python, suite.runner, self.keys.workspace.stat_cache)
        parts = {**needs.requirements.parts, **facts}
        requirements = replace(needs.requirements, parts=parts, runner=suite.runner)
        needs = replace(needs, requirements=requirements, gpu=plan.gpu, cards=suite.requires.count)
        report: ShardReport = workers.cluster.perform(task, needs, reason, folder / LOG, context)
        return report
