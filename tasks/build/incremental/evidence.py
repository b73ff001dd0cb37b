"""Collects what each object and link of a Ninja build was made from, however the build ended.

Only of compilers, archivers and linkers does rock know all that they read. Any other output has no
evidence, so every build makes it again.
"""

import os
import re
import stat
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from tasks.build.incremental.archives import archiver_calls, finished_archives
from tasks.build.incremental.command_line import NamedFiles, simple_words
from tasks.build.incremental.ninja import Deps, LogEntry, NinjaDirectory
from tasks.build.incremental.state import Saved
from tasks.build.reports import reported_links
from tasks.fs.digests import digest_file, digest_value
from tasks.fs.files import names
from tasks.fs.synced_dir import SyncedDir
from tasks.recipes.build_env import BuildEnv
from tasks.statcache.stat_set import mark

# CMake and Meson both name their rules like this.
_COMPILE_RULE = re.compile(r"[A-Za-z]+_(COMPILER|PCH)")
LINK_RULE = re.compile(r"[A-Za-z]+_(\w+_)?LINKER")
_SECOND = 10**9


class Action(NamedTuple):
    """A compile, or a link or archive. Paths are absolute, or from the build directory."""

    command: str
    command_hash: str
    is_link: bool
    mtime: int
    reported: list[str]
    """The files that the compiler or linker said it read."""
    other_inputs: list[str]
    """The files that the build file or the command names besides."""
    order_only: list[str]

    @property
    def inputs(self) -> list[str]:
        return self.reported + self.other_inputs


@dataclass(frozen=True)
class PreviousBuild(Saved):
    """Describes the folder `previous`, to which the last build directory's content was moved."""

    FILE = "previous.state"
    actions: dict[str, tuple[Any, ...]]
    """The fields of an `Action`, by output."""
    fingerprints: dict[str, tuple[str, str]]
    """The real path and content of each input of the actions."""
    given: dict[str, str]
    """The digest of each source and file of the prefix, by path in the unit's folder."""
    generated: frozenset[str]
    targets: frozenset[str]
    unchecked: frozenset[str]
    """Generated files that appeared after outputs were reused, in a build that did not finish."""


class Fingerprint(NamedTuple):
    real_path: str
    content: str
    """Empty in the build directory, whose files are compared with those in `previous`."""
    changed_ns: int


class UnitFiles:
    """The files that a unit's build can see, as they are now."""

    def __init__(self, env: BuildEnv, synced: Mapping[str, SyncedDir]) -> None:
        """`synced` holds the source copies and the prefix, by their names in the unit's folder."""
        self.root = os.path.realpath(env.root)
        self._build = str(env.build)
        self._synced = synced
        self._values = {top: folder.values for top, folder in synced.items()}
        self._real_folder = cache(os.path.realpath)

    def given(self) -> dict[str, str]:
        tops = self._values.items()
        return {f"{top}/{path}": value for top, files in tops for path, value in files.items()}

    def generated(self) -> frozenset[str]:
        built = (f"build/{path}" for path, is_folder in names(self._build) if not is_folder)
        added = (f"{top}/{p}" for top, each in self._synced.items() for p in each.added())
        return frozenset([*built, *added])

    def fingerprint(self, path: str, outputs: Collection[str] = ()) -> Fingerprint | None:
        """None if it is absent or cannot be compared. `outputs` are compiled or linked files."""
        folder, _, name = os.path.join(self._build, path).rpartition("/")
        real = self._real_folder(folder or "/")
        real = self._real_folder(f"{real}/{name}") if name in (".", "..") else f"{real}/{name}"
        try:
            if stat.S_ISLNK((status := os.lstat(real)).st_mode):
                status = os.stat(real := os.path.realpath(real))
        except OSError:
            return None
        inside = real.startswith(f"{self.root}/")
        top, _, rest = real[len(self.root) + 1 :].partition("/") if inside else ("", "", "")
        # rock makes hard links of these, which moves the ctime.
        linked = top == "prefix" or (top == "build" and rest in outputs)
        changed = status.st_mtime_ns if linked else status.st_ctime_ns
        changed += 0 if changed % _SECOND else _SECOND - 1  # The file system keeps whole seconds.

        if stat.S_ISDIR(status.st_mode):
            return self._of_folder(real) if top in self._synced else None
        if not inside:
            return Fingerprint(real, mark(status).hex(), changed)
        if top == "build":
            return Fingerprint(real, "", changed)
        if top in self._synced and self._synced[top].is_unaltered(rest, status):
            return Fingerprint(real, self._values[top][rest], changed)
        return Fingerprint(real, digest_file(real), changed)

    def _of_folder(self, real: str) -> Fingerprint:
        files = (f"{real}/{path}" for path, _ in names(real))
        found = {p: each for p in files if not os.path.isdir(p) and (each := self.fingerprint(p))}
        content = digest_value({path: each.content for path, each in found.items()})
        return Fingerprint(real, content, max((e.changed_ns for e in found.values()), default=0))


