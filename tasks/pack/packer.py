"""Packs the units that a run has built."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tasks.build.installed import InstalledTrees
from tasks.cache.archive import Damaged
from tasks.cache.store import Store
from tasks.fs.files import empty_folder, remove
from tasks.pack import flatten
from tasks.pack.components import PackageContents, descriptor_of, overlaps, split
from tasks.pack.debug_info import add_split_dwarf, has_split_dwarf, split_debug
from tasks.pack.tarballs import Tarball
from tasks.workspace.workspace import Workspace
from topology.errors import RockError
from topology.graph.units import Unit
from topology.wording import few

# Each archive may use every core, or about 100 MiB of memory with xz.
_MAX_AT_ONCE = 4


@dataclass
class PackResult:
    archives: list[tuple[Tarball, str]] = field(default_factory=list)
    """Each archive with its SHA-256."""
    unclaimed: dict[Unit, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Packer:
    """Created before the build, so that a bad request fails before anything is compiled."""

    def __init__(
        self,
        workspace: Workspace,
        installed: InstalledTrees,
        store: Store,
        jobs: int,
        flat_folder: Path | None,
    ) -> None:
        self._workspace = workspace
        self._installed = installed
        self._store = store
        self._jobs = jobs
        selection = workspace.selection
        self._tables = {u: selection.table(u) for u in selection.units if u in selection.wanted}
        self._descriptors = {
            unit: descriptor_of(workspace.root, unit.name, table)
            for unit, table in self._tables.items()
            if not flat_folder
        }
        if flat_folder:
            flatten.require_empty(flat_folder)
            self._require_one_unit_per_artifact()

    def _require_one_unit_per_artifact(self) -> None:
        first: dict[str, Unit] = {}
        for unit in self._tables:
            if (other := first.setdefault(unit.name, unit)) != unit:
                raise RockError(
                    f"one folder cannot hold both {other} and {unit}",
                    "choose with --target, --variant or --only",
                )

    def flatten(self, folder: Path) -> PackResult:
        packages, result = self._packages()
        result.warnings += flatten.portability_warnings(packages, self._installed.results)
        flatten.flatten(packages, folder)
        return result

    def pack(self, folder: Path, compression: str, replace: bool) -> PackResult:
        packages, result = self._packages()
        records = self._workspace.paths.root / "packed"
        scratch, stop = records / "scratch", threading.Event()
        empty_folder(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        pool = ThreadPoolExecutor(min(_MAX_AT_ONCE, self._jobs))
        try:
            tarballs = [
                tarball
                for number, package in enumerate(packages)
                for tarball in self._tarballs(package, scratch / str(number), compression, result)
            ]
            _require_unique_names(tarballs)
            checksums = pool.map(
                lambda each: each.publish(folder, records, replace, stop), tarballs
            )
            result.archives += zip(tarballs, checksums, strict=True)
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
            remove(scratch)
        return result

    def _packages(self) -> tuple[list[PackageContents], PackResult]:
        tree = self._installed.tree
        packages = [
            PackageContents.of(unit, table, tree(unit)) for unit, table in self._tables.items()
        ]
        return packages, PackResult(warnings=list(overlaps(packages)))

    def _tarballs(
        self, package: PackageContents, scratch: Path, compression: str, result: PackResult
    ) -> list[Tarball]:
        table, descriptor = self._tables[package.unit], self._descriptors[package.unit]
        if table.pack.split_debug and (not descriptor or "dbg" in descriptor.rules):
            info = self._installed.results[package.unit].compile_info
            try:
                if info and has_split_dwarf(package):
                    add_split_dwarf(package, info, self._store, scratch / "dwo")
            except Damaged as error:
                result.warnings.append(f"the .dwo files of {package.unit} are lost: {error}")
            split_debug(package, scratch)
        parts = split(package, table, descriptor)
        if parts.unclaimed:
            result.unclaimed[package.unit] = parts.unclaimed
            where = table.pack.descriptor or f"[artifacts.{package.unit.name}.pack]"
            result.warnings.append(
                f"no component of {package.unit} claims {few(parts.unclaimed)}, "
                f"so no archive has that; say where it belongs in {where}"
            )
        return [
            Tarball(package, component, parts.base, paths, compression)
            for component, paths in parts.components.items()
        ]


def _require_unique_names(tarballs: list[Tarball]) -> None:
    first: dict[str, Unit] = {}
    for each in tarballs:
        if (other := first.setdefault(each.name, each.package.unit)) != each.package.unit:
            message = f"{other} and {each.package.unit} would both be packed as {each.name}"
            raise RockError(message, "pack them into two folders, with --only")
