"""Scans a unit's inputs in the topology, on disk and on the host, and computes its build key."""

import os
import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tasks.cache.results import Result
from tasks.fs.digests import digest_value
from tasks.host import packages
from tasks.host.files import own_folders
from tasks.host.plugins import plugin_parts
from tasks.host.toolchain import BUNDLED, Tools, find_tools
from tasks.keys.key import Key, Kind, declared_parts
from tasks.recipes import likely_system
from tasks.secret import Secret, revealed
from tasks.sources.prepare import Sources, source_in_copy
from tasks.sources.snapshot import Snapshot, file_digest, snapshot
from tasks.sources.version_stamp import stamp_of
from tasks.statcache.cache import StatCache
from tasks.statcache.git import git, repository_of
from tasks.workspace.workspace import Workspace
from topology.graph.inputs import input_paths
from topology.graph.units import Unit, walk
from topology.model.artifacts import Artifact, System
from topology.model.plugins import RECIPES

_SYSTEM_FOLDERS = ("/usr/bin", "/bin", "/usr/sbin", "/sbin")
_NOT_FETCHED = "not fetched yet"
"""The version stamp of a commit before its fetch step. No result has a key with it."""


@dataclass(frozen=True)
class UnitInputs:
    """A unit's inputs, apart from its dependencies."""

    files: Snapshot
    patches: dict[str, str]
    patched: tuple[str, ...]
    """The files that the patches change."""
    system: System
    tools: Tools
    passed: dict[str, Secret | str]
    """The variables that come from outside the topology."""
    parts: dict[str, str]
    recipe: str
    """A digest of the parts, but for the files that a footprint covers."""


def host_parts(table: Artifact, tools: Tools, stat_cache: StatCache) -> dict[str, str]:
    """The parts of a key that say what is installed on the machine."""
    versions = packages.installed(stat_cache) if table.host_packages else {}
    return {
        **{Kind.TOOLCHAIN.part(name): digest for name, digest in tools.fingerprint.items()},
        **{Kind.HOST_PACKAGE.part(name): versions.get(name, "") for name in table.host_packages},
        **plugin_parts(RECIPES, table.build.system, stat_cache),
    }


def _tool_folders(tools: Tools, root: Path) -> dict[str, str]:
    """Of the tools outside the system's folders. An equal program elsewhere uses other files."""
    places = {os.path.realpath(root): "", **{path: name for name, path in own_folders().items()}}
    folders = {}
    for name, (program, *_) in tools.commands.items():
        folder = os.path.realpath(os.path.dirname(program))
        if folder not in _SYSTEM_FOLDERS and name not in BUNDLED:
            top = next((each for each in places if f"{folder}/".startswith(f"{each}/")), "")
            folders[name] = places.get(top, "") + folder.removeprefix(top)
    return folders


def _patched_files(patch: Path) -> list[str]:
    return re.findall(r'(?m)^\+\+\+ "?[^/\n]*/([^\t\r\n"]+)', os.fsdecode(patch.read_bytes()))


class InputScanner:
    def __init__(self, workspace: Workspace, sources: Sources) -> None:
        self._sources = sources
        self._root = workspace.root
        self._selection = workspace.selection
        self._stat_cache = workspace.stat_cache
        self._inputs: dict[Unit, UnitInputs] = {}

    def inputs(self, unit: Unit, rescan: bool = False) -> UnitInputs:
        known = self._inputs.get(unit)
        if rescan or not known or known.passed.get("ROCK_VERSION") == _NOT_FETCHED:
            self._inputs[unit] = self._scan(unit, rescan)
        return self._inputs[unit]

    def key(self, unit: Unit, results: Mapping[Unit, Result]) -> Key:
        """`results` must hold the result of every unit in this unit's prefix."""
        selection = self._selection
        prefix = {each: results[each] for each in selection.prefix(unit)}
        # The build may run a tool, so every byte of the libraries that the tool loads counts.
        tools = [each.node for each, result in prefix.items() if result.has_tools]
        loaded = set(walk(tools, selection.edges.runtime.__getitem__))
        parts = dict(self.inputs(unit).parts)
        for each, result in prefix.items():
            interface = "" if each.node in loaded else result.interface
            parts[Kind.DEPENDENCY.part(each.name_for(unit))] = interface or result.tree
        return Key(parts)

    def _scan(self, unit: Unit, rescan: bool) -> UnitInputs:
        root, table, stat_cache = self._root, self._selection.table(unit), self._stat_cache
        paths = input_paths(table)
        files = snapshot(root, paths, stat_cache, rescan)
        patches = {path: file_digest(root / path, stat_cache, rescan) for path in paths.patches}
        patched = tuple(name for path in patches for name in _patched_files(root / path))
        system = likely_system(root, table)
        tools = find_tools(table, root, stat_cache, system)
        passed = dict[str, Secret | str](stat_cache.secrets(table.build.pass_env))

        parts = declared_parts(unit, table) | host_parts(table, tools, stat_cache)
        parts[Kind.PLATFORM.part()] = f"{self._selection.choices.platform} {platform.machine()}"
        parts[Kind.SOURCE.part()] = digest_value([files.digest, source_in_copy(table.source)])
        if patches:
            parts[Kind.PATCHES.part()] = digest_value(list(patches.values()))
        if image := self._selection.choices.profile.image:
            parts[Kind.IMAGE.part()] = image
        for name, value in revealed(passed).items():
            parts[Kind.VARIABLE.part(f"{name} (passed)")] = digest_value(value)
        if table.build.version_stamp:
            passed |= (stamp := self._stamp(table))
            parts[Kind.STAMP.part()] = f"{stamp['ROCK_VERSION']} ({digest_value(stamp)[:12]})"
        if len(table.build.options) > 1 and system != "cmake":  # CMake gets them sorted.
            parts[Kind.RECIPE.part("order of options")] = " ".join(table.build.options)
        if folders := _tool_folders(tools, root):
            parts[Kind.TOOLCHAIN.part("folders")] = digest_value(folders)
        # A patched folder is prepared as a whole, so no footprint names its files.
        is_prepared = bool(patches and table.source and not table.source.pinned)
        place = {} if is_prepared else {Kind.SOURCE.part(): source_in_copy(table.source)}
        recipe = digest_value(parts | place)
        return UnitInputs(files, patches, patched, system, tools, passed, parts, recipe)

    def _stamp(self, table: Artifact) -> dict[str, str]:
        source = table.source
        if source and source.pinned:
            return self._sources.stamp(source) or {"ROCK_VERSION": _NOT_FETCHED}
        self._stat_cache.complete = False
        folder = (self._root / (source.path or "" if source else "")).resolve()
        if repository_of(folder) is None:
            return {"ROCK_VERSION": "unknown"}
        stamp = stamp_of(partial(git, folder), "HEAD")
        if git(folder, "status", "--porcelain", "--untracked-files=no"):
            stamp["ROCK_VERSION"] += "-dirty"
        return stamp
