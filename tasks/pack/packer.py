"""Ships what a run has built."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tasks.build.installed import InstalledTrees
from tasks.fs.files import empty_folder, remove
from tasks.pack import flatten
from tasks.pack.components import Parcel, descriptor_of, overlaps, split
from tasks.pack.debug_info import split_debug
from tasks.pack.tarballs import Tarball
from tasks.workspace.workspace import Workspace
from topology.errors import RockError
from topology.graph.units import Unit
from topology.wording import few

# Each may take every core, or some 100 MiB for xz.
_MOST_AT_ONCE = 4


@dataclass
class Shipment:
    archives: list[tuple[Tarball, str]] = field(default_factory=list)
    """Each with its SHA-256."""
    unclaimed: dict[Unit, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Shipper:
    """Made before the build, so that what it refuses costs no compile."""

    def __init__(
        self, workspace: Workspace, installed: InstalledTrees, jobs: int, flat_folder: Path | None
    ) -> None:
        self._workspace = workspace
        self._installed = installed
        self._jobs = jobs
        selection = workspace.selection
        self._tables = {u: selection.table(u) for u in selection.units if u in selection.wanted}
        self._descriptors = {
            unit: descriptor_of(workspace.root, unit.name, table)
            for unit, table in self._tables.items()
            if not flat_folder
        }
        if flat_folder:
            flatten.refuse_occupied(flat_folder)
            self._refuse_rivals()

    def _refuse_rivals(self) -> None:
        first: dict[str, Unit] = {}
        for unit in self._tables:
            if (other := first.setdefault(unit.name, unit)) != unit:
                raise RockError(
                    f"one folder cannot hold both {other} and {unit}",
                    "choose with --target, --variant or --only",
                )

    def flatten(self, folder: Path) -> Shipment:
        parcels, shipment = self._parcels()
        shipment.warnings += flatten.hindrances(parcels, self._installed.results)
        flatten.flatten(parcels, folder)
        return shipment

    def pack(self, folder: Path, compression: str, replace: bool) -> Shipment:
        parcels, shipment = self._parcels()
        memory = self._workspace.paths.root / "packed"
        scratch, stop = memory / "scratch", threading.Event()
        empty_folder(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        pool = ThreadPoolExecutor(min(_MOST_AT_ONCE, self._jobs))
        try:
            tarballs = [
                tarball
                for number, parcel in enumerate(parcels)
                for tarball in self._tarballs(parcel, scratch / str(number), compression, shipment)
            ]
            _refuse_namesakes(tarballs)
            checksums = pool.map(lambda each: each.publish(folder, memory, replace, stop), tarballs)
            shipment.archives += zip(tarballs, checksums, strict=True)
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
            remove(scratch)
        return shipment

    def _parcels(self) -> tuple[list[Parcel], Shipment]:
        tree = self._installed.tree
        parcels = [Parcel.of(unit, table, tree(unit)) for unit, table in self._tables.items()]
        return parcels, Shipment(warnings=list(overlaps(parcels)))

    def _tarballs(
        self, parcel: Parcel, scratch: Path, compression: str, shipment: Shipment
    ) -> list[Tarball]:
        table, descriptor = self._tables[parcel.unit], self._descriptors[parcel.unit]
        if table.pack.split_debug and (not descriptor or "dbg" in descriptor.rules):
            split_debug(parcel, scratch)
        parts = split(parcel, table, descriptor)
        if parts.unclaimed:
            shipment.unclaimed[parcel.unit] = parts.unclaimed
            place = table.pack.descriptor or f"[artifacts.{parcel.unit.name}.pack]"
            shipment.warnings.append(
                f"no component of {parcel.unit} claims {few(parts.unclaimed)}, "
                f"so no archive has that; say where it belongs in {place}"
            )
        return [
            Tarball(parcel, component, parts.base, paths, compression)
            for component, paths in parts.components.items()
        ]


def _refuse_namesakes(tarballs: list[Tarball]) -> None:
    first: dict[str, Unit] = {}
    for each in tarballs:
        if (other := first.setdefault(each.name, each.parcel.unit)) != each.parcel.unit:
            message = f"{other} and {each.parcel.unit} would both be packed as {each.name}"
            raise RockError(message, "pack them into two folders, with --only")
