"""From a path to the artifacts that read it: `ownership.claims`, turned around."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from topology import globs
from topology.affected.change import Component, is_within, joined, repository_name, upwards
from topology.affected.symlinks import Links, beneath
from topology.graph.inputs import claims
from topology.graph.units import Node
from topology.model.artifacts import Artifact, Build
from topology.model.fields import Strings

_LEADING = re.compile(r"/?((?:[\w.-]+/)*[\w.-]+)(/[^/\s].*)")
_COMPILER = re.compile(r"_COMPILER|^(CC|CXX|FC)$")


class Reader(NamedTuple):
    node: Node
    how: str
    """Where the table says so, such as "in its source"."""
    tests_only: bool = False


class _Glob(NamedTuple):
    root: str
    patterns: Strings

    def matches(self, path: str) -> bool:
        return globs.matches(self.patterns, path[len(self.root) + 1 :])


class Owners:
    """Readers come in groups that read the same, so that a caller can take each group once."""

    def __init__(
        self,
        root: str,
        tables: Mapping[Node, Artifact],
        links: Links,
        component: Component | None = None,
    ) -> None:
        self._root = root
        self.links = links
        self._folders: dict[str, list[Reader]] = defaultdict(list)
        self._passed: dict[str, list[Reader]] = defaultdict(list)
        self._globs: dict[_Glob, list[Reader]] = defaultdict(list)
        self._anchored: dict[str, list[_Glob]] = defaultdict(list)
        self._sources: set[str] = set()
        self._around: dict[str, list[str]] = {}
        for node, table in tables.items():
            self._add_table(node, table, component)
        for glob, readers in self._globs.items():
            self._anchor(glob, readers)

    def of_file(self, path: str, ignored: bool = False) -> Iterator[list[Reader]]:
        """An `ignored` file is no part of a folder, unless all of that is ignored."""
        for folder in (path, *self._places_around(path.rpartition("/")[0])):
            if folder in self._folders and not ignored:
                yield self._folders[folder]
            for glob in self._anchored.get(folder, ()):
                if glob.matches(path):
                    yield self._globs[glob]
        if path in self._passed:
            yield self._passed[path]

    def leads_on(self, path: str) -> bool:
        """Whether anything is read further down. It is quicker to ask than `below`."""
        index = bisect_left(self._places, inside := f"{path}/")
        return index < len(self._places) and self._places[index].startswith(inside)

    def below(self, folder: str) -> Iterator[list[Reader]]:
        """Those who read something further down, and so by way of this path."""
        for path in beneath(folder, self._places):
            for index in (self._folders, self._passed):
                if path in index:
                    yield index[path]
            yield from (self._globs[glob] for glob in self._anchored.get(path, ()))

    def of_folder(self, path: str) -> Iterator[list[Reader]]:
        """Those who may read something in a folder, whatever it holds."""
        yield from self.of_file(path)
        yield from self.below(path)
        for folder in upwards(path):
            yield from (self._globs[glob] for glob in self._anchored.get(folder, ()))

    def of_ignored(self, path: str) -> Iterator[list[Reader]]:
        """Those who read a file or folder that is, or lies in, something that git ignores."""
        for folder in (path, *beneath(path, self._places)):
            if folder in self._folders:
                yield self._folders[folder]

    def ignored_places(self, path: str) -> list[str]:
        """Where to look, in something that git ignores, for files that a glob matches."""
        if any(each in self._anchored for each in upwards(path)):
            return [path]
        return [each for each in beneath(path, self._places) if each in self._anchored]

    def outside(self, folder: str) -> list[str]:
        """The sources that do not lie in a folder."""
        return sorted(path for path in self._sources if not is_within(path, folder))

    def _places_around(self, folder: str) -> list[str]:
        """A folder and those above it, where something is read. Many files share a folder."""
        if folder not in self._around:
            self._around[folder] = [
                each for each in upwards(folder) if each in self._folders or each in self._anchored
            ]
        return self._around[folder]

    @cached_property
    def _places(self) -> list[str]:
        return sorted({*self._folders, *self._passed, *self._anchored})

    def _add_table(self, node: Node, table: Artifact, component: Component | None) -> None:
        claimed = claims(table)
        for folder in claimed.folders:
            self._add_folder(joined(self._root, folder), Reader(node, "in its source"))
        for patch in claimed.patches:
            self._add_followed([joined(self._root, patch)], [Reader(node, "as a patch")])
        for program in _programs(table.build):
            if "/" in program:
                self._add_followed(
                    [joined(self._root, program)], [Reader(node, "in its toolchain")]
                )
        self._add_globs(self._root, claimed.globs, Reader(node, "by its inputs"))
        for name, suite in table.tests.items():
            self._add_globs(self._root, suite.inputs, Reader(node, f"in its suite {name}", True))
        source = table.source
        if component and source and source.git and repository_name(source.git) in component.names:
            reader = Reader(node, "in its source")
            self._add_folder(joined(component.folder, source.subdir), reader)
            self._add_globs(component.folder, source.include, reader)

    def _add_globs(self, root: str, patterns: Strings, reader: Reader) -> None:
        if any(each.startswith("!") for each in patterns):
            self._globs[_Glob(root, patterns)].append(reader)
            return
        for pattern in patterns:
            # Globs that differ only in their leading folders are then compiled once.
            if found := _LEADING.fullmatch(pattern):
                self._globs[_Glob(f"{root}/{found[1]}", (found[2],))].append(reader)
            else:
                self._globs[_Glob(root, (pattern,))].append(reader)

    def _add_folder(self, folder: str, reader: Reader) -> None:
        end, passed = self.links.resolve(folder)
        self._sources.add(end)
        self._folders[end].append(reader)
        for link in passed:
            self._passed[link].append(reader)
        if inner := self.links.within(end):
            self._add_followed(inner, [reader._replace(how="through a link")])

    def _add_followed(self, paths: list[str], readers: list[Reader]) -> None:
        ends, passed = self.links.follow(paths)
        for index, found in ((self._folders, ends), (self._passed, passed)):
            for path in found:
                index[path] += readers

    def _anchor(self, glob: _Glob, readers: list[Reader]) -> None:
        for anchor in (joined(glob.root, each) for each in globs.anchors(glob.patterns)):
            self._anchored[anchor].append(glob)
            links = [each for each in self.links.within(anchor) if glob.matches(f"{each}/")]
            links += filter(glob.matches, self.links.within(anchor))
            if self.links.resolve(anchor)[1]:
                links.append(anchor)
            if links:
                self._add_followed(links, [each._replace(how="through a link") for each in readers])


def _programs(build: Build) -> Iterator[str]:
    """The programs that a recipe names. A key holds their contents."""
    chain = build.toolchain
    yield from filter(None, (chain.cc, chain.cxx, chain.cmake, chain.python))
    compilers = (value for name, value in build.options.items() if _COMPILER.search(name))
    for command in (*build.tools, *compilers):
        yield from command.split()[:1] if isinstance(command, str) else ()
