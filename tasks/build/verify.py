"""`--verify`: makes a clean build of a unit, and compares its install with the unit's result."""

from dataclasses import dataclass, replace

from msgspec import structs

from tasks.build.execute import LocalExecutor
from tasks.build.installed import InstalledTrees
from tasks.build.pipeline import replanning_on_loss
from tasks.build.records import Records
from tasks.build.relocate import relocate
from tasks.build.request import RequestFactory
from tasks.cache.results import RESULTS, Result
from tasks.fs import manifests
from tasks.steps.events import Outcome
from tasks.steps.step import Context
from topology.graph.units import Unit

_SHOWN = 20
_ONLY_IN = {(True, False): "only in the result", (False, True): "only in the clean build"}


@dataclass(frozen=True)
class Verifier:
    requests: RequestFactory
    executor: LocalExecutor
    records: Records
    installed: InstalledTrees

    def verify(self, unit: Unit, context: Context) -> Outcome:
        result, tree = self.installed.results[unit], self.installed.tree(unit)
        request = replace(self.requests.repeat(unit, "--verify", context), clean=True)
        with replanning_on_loss(request, self.installed):
            job = self.executor.prepare(request)
            stats = self.executor.compile(job, context)
        relocate(job.env, job.prefix.manifest)
        had, clean = tree.manifest, manifests.scan(job.env.install)
        differing = sorted({path for path, _ in had.items() ^ clean.items()})
        if not differing:
            if not result.clean:
                self._promote(
                    unit, structs.replace(result, clean=True, host_files=stats.host_files)
                )
            return Outcome(status="passed", reason="a clean build gives the same tree")

        self.records.forget(unit, result)
        if result.clean:
            self.executor.store.drop(self.executor.store.path(RESULTS, result.name))
        lines = [f"{p}: {_ONLY_IN.get((p in had, p in clean), 'differs')}" for p in differing]
        return Outcome(
            status="failed",
            reason=f"a clean build differs in {len(differing)} of its files",
            excerpt="\n".join(lines[:_SHOWN]),
            hint=f"compare {tree.path} with {job.env.install}; "
            "the build reads something undeclared, or is not reproducible",
            details={"differing": differing},
        )

    def _promote(self, unit: Unit, result: Result) -> None:
        """The result is now known to be that of a clean build, so it may be shared."""
        self.records.write(unit, result, self.requests.scanner.inputs(unit).files)
        self.installed.share(unit, result)
