"""Gathers the parts of each unit's build key from the topology, the disk and the host."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tasks.cache.results import Result
from tasks.fs.digests import digest_value
from tasks.host import packages
from tasks.host.toolchain import Tools, find_tools
from tasks.keys.key import DEPENDENCY, Key, declared_parts, pin_of
from tasks.sources.prepare import source_place
from tasks.sources.snapshot import Snapshot, file_digest, snapshot
from tasks.statcache.cache import StatCache
from tasks.statcache.git import git, repository_of
from topology.graph.inputs import claims
from topology.graph.units import Selection, Unit, walk
from topology.model.artifacts import Artifact


@dataclass(frozen=True)
class Inputs:
    """A unit's inputs, apart from its dependencies."""

    files: Snapshot
    patches: dict[str, str]
    tools: Tools
    passed: dict[str, str]
    parts: dict[str, str]


def host_parts(table: Artifact, tools: Tools, stat_cache: StatCache) -> dict[str, str]:
    """The parts of a key that say what is installed on the machine."""
    versions = packages.installed(stat_cache) if table.host_packages else {}
    return {
        **{f"toolchain {name}": digest for name, digest in tools.fingerprint.items()},
        **{f"host package {name}": versions.get(name, "") for name in table.host_packages},
    }


class InputScanner:
    def __init__(self, root: Path, selection: Selection, stat_cache: StatCache) -> None:
        self._root = root
        self._selection = selection
        self._stat_cache = stat_cache
        self._inputs: dict[Unit, Inputs] = {}

    def inputs(self, unit: Unit, anew: bool = False) -> Inputs:
        if anew or unit not in self._inputs:
            self._inputs[unit] = self._gather(unit, anew)
        return self._inputs[unit]

    def key(self, unit: Unit, results: Mapping[Unit, Result]) -> Key:
        """`results` must hold those of the unit's whole prefix."""
        selection = self._selection
        prefix = selection.prefix(unit)
        # A tool that the build may run behaves by every byte of the libraries that it loads.
        tools = [each.node for each in prefix if results[each].has_tools]
        loaded = set(walk(tools, selection.edges.runtime.__getitem__))
        parts = dict(self.inputs(unit).parts)
        for each in prefix:
            interface = "" if each.node in loaded else results[each].interface
            parts[DEPENDENCY + each.name] = interface or results[each].tree
        return Key(parts)

    def _gather(self, unit: Unit, anew: bool) -> Inputs:
        table, stat_cache = self._selection.table(unit), self._stat_cache
        claimed = claims(table)
        files = snapshot(self._root, claimed, stat_cache, anew)
        patches = {
            path: file_digest(self._root / path, stat_cache, anew) for path in claimed.patches
        }
        tools = find_tools(table, self._root, stat_cache)
        values = {name: stat_cache.getenv(name) for name in table.build.pass_env}
        passed = {name: value for name, value in values.items() if value is not None}

        parts = declared_parts(unit, table)
        parts["platform"] = f"{self._selection.choices.platform} {platform.machine()}"
        parts["source"] = digest_value([files.digest, source_place(table.source)])
        if table.source and table.source.pinned:
            parts["source pin"] = pin_of(table.source)
        if patches:
            parts["patches"] = digest_value(list(patches.values()))
        if table.interface != "full":
            parts["interface"] = table.interface
        if image := self._selection.choices.profile.image:
            parts["image"] = image
        parts |= host_parts(table, tools, stat_cache)
        # A passed variable may be a secret, and keys are shared.
        parts |= {f"variable {name} (passed)": digest_value(v) for name, v in passed.items()}
        if table.build.version_stamp:
            parts["stamp"] = passed["ROCK_VERSION"] = self._stamp(table)
        return Inputs(files, patches, tools, passed, parts)

    def _stamp(self, table: Artifact) -> str:
        source = table.source
        if source and source.pinned:
            return (source.commit or source.sha256 or "")[:12].lower()
        self._stat_cache.complete = False
        folder = (self._root / (source.path or "" if source else "")).resolve()
        if repository_of(folder) is None:
            return "unknown"
        arguments = ("describe", "--tags", "--always", "--abbrev=12")
        described = git(folder, *arguments, accept=(0, 128)).decode(errors="replace").strip()
        dirty = git(folder, "status", "--porcelain", "--untracked-files=no")
        return (described or "unknown") + ("-dirty" if dirty else "")
