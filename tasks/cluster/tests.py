"""Lists and runs test shards on workers."""

from dataclasses import replace
from pathlib import Path

from tasks.build.execute import LocalExecutor
from tasks.build.request import RequestFactory
from tasks.cluster import machine
from tasks.cluster.builds import ClusterExecutor
from tasks.cluster.protocol import TestRequest, WorkerRequirements
from tasks.cluster.scheduler import StepNeeds
from tasks.host import gpus
from tasks.steps.step import Context, StepFailed
from tasks.test.footprints import TestedFiles
from tasks.test.keys import SuiteKeys, reads_source
from tasks.test.local import LocalTestExecutor, translating_errors
from tasks.test.shards import ShardWork
from tasks.test.test_env import LOG, ShardReport
from topology.testing.plan import SuitePlan, prefix_units


class ClusterTestExecutor(LocalTestExecutor):
    """Falls back to this machine for a suite that can only run in this workspace."""

    def __init__(
        self,
        keys: SuiteKeys,
        requests: RequestFactory,
        local: LocalExecutor,
        can_build: bool,
        workers: ClusterExecutor,
    ) -> None:
        super().__init__(keys, requests, local, can_build)
        self._workers = workers

    def tested_files(self, plan: SuitePlan, context: Context) -> TestedFiles | None:
        """A build tree on a worker cannot be looked at from here."""
        is_remote_tree = plan.suite.tree == "build" and not self._must_run_locally(plan)
        return None if is_remote_tree else super().tested_files(plan, context)

    def _must_run_locally(self, plan: SuitePlan) -> bool:
        installed = self._requests.installed
        trees = map(installed.reference, self._keys.units(plan))
        if bound := next((each.unit for each in trees if each.bound), None):
            why = f"the tree of {bound} holds a path of this workspace"
        elif self._keys.selection.table(plan.unit).build.toolchain.host:
            why = "only this machine's emulator is in its key"
        elif plan.suite.tree == "build" and not self._can_build:
            why = "it needs the build tree, and --from builds nothing"
        else:
            return False
        cards = [each for each in gpus.of_this_machine() if each.target == plan.gpu]
        if plan.gpu and len(cards) < plan.suite.requires.count:
            raise StepFailed(f"no worker can take it, since {why}; and its GPU is on a worker")
        return True

    def execute(
        self, plan: SuitePlan, work: ShardWork, folder: Path, reason: str, context: Context
    ) -> ShardReport:
        if self._must_run_locally(plan):
            return super().execute(plan, work, folder, reason, context)
        requests, workers, suite = self._requests, self._workers, plan.suite
        facts = machine.to_test(
            suite.kind == "pytest" and not suite.python, suite.runner, self._keys.stat_cache
        )
        build, needs = None, StepNeeds(WorkerRequirements(facts, runner=suite.runner))
        with translating_errors(plan):
            if suite.tree == "build":
                request = requests.repeat(plan.unit, reason, context)
                build, needs = workers.for_worker(request, context)
                requirements = replace(
                    needs.requirements,
                    parts={**needs.requirements.parts, **facts},
                    runner=suite.runner,
                )
                needs = replace(needs, requirements=requirements)
            shard, supply = self.describe(plan, context)
            prepared = ""
            if reads_source(suite):
                prepared = requests.source_files(plan.unit, context).prepared
            files = workers.upload_files(
                f"{plan.unit.node} {plan.name}", shard.files, supply, prepared, context
            )
        units = prefix_units(self._keys.topology, self._keys.selection, plan)
        prefix = tuple(map(requests.installed.reference, units))
        workers.upload_trees(prefix, context)
        task = TestRequest(
            shard=replace(
                shard, files={}, cases=work.cases or (), listed=work.listed, verbose=work.verbose
            ),
            folder=str(folder.relative_to(self._local.root)),
            files=files,
            prefix=prefix,
            gpu=plan.gpu,
            listing=work.cases is None,
            build=build,
        )
        needs = replace(needs, gpu=plan.gpu, cards=suite.requires.count)
        report: ShardReport = workers.cluster.perform(task, needs, reason, folder / LOG, context)
        return report
