"""The build step under `--from`: restore the result that a manifest names, and build nothing."""

from dataclasses import dataclass

from tasks.build.host_copies import HostCopies
from tasks.build.installed import InstalledTrees
from tasks.build.lookup import CacheLookup
from tasks.build.records import Records
from tasks.cache.run_manifest import Outputs
from tasks.keys.key import Key, Kind
from tasks.steps.events import Outcome
from tasks.steps.step import Context, StepFailed
from topology.graph.units import Selection, Unit


@dataclass(frozen=True)
class ManifestRestorer:
    selection: Selection
    given: Outputs
    host_copies: HostCopies
    records: Records
    installed: InstalledTrees

    def look_up(self, unit: Unit) -> CacheLookup:
        file, record = self.given.exactly(unit)
        result = record.value
        built = result.parts.get(Kind.TOOLCHAIN.part("host"))
        if built != (wanted := self.selection.table(unit).build.toolchain.host):
            raise StepFailed(
                f"{file} has {unit} for {built or 'the build machine'}, "
                f"and this run is for {wanted or 'the build machine'}",
                "use the profile of the run that wrote it",
            )
        own = self.records.read(unit)
        here = own and own.value == result and self.installed.is_usable(unit, result)
        reason = f"{file} names it"
        return CacheLookup("up-to-date" if here else "cached", reason, Key(result.parts), record)

    def build_unit(self, unit: Unit, _context: Context) -> Outcome:
        found = self.look_up(unit)
        assert found.record and found.result
        if found.status == "cached":
            self.records.withdraw(unit)
            self.installed.tree(unit, found.result)
            self.records.write(unit, found.record)
        self.host_copies.check(unit.name, self.selection.table(unit), found.result)
        self.installed.results[unit] = found.result
        return found.outcome()
