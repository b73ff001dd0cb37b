"""A change to a workspace, and the artifacts that it affects, as plain values.

Sources and links may lie above the workspace, so the paths of a `Change` are absolute. Those of an
`Impact` are for people, and relative to the workspace.
"""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from topology.model.fields import Strings

MAX_CHAIN = 50
"""The most sentences shown of one chain. Full chains would be quadratic in a deep stack."""


class Bump(NamedTuple):
    """A submodule whose commit changed. A side is None where the submodule was added or removed."""

    path: str
    old: str | None
    new: str | None
    opened: bool = False
    """True if both commits are available, so that the changed files are known."""
    backwards: bool = False


class Component(NamedTuple):
    """A repository other than the workspace's, which contains the source of some artifacts."""

    folder: str
    """The absolute path at which the topology expects its files."""
    names: frozenset[str]
    """Its names, taken from its remotes' URLs and its folder."""


@dataclass(frozen=True)
class Change:
    files: Strings = ()
    folders: Strings = ()
    """Folders in which any file may have changed."""
    ignored: Strings = ()
    """Files and folders that git ignores. They are in no commit, so any may have changed."""
    bumps: tuple[Bump, ...] = ()
    base: str | None = None
    head: str | None = None
    working_tree: bool = False
    component: Component | None = None
    unknown: str | None = None
    """Why the changed files cannot be determined, if they cannot."""


class Reason(NamedTuple):
    """One link of the chain from a change to an artifact."""

    text: str
    """The rest of a sentence whose subject is the artifact, such as "is built against hwloc"."""
    file: str | None = None
    """The changed file at the start of the chain."""
    inferred: bool = False
    """True if the chain uses a rule inferred from TheRock's layout, not a declared input."""
    after: "tuple[str, Reason] | None" = None
    """The artifact before this one in the chain, and its reason."""
    depth: int = 0
    """The number of links before this one."""
    origin: str = ""
    """The chain's first sentence, unless this is the first link."""

    def chain(self, name: str, limit: int = MAX_CHAIN) -> list[str]:
        """The sentences from the change to the artifact `name`. Past `limit`, drop the middle."""
        omitted = self.depth + 2 - limit if self.depth >= limit else 0
        link: tuple[str, Reason] | None = (name, self)
        sentences: list[str] = []
        while link and len(sentences) < (limit - 2 if omitted else limit):
            sentences.append(f"{link[0]} {link[1].text}")
            link = link[1].after
        if omitted:
            sentences += (f"({omitted:,} more links)", self.origin)
        return sentences[::-1]

    def then(self, name: str, text: str, inferred: bool) -> "Reason":
        """The next link, for a dependent of the artifact `name` that has this reason."""
        origin = self.origin or f"{name} {self.text}"
        inferred = inferred or self.inferred
        return Reason(text, self.file, inferred, (name, self), self.depth + 1, origin)


@dataclass(frozen=True)
class Impact:
    """The artifacts that a change affects. Names are sorted, and are those of the change's head."""

    build: Strings
    test: Strings
    """All that is rebuilt, and what only has to be tested again."""
    stages: Strings
    """The stages that contain something to rebuild."""
    owners: Strings
    """The artifacts whose own files or table changed."""
    everything: bool
    reasons: Mapping[str, Reason] = field(repr=False)
    """One for each artifact of `test`."""
    base: str | None = None
    head: str | None = None
    working_tree: bool = False
    """True if uncommitted edits were counted on top of `head`."""
    bumps: tuple[Bump, ...] = ()
    projects: Strings = ()
    """The folders of the monorepo projects that changed."""
    notes: Strings = ()
    """Notes for the user: why everything is selected, or what was not compared."""
    files: Strings = ()
    """The changed files, and the folders in which any file may have changed."""
    changed: Strings = ()
    """The owners that are rebuilt for their own change, and not only tested again for it."""


class EditImpacts(NamedTuple):
    """For each artifact, the edits that affect it. Bit i is an edit to artifact i of a list."""

    build: Mapping[str, int]
    test: Mapping[str, int]
    notes: Strings = ()


def describe_range(base: str | None, head: str | None, working_tree: bool) -> str:
    """Empty if no commits were compared."""
    if not (base and head):
        return ""
    same = " (the same commit)" if base == head else ""
    return f"From {base[:12]} to {head[:12]}{same}{' and the working tree' * working_tree}"


def upwards(path: str) -> Iterator[str]:
    """An absolute path, then each of its parent folders. The last is "", the root."""
    while path:
        yield path
        path = path.rpartition("/")[0]
    yield ""


def joined(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder or "/", path)).rstrip("/")


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/")


def shown(path: str, root: str) -> str:
    """A path relative to `root`, as the topology would write it."""
    inside = path.removeprefix(f"{root}/")
    return inside if inside != path else posixpath.relpath(path or "/", root or "/")


def repository_name(url: str) -> str:
    """The last part of a URL, which a fork or a mirror keeps."""
    return url.rstrip("/").replace(":", "/").rpartition("/")[2].removesuffix(".git").lower()
