"""A footprint lists the files that a test used. Its pass is valid while those are the same.

A path in a footprint starts with the name of a tested tree: `prefix`, `files` for the suite's
inputs and source, or `unit:NAME` for the folder in which an artifact was built.
"""

import stat
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property
from pathlib import Path

import msgspec

from tasks.fs.digests import digest_value
from tasks.fs.manifests import FILE, FOLDER, LINK, Entry, Manifest, parents
from tasks.fs.synced_dir import Mark, mark
from tasks.host.files import HostFiles

PREFIX, FILES, UNIT = "prefix", "files", "unit:"
# A path alone depends on the file's kind, mode and content. These suffixes change that.
KIND_ONLY = "//kind"
NAMES = "//names"
"""The names in a folder."""
BELOW = "//all"
"""Everything below a folder."""

_ABSENT = "absent"
_PYTHON = "<python>/"


class Usage(msgspec.Struct, frozen=True):
    """What one program was seen to use, as the machine that ran it reports it."""

    files: tuple[str, ...] = ()
    host: dict[str, str] = {}
    """The digests of the host's libraries and programs. Empty for a library that was missing."""
    unknown: str = ""
    """Why the program may depend on more of the trees than `files`."""


class Footprint(msgspec.Struct, frozen=True, omit_defaults=True):
    files: dict[str, str] = {}
    """What `TestedFiles.describe` said of each path."""
    host: dict[str, str] = {}
    workspace: str = ""
    """If set, the pass is valid in this workspace only."""


def portable_host_path(path: str) -> str:
    """rock's virtual environment, which holds its ctest, is in another folder on each machine."""
    inside = sys.prefix != sys.base_prefix and path.startswith(sys.prefix + "/")
    return _PYTHON + path.removeprefix(sys.prefix + "/") if inside else path


def changed_on_host(footprint: Footprint, host_files: HostFiles) -> list[str]:
    used = {path.replace(_PYTHON, sys.prefix + "/"): v for path, v in footprint.host.items()}
    return host_files.changed(used)


class TestedTree:
    """The files of one tree before any test has run."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        """Several manifests are merged, as in a prefix."""
        self._manifests = list(manifests)

    @cached_property
    def _children(self) -> dict[str, set[str]]:
        children: dict[str, set[str]] = {"": set()}
        for path, entry in (each for manifest in self._manifests for each in manifest.items()):
            if entry.kind == FOLDER:
                children.setdefault(path, set())
            for parent in (*parents(path), ""):
                if path in children.setdefault(parent, set()):
                    break
                children[parent].add(path)
                path = parent
        return children

    def describe(self, path: str, suffix: str = "") -> str | None:
        """None if it cannot be known."""
        if path in self._children:
            if suffix not in (NAMES, BELOW):
                return FOLDER
            inner = BELOW if suffix == BELOW else KIND_ONLY
            below = {each: self.describe(each, inner) for each in self._children[path]}
            return None if None in below.values() else digest_value(below)
        entries = {each[path] for each in self._manifests if path in each}
        parts = [f"{each.kind} {each.mode:o}" for each in entries]
        for entry in entries if suffix != KIND_ONLY else ():
            if (content := self._content(path, entry)) is None:
                return None
            parts.append(content)
        return " ".join(sorted(set(parts))) or _ABSENT

    def _content(self, path: str, entry: Entry) -> str | None:
        return entry.value


class UnitFolder(TestedTree):
    """The folders of a unit's build, which have no manifest. Files are hashed on demand."""

    def __init__(
        self, root: Path, tops: Iterable[str], marks: Mapping[str, Mark], digests: HostFiles
    ) -> None:
        """`marks` has every file below the folders `tops`."""
        super().__init__([outline(marks)])
        self._root, self._tops, self._marks, self._digests = root, set(tops), marks, digests

    def describe(self, path: str, suffix: str = "") -> str | None:
        top = path.partition("/")[0]
        is_listed = top in self._tops or not ((self._root / top).exists() if top else suffix)
        return super().describe(path, suffix) if is_listed else None

    def _content(self, path: str, entry: Entry) -> str | None:
        file = self._root / path
        try:
            if entry.kind == LINK:
                content: str | None = str(file.readlink()).replace(str(self._root), UNIT)
            elif stat.S_ISREG(self._marks[path][0]):
                content = self._digests.record([str(file)], sys.maxsize).get(str(file))
            else:
                content = None
            # A test may have changed the file by now.
            return content if mark(file.lstat()) == self._marks[path] else None
        except OSError:
            return None


def outline(marks: Mapping[str, Mark]) -> Manifest:
    """A manifest without digests."""
    kinds = {stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}
    return {
        path: Entry(kinds.get(stat.S_IFMT(mode), FILE), stat.S_IMODE(mode))
        for path, (mode, *_) in marks.items()
    }


class TestedFiles:
    """All the trees that a suite can see."""

    def __init__(
        self, trees: Mapping[str, TestedTree], main: str, own: Manifest, environment: str = ""
    ) -> None:
        self._trees = trees
        self.main = main
        """The path of the tree that the suite runs against."""
        self.own = own
        """The tested artifact's own files in that tree."""
        self.environment = environment
        """A digest of the build's environment, for a suite that runs in it."""
        self.describe: Callable[[str], str | None] = cache(self._describe)

    def _describe(self, path: str) -> str | None:
        name, _, rest = path.partition("/")
        suffix = next((each for each in (KIND_ONLY, NAMES, BELOW) if rest.endswith(each)), "")
        tree = self._trees.get(name)
        return tree.describe(rest.removesuffix(suffix), suffix) if tree else None

    def footprint(self, usage: Usage) -> Footprint | str:
        """Or else the reason why the program has none."""
        files = {path: text for path in usage.files if (text := self.describe(path))}
        if unknown := next((path for path in usage.files if path not in files), None):
            return usage.unknown or f"it uses {display(unknown)}, whose content is in no key"
        return usage.unknown or Footprint(files, usage.host)

    def changes(self, footprint: Footprint) -> list[str]:
        return [
            f"{display(path)} {_verb(before, now)}"
            for path, before in footprint.files.items()
            if (now := self.describe(path)) != before
        ]


def display(path: str) -> str:
    """A path of a footprint as its user knows it."""
    tree, _, rest = path.partition("/")
    rest, _, suffix = rest.partition("//")
    if tree != PREFIX:
        rest = rest.removeprefix("workspace/")
    return f"the list of files in {rest or '.'}" if f"//{suffix}" == NAMES else rest or "."


def _verb(before: str, now: str | None) -> str:
    return "was added" if before == _ABSENT else "was removed" if now == _ABSENT else "changed"