def collect_evidence(
    env: BuildEnv, ninja: NinjaDirectory, files: UnitFiles, earlier: PreviousBuild | None
) -> PreviousBuild:
    """`earlier` is given if the build reused outputs and did not get to confirm them.

    Raises `ninja.Unreadable`.
    """
    log = {entry.output: entry for entry in ninja.log()}
    actions = _find_actions(env, ninja, log)
    paths = set[str]().union(*(each.inputs for each in actions.values()))
    found = {path: each for path in paths if (each := files.fingerprint(path, actions))}
    changed_ns = {path: each.changed_ns for path, each in found.items()}
    unknown = paths - found.keys()

    def read_what_is_there(output: str, inputs: list[str]) -> bool:
        if not unknown.isdisjoint(inputs):
            return False
        return max(map(changed_ns.__getitem__, inputs), default=0) <= log[output].mtime

    generated = files.generated()
    return PreviousBuild(
        {out: tuple(each) for out, each in actions.items() if read_what_is_there(out, each.inputs)},
        {path: (each.real_path, each.content) for path, each in found.items()},
        files.given(),
        generated,
        ninja.outputs,
        generated - earlier.generated if earlier else frozenset(),
    )


def _find_actions(
    env: BuildEnv, ninja: NinjaDirectory, log: Mapping[str, LogEntry]
) -> dict[str, Action]:
    """The outputs that one compiler, archiver or linker made, and nothing has changed since."""
    reported = ninja.deps() | {out: Deps(*each) for out, each in reported_links(env).items()}
    ran = {out: command for out, command in ninja.commands.items() if out in log and log[out].ran}
    reported |= finished_archives(env, ran)
    outputs = [out for out in reported if out in log and out in ninja.commands]
    named, actions = NamedFiles(env.root, env.build), {}
    # The wrappers add these to a command, and they may name a file such as a version script.
    build = env.table.build
    flags = list(map(env.expand, (*build.cflags, *build.cxxflags, *build.ldflags)))
    for output, edge in ninja.edges(outputs).items():
        file, (mtime, inputs) = env.build / output, reported[output]
        is_link, command = bool(LINK_RULE.match(edge.rule)), ninja.commands[output]
        if not (is_link or _COMPILE_RULE.match(edge.rule)):
            continue
        if output.startswith(("/", "../")) or not file.is_file():
            continue
        if file.lstat().st_mtime_ns != mtime:
            continue
        if is_link and archiver_calls(env, output, command):
            others = set(edge.inputs)
        elif (words := simple_words(command)) and (
            program := _program_inputs(env, words, flags)
        ) is not None:
            others = {*edge.inputs, *program, *named.of(words[1:] + flags)}
        else:
            continue
        others.difference_update(inputs)
        # A library's command names its SONAME, which is a link to the output itself.
        own = {
            p for p in others if is_link and os.path.realpath(env.build / p) == str(file.resolve())
        }
        actions[output] = Action(
            command,
            log[output].command_hash,
            is_link,
            mtime,
            list(inputs),
            sorted(others - own),
            edge.order_only,
        )
    return actions


def _program_inputs(env: BuildEnv, words: list[str], flags: list[str]) -> list[str] | None:
    """What a compiler itself adds to the inputs. None if its report cannot be trusted."""
    program = words[0]
    is_wrapper = os.path.dirname(program) == str(env.compilers)
    files = (env.build / word[1:] for word in words + flags if word.startswith("@"))
    texts = [os.fsdecode(file.read_bytes()) for file in files if file.is_file()]
    # The wrapper turns -MMD into -MD, but only among the arguments that it is called with.
    if any("-MMD" in each for each in (*texts, *(flags if is_wrapper else words))):
        return None
    if is_wrapper:
        return []
    if program.startswith(f"{env.prefix}/"):
        return [str(env.prefix)]
    return [] if os.path.basename(program) in env.tools.commands else None
