"""A footprint is what a step's processes used. What they made is valid while that is the same.

It is a set of facts. A fact has a name, which is a path and an aspect, and the value that was seen.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property

import msgspec

from tasks.fs.digests import digest_value
from tasks.fs.manifests import FILE, FOLDER, LINK, Entry, Manifest, parents

CONTENT = ""
"""The aspect that is a file's kind, mode and bytes."""
KIND = "//kind"
"""The same without the bytes. A link's target is part of its kind."""
SIZE = "//size"
NAMES = "//names"
"""The names in a folder."""
BELOW = "//all"
"""Everything below a folder."""

ABSENT = "absent"
UNSETTLED = "changed while in use"
"""A value that nothing matches."""

_LISTED = 100
"""A folder with no more names than this is described by them, so that a reason can name one."""

Describe = Callable[[Collection[str]], Iterable[str | None]]
"""Gives the present value of each fact, or None where that cannot be known."""


class Footprint(msgspec.Struct, frozen=True, omit_defaults=True):
    files: dict[str, str] = {}
    """Of the trees that the step was given. A path starts with the name of its tree."""
    host: dict[str, str] = {}
    workspace: str = ""
    """If set, the footprint holds in this workspace only."""
    configure_only: tuple[str, ...] = ()
    """The facts that a build used only while configuring."""
    configured: dict[str, str] = {}
    """What the rest of that build used of the files that configuring wrote."""

    def after_configuring(self) -> "Footprint":
        skipped = set(self.configure_only)
        files, host = (
            {name: value for name, value in facts.items() if name not in skipped}
            for facts in (self.files, self.host)
        )
        return Footprint(files, host, self.workspace, (), self.configured)


def split(name: str) -> tuple[str, str]:
    """A fact's path and aspect."""
    path, separator, aspect = name.partition("//")
    return path, separator + aspect


def value_of(entry: Entry) -> str:
    if entry.kind == FILE:
        return f"{FILE} {entry.mode:o} {entry.value[:32]}"
    return f"{LINK} {entry.value}" if entry.kind == LINK else FOLDER


def aspect_of(value: str, aspect: str) -> str:
    """The part of a path's whole value that an aspect covers."""
    return value.rpartition(" ")[0] if aspect == KIND and value.startswith(FILE) else value


def differences(facts: Mapping[str, str], describe: Describe) -> list[str]:
    """Say how each fact that no longer holds has changed."""
    present = zip(facts.items(), describe(facts), strict=True)
    changed = [(*fact, now) for fact, now in present if now != fact[1]]
    precise = [each for each in changed if not each[0].endswith(BELOW)]
    return list(dict.fromkeys(change(*each) for each in precise or changed))


def change(name: str, before: str, now: str | None) -> str:
    if before.startswith("/") and now and now.startswith("/"):
        earlier, present = set(before.split("/")), set(now.split("/"))
        first, *others = sorted(earlier ^ present)
        text = display(f"{split(name)[0]}/{first}")
        text += " was added" if first in present else " was removed"
        return text + (f" (and {len(others)} more in its folder)" if others else "")
    verb = "was added" if before == ABSENT else "was removed" if now == ABSENT else "changed"
    return f"{display(name)} {verb}"


def display(name: str) -> str:
    """A fact's name as its user knows it."""
    path, aspect = split(name)
    tree, _, rest = path.partition("/")
    if tree.startswith("unit:"):
        tree, _, rest = rest.partition("/")
    if tree == "files":
        tree, _, rest = rest.partition("/")
    if tree in ("workspace", "source", "<workspace>"):
        shown = rest or "."
    elif tree in ("prefix", "tools"):
        shown = f"{rest or '.'} of its prefix"
    elif tree == "<loader>":
        shown = f"the loader's choice of {rest}"
    elif not tree or tree.startswith("<"):
        shown = f"the host's {path if rest else path.strip('<>')}"
    else:
        shown = f"{tree}/{rest}".rstrip("/")
    if aspect == BELOW:
        return {"prefix": "its prefix"}.get(path, f"a file in {shown if rest else 'its sources'}")
    return f"the list of files in {shown}" if aspect == NAMES else shown


class Tree:
    """Describes files from their manifests, without looking at the disk."""

    def __init__(self, values: Mapping[str, str]) -> None:
        """Folders that hold something may be left out."""
        self.values = values

    @classmethod
    def of(cls, manifests: Iterable[tuple[str, Manifest]]) -> "Tree":
        """Each manifest comes with the start of its paths. Where two differ, nothing matches."""
        values: dict[str, str] = {}
        for top, manifest in manifests:
            own = {top + path: value_of(entry) for path, entry in manifest.items()}
            values |= own | {p: UNSETTLED for p in own.keys() & values if own[p] != values[p]}
        return cls(values)

    @cached_property
    def _names(self) -> dict[str, set[str]]:
        names: dict[str, set[str]] = {}
        for path in self.values:
            while True:
                folder, _, name = path.rpartition("/")
                if (known := names.get(folder)) is not None:
                    known.add(name)
                    break
                names[folder], path = {name}, folder
                if not folder:
                    break
        return names

    @cached_property
    def _links(self) -> set[str]:
        return {path for path, value in self.values.items() if value.startswith(LINK)}

    def names(self, folder: str) -> set[str]:
        found = self._names.get(folder, ())
        return {n for n in found if self.values.get(f"{folder}/{n}".lstrip("/")) != ABSENT}

    def value(self, path: str) -> str:
        if (value := self.values.get(path)) is not None:
            return value
        if path in self._names or not path:
            return FOLDER
        return (
            ABSENT if not self._links or self._links.isdisjoint(parents(path)) else "behind a link"
        )

    def describe(self, name: str) -> str | None:
        path, aspect = split(name)
        if aspect not in (NAMES, BELOW):
            return aspect_of(self.value(path), aspect)
        if (value := self.value(path)) != FOLDER:
            return value
        if aspect == NAMES:
            names = sorted(self.names(path))
            return "/".join(["", *names, ""]) if len(names) <= _LISTED else digest_value(names)[:32]
        inner = {n: f"{path}/{n}".lstrip("/") for n in self.names(path)}
        below = {n: self.describe(p + BELOW * (self.value(p) == FOLDER)) for n, p in inner.items()}
        return None if None in below.values() else digest_value(below)[:32]
