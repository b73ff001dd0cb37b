"""The files that claims cover on disk, each with its place in a unit's copy of them.

Workspace files keep their relative paths under `workspace/`, so that a build can reach its
`inputs` as it would in the checkout. A source from anywhere else goes under `source/`.
"""

import os
import posixpath
import stat
from dataclasses import dataclass, field
from pathlib import Path

from tasks.fs.manifests import parents
from tasks.statcache.gitignore import Ignored
from tasks.statcache.stat_set import StatSet
from tasks.workspace.paths import STATE
from topology import globs
from topology.errors import RockError
from topology.graph.inputs import InputPaths, is_outside

WORKSPACE, SOURCE = "workspace", "source"
_NEVER = (".git", STATE)


def place_of(folder: str) -> str:
    """Where a claimed folder is in the copy."""
    return SOURCE if is_outside(folder) else posixpath.normpath(f"{WORKSPACE}/{folder}")


@dataclass
class Listing:
    files: dict[str, tuple[str, os.stat_result]] = field(default_factory=dict)
    """The real path and status of the file for each place."""
    links: dict[str, str] = field(default_factory=dict)


def list_claims(root: Path, claims: InputPaths, stats: StatSet, ignored: Ignored) -> Listing:
    lister = _Lister(str(root), stats, ignored)
    for folder in claims.folders:
        lister.folder(*lister.enter(os.path.join(root, folder), place_of(folder)))
    for anchor in sorted(globs.anchors(claims.globs)):
        lister.matching(anchor, claims.globs)
    found = lister.found
    if found.links:
        # A claim may lead through a link that another claim lists. The folder wins.
        for folder in {
            parent for place in (*found.files, *found.links) for parent in parents(place)
        }:
            found.links.pop(folder, None)
    return found


class _Lister:
    def __init__(self, root: str, stats: StatSet, ignored: Ignored) -> None:
        self._root = root
        self._ignored = ignored
        self._stats = stats
        self._bases = {root: WORKSPACE}
        self._walked: set[str] = set()
        self.found = Listing()

    def enter(self, path: str, place: str) -> tuple[str, str]:
        """Start from a path that may be reached through links."""
        self._stats.stat(path)
        real = os.path.realpath(path)
        if self._place(real) != place:
            self._bases[real] = place
        return real, place

    def _place(self, real: str) -> str | None:
        inside = (base for base in self._bases if f"{real}/".startswith(f"{base}/"))
        base = max(inside, key=len, default=None)
        return None if base is None else self._bases[base] + real[len(base) :]

    def folder(self, real: str, place: str) -> None:
        if place in self._walked:
            return
        ignored = self._ignored.below(real, self._stats)
        pending = [(real, place)]
        while pending:
            here, at = pending.pop()
            self._walked.add(at)
            for child in self._children(here):
                if child.name == ".gitignore":
                    self._stats.stat(child.path)
                if child.path in ignored:
                    continue
                if not child.is_dir(follow_symlinks=False):
                    self._leaf(child.path, f"{at}/{child.name}", child.is_symlink())
                elif os.path.lexists(f"{child.path}/.git"):
                    self.folder(child.path, f"{at}/{child.name}")
                else:
                    pending.append((child.path, f"{at}/{child.name}"))

    def matching(self, anchor: str, patterns: tuple[str, ...]) -> None:
        path = os.path.join(self._root, anchor)
        if not os.path.isdir(path):
            folder, name = os.path.split(anchor)
            real, place = self.enter(os.path.join(self._root, folder), place_of(folder))
            if self._stats.stat(path) and globs.matches(patterns, anchor):
                self._leaf(f"{real}/{name}", f"{place}/{name}", os.path.islink(path))
            return
        pending = [self.enter(path, place_of(anchor))]
        while pending:
            here, at = pending.pop()
            for child in self._children(here):
                place = f"{at}/{child.name}"
                if child.is_dir(follow_symlinks=False):
                    pending.append((child.path, place))
                elif globs.matches(patterns, place.partition("/")[2]):
                    self._leaf(child.path, place, child.is_symlink())

    def _children(self, folder: str) -> list[os.DirEntry[str]]:
        self._stats.stat(folder)
        with os.scandir(folder) as listing:
            return sorted((e for e in listing if e.name not in _NEVER), key=lambda e: e.name)

    def _leaf(self, real: str, place: str, is_link: bool) -> None:
        status = self._stats.stat(real)
        if is_link:
            self._link(real, place, dangling=status is None)
        elif status and stat.S_ISREG(status.st_mode):
            self.found.files[place] = (real, status)

    def _link(self, real: str, place: str, dangling: bool) -> None:
        if place in self.found.links:
            return
        text = os.readlink(real)
        if dangling:
            self.found.links[place] = text
            return
        target = os.path.normpath(os.path.join(os.path.dirname(real), text))
        there = posixpath.normpath(posixpath.join(posixpath.dirname(place), text))
        plain = posixpath.normpath(text) == text.removeprefix("./").rstrip("/") or text == "."
        direct = os.path.realpath(os.path.dirname(target)) == os.path.dirname(target)
        if plain and direct and self._place(target) == there:
            self.found.links[place] = text
        elif inside := self._place(target := os.path.realpath(real)):
            there = inside
            self.found.links[place] = posixpath.relpath(there, posixpath.dirname(place))
        elif f"{self._root}/".startswith(target.rstrip("/") + "/"):
            raise RockError(
                f"the link {real} leads to a folder that holds the whole workspace",
                "a link counts with all that it points to; remove it, or have git ignore it",
            )
        else:
            # What lies outside the copy's reach takes the link's place.
            there = self._bases[target] = place
        self._stats.stat(os.path.dirname(target))
        if os.path.isdir(target) and not os.path.islink(target):
            self.folder(target, there)
        else:
            self._leaf(target, there, os.path.islink(target))
