"""How much of a kept build directory can be trusted.

The inner tools trust mtimes, and know only the files that they read last time. So there are three
ways on, from the cheapest:

- `CONTINUE`: only files were edited that the inner tool is known to track. It does the rest.
- `RECONFIGURE`: configure from nothing, and keep the objects that cannot have changed.
- `CLEAN`: keep nothing.
"""

from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import Any

from tasks.build.incremental.ninja import NinjaDirectory, Unreadable
from tasks.build.incremental.salvage import Suspects
from tasks.build.incremental.tracking import untracked_by_make, untracked_by_ninja
from tasks.fs import state_file
from tasks.fs.manifests import FOLDER, LINK, Manifest, as_tuples, from_tuples
from tasks.recipes.build_env import BuildEnv


class Way(Enum):
    CONTINUE = "continued in the kept build directory"
    RECONFIGURE = "configured from nothing, keeping the objects that cannot differ"
    CLEAN = "built from nothing"


@dataclass(frozen=True)
class Memory:
    """What a build directory was last given, and what it did with it.

    It is saved before anything is touched, so it holds whenever the build is cut off.
    """

    foundation: dict[str, str]
    """What objects depend on without their commands showing it."""
    settings: dict[str, str]
    files: Manifest
    """The source copy and the prefix, by their paths in the unit's folder."""
    sandboxed: bool = False
    """Whether all of it was made in the sandbox."""
    ready: bool = False
    """Whether it is configured for these settings and files."""
    configure_read: frozenset[str] | None = None
    compile_read: frozenset[str] | None = None
    """None where that is not known, as after a kill."""
    configured: frozenset[str] = frozenset()
    """The files that configuring made."""
    host_uses: dict[str, str] = field(default_factory=dict)
    edited: frozenset[str] = frozenset()
    moved: frozenset[str] = frozenset()
    relinked: bool = False
    """These three: what has changed since the objects were last held against their inputs."""
    built: str = ""
    """The key of the last build, if that one succeeded."""

    def save(self, file: Path) -> None:
        state_file.save(file, vars(self) | {"files": as_tuples(self.files)})

    @classmethod
    def load(cls, file: Path) -> "Memory | None":
        stored: dict[str, Any] | None = state_file.load(file)
        if not stored or stored.keys() != cls.__dataclass_fields__.keys():
            return None
        stored["files"] = from_tuples(stored["files"])
        return cls(**stored)

    def suspects(self, root: Path, configured: frozenset[str]) -> Suspects:
        moved = self.moved | (self.configured ^ configured)
        return Suspects(frozenset(f"{root}/{each}" for each in self.edited), moved, self.relinked)


@dataclass(frozen=True)
class Verdict:
    way: Way
    cause: str
    memory: Memory
    """To save before the first change."""


def judge(
    last: Memory | None, now: Memory, site: BuildEnv, engine: str | None, overwritten: list[str]
) -> Verdict:
    """`overwritten` are the source files that the last build itself changed or removed."""
    if last is None or engine is None:
        return Verdict(Way.CLEAN, "", now)
    if changed := sorted({name for name, _ in last.foundation.items() ^ now.foundation.items()}):
        return Verdict(Way.CLEAN, f"{changed[0]} changed", now)
    if now.sandboxed and not last.sandboxed:
        return Verdict(Way.CLEAN, "the last build was not sandboxed", now)

    before, after = (
        {path: entry for path, entry in each.files.items() if entry.kind != FOLDER}
        for each in (last, now)
    )
    differing = {path for path, _ in before.items() ^ after.items()}
    links = {p for p in differing for side in (before, after) if p in side and side[p].kind == LINK}
    moved = (before.keys() ^ after.keys()) | links
    edited = (differing - moved).union(overwritten)
    cause = _cause(last, now, moved, edited, overwritten) or _unnoticed(last, site, engine, edited)
    if not cause:
        return Verdict(
            Way.CONTINUE,
            "",
            replace(last, files=now.files, sandboxed=now.sandboxed, compile_read=None, built=""),
        )
    if engine != "ninja":
        return Verdict(Way.CLEAN, cause, now)
    memory = replace(
        now,
        configured=last.configured,
        edited=last.edited | edited,
        moved=last.moved | moved,
        relinked=last.relinked or bool(links),
    )
    return Verdict(Way.RECONFIGURE, cause, memory)


def _cause(
    last: Memory, now: Memory, moved: set[str], edited: set[str], overwritten: list[str]
) -> str:
    if not last.ready or last.compile_read is None or last.configure_read is None:
        return "what the last build read is not known"
    if last.settings != now.settings:
        return "the recipe changed"
    # Folders too, which hold nothing for a compiler but may be tested for.
    moved = moved | (last.files.keys() ^ now.files.keys())
    if any(path.startswith("prefix/") for path in moved | edited):
        return "the prefix changed"
    if moved:
        return f"{shown(max(moved))} came or went"
    if overwritten:
        return f"the last build changed {shown(overwritten[0])}"
    if modes := [path for path in edited if last.files[path].mode != now.files[path].mode]:
        return f"the mode of {shown(min(modes))} changed"
    if read := edited & last.configure_read:
        return f"configuring read {shown(min(read))}"
    return ""


def _unnoticed(last: Memory, site: BuildEnv, engine: str, edited: set[str]) -> str:
    opened = {f"{site.root}/{path}" for path in last.compile_read or ()}
    real = opened & {f"{site.root}/{path}" for path in edited}
    try:
        if real and engine == "ninja":
            directory = NinjaDirectory(site.build, site.tools.commands["ninja"][0])
            real = untracked_by_ninja(directory, real, opened)
        elif real:
            real = untracked_by_make(site.build, real, opened)
    except Unreadable:
        return "the build directory cannot be read"
    if not real:
        return ""
    return f"{engine} may not notice an edit of {shown(min(real).removeprefix(f'{site.root}/'))}"


def shown(place: str) -> str:
    """A place in a unit's copy, as the user knows it."""
    return place.partition("/")[2]
