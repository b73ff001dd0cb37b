"""Turns the accesses of test programs into the facts that they depend on."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from tasks.host.files import PACKAGES, HostFiles
from tasks.host.usage import HostUsage
from tasks.keys.footprint import ABSENT, BELOW, CONTENT, KIND, NAMES, UNSETTLED
from tasks.observe import accesses
from tasks.observe.accesses import IS_ABSENT, IS_FILE, IS_FOLDER, WRITES
from tasks.test.commands import Accesses
from tasks.test.footprints import Usage

_KERNEL_FOLDERS = ("/proc/", "/sys/", "/dev/")
_USES_CONTENT = (accesses.STAT, accesses.READ, accesses.EXECUTE, accesses.MODIFY, accesses.MOVE)
_Access = tuple[int, int, str]


class UsageCollector:
    def __init__(
        self, trees: Mapping[Path, str], private: Iterable[Path], watched: Mapping[Path, str]
    ) -> None:
        """`trees` has the name of each tested folder. Nothing else in `private` is an input.

        `watched` are folders that no test is expected to use, each with its artifact.
        """
        roots = {**dict.fromkeys(private, ""), **trees}
        real = {os.path.realpath(folder) + "/": name for folder, name in roots.items()}
        self._private = list(roots)
        self._roots = sorted(real.items(), key=lambda each: -len(each[0]))
        self._watched = {os.path.realpath(folder) + "/": name for folder, name in watched.items()}
        self._paths: dict[str, dict[bytes, None]] = defaultdict(dict)
        self._opaque: dict[str, str] = {}
        self._disturbed: dict[str, str] = {}

    def add(self, programs: Iterable[str], used: Accesses) -> None:
        for program in programs:
            self._paths[program] |= used.paths
            if used.opaque:
                self._opaque.setdefault(program, used.opaque)
            if used.disturbed:
                self._disturbed[program] = used.disturbed

    def why_disturbed(self, program: str) -> str:
        """Why the program may have behaved differently because it was observed, if it may have."""
        executed = (each[2:] for each in self._paths[program] if each[0] == accesses.EXECUTE)
        privileged = next(filter(_is_privileged, executed), b"")
        why = privileged and f"{os.fsdecode(privileged)} does not get its privileges"
        return why or self._disturbed.get(program, "")

    def usage(self, host_files: HostFiles, since_ns: int) -> dict[str, Usage]:
        decode = cache(lambda each: (each[0], each[1], os.fsdecode(each[2:])))
        used = {program: list(map(decode, paths)) for program, paths in self._paths.items()}
        writers: dict[str, set[str]] = defaultdict(set)
        for program, own in used.items():
            for path in map(_written, own):
                if path and not path.startswith(_KERNEL_FOLDERS):
                    writers[path].add(program)
        found = {program: _found(own, writers) for program, own in used.items()}
        on_host = HostUsage(host_files, self._private)
        for path, programs in writers.items():
            # What a test has read counts, even if the test then rewrites or removes it.
            if len(programs) > 1 or found[min(programs)].get(path) != accesses.READ:
                on_host.note_write(path)
        unknown = _shared_files(found, writers) | self._opaque

        @cache
        def facts_of(action: int, kind: int, path: str) -> tuple[str, tuple[str, ...], str]:
            reached = (name for root, name in self._watched.items() if f"{path}/".startswith(root))
            if (name := self._name_in_trees(path)) is not None:
                return name and name + _aspect(action, kind), (), ""
            return (
                "",
                () if action in WRITES else on_host.facts(action, kind, path),
                next(reached, ""),
            )

        facts = {program: [facts_of(*each) for each in own] for program, own in used.items()}
        names = {name for own in facts.values() for each in own for name in each[1]}
        values = host_files.look_again([*names, *([PACKAGES] if self._opaque else [])], since_ns)
        read = {path for own in found.values() for path in own}
        values |= {path: UNSETTLED for path in read if values.get(path) == ABSENT}
        return {
            program: Usage(
                tuple(sorted({each[0] for each in own} - {""})),
                {name: values[name] for each in own for name in each[1]}
                | ({PACKAGES: values[PACKAGES]} if program in self._opaque else {}),
                unknown.get(program, ""),
                tuple(sorted({each[2] for each in own} - {""})),
            )
            for program, own in facts.items()
        }

    def _name_in_trees(self, path: str) -> str | None:
        """Empty for a private path, and None on the host."""
        for root, name in self._roots:
            if f"{path}/".startswith(root):
                return name and name + path[len(root) - 1 :]
        return None


def _aspect(action: int, kind: int) -> str:
    if kind == IS_FOLDER:
        return {accesses.LIST: NAMES, accesses.MOVE: BELOW}.get(action, KIND)
    return CONTENT if kind == IS_FILE and action in _USES_CONTENT else KIND


def _written(access: _Access) -> str:
    """The path, if the access changes what is there."""
    action, kind, path = access
    needs_file = action in (accesses.REMOVE, accesses.MOVE)
    is_idle = kind != IS_ABSENT if action == accesses.MKDIR else needs_file and kind == IS_ABSENT
    return path if action in WRITES and not is_idle else ""


def _found(used: Iterable[_Access], writers: Mapping[str, set[str]]) -> dict[str, int]:
    """The written paths that a program looked at before it had written them, and how."""
    found, own = dict[str, int](), set[str]()
    for action, kind, path in (each for each in used if each[2] in writers):
        is_blind = action in (accesses.CREATE, accesses.REMOVE, accesses.MKDIR)
        if path not in own and not is_blind and (kind != IS_ABSENT or action not in WRITES):
            if kind == IS_ABSENT:
                found.setdefault(path, 0)
            elif found.get(path) != accesses.READ:
                found[path] = action
        if _written((action, kind, path)):
            own.add(path)
    return found


def _shared_files(
    found: Mapping[str, Mapping[str, int]], writers: Mapping[str, set[str]]
) -> dict[str, str]:
    """A program that uses another's output has no pass of its own, and nor has the other."""
    reasons: dict[str, str] = {}
    for program, paths in found.items():
        for path, action in sorted(paths.items()):
            is_own = program in writers[path] and action in (
                0,
                accesses.MODIFY,
                accesses.EXISTS,
                accesses.STAT,
            )
            if writers[path] - {program} and not is_own:
                reason = f"{program} uses {os.path.basename(path)}, which another one writes"
                reasons |= dict.fromkeys([program, *writers[path]], reason)
    return reasons


def _is_privileged(program: bytes) -> bool:
    """Under a seccomp filter, such a program runs without its privileges."""
    with suppress(OSError):
        setuid = os.stat(program).st_mode & (stat.S_ISUID | stat.S_ISGID)
        return bool(setuid) or "security.capability" in os.listxattr(program)
    return False
