"""A workspace, with the units that a command has selected in it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tasks.statcache.cache import StatCache
from tasks.workspace.paths import WorkspacePaths
from topology.graph.units import Selection, Unit
from topology.model.artifacts import Topology


@dataclass(frozen=True)
class Workspace:
    topology: Topology
    selection: Selection
    stat_cache: StatCache

    @property
    def root(self) -> Path:
        return self.topology.root

    @cached_property
    def paths(self) -> WorkspacePaths:
        return WorkspacePaths(self.root)

    def folder(self, unit: Unit) -> Path:
        """Holds the unit's record, installed tree, source copy and build directory."""
        return self.paths.unit(unit, self.selection.choices)
