"""Turns the paths that programs passed to the kernel into the files that they depend on."""

import os
import re
import stat
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from tasks.capture import capture
from tasks.fs.elf import MAGIC
from tasks.host.files import HostFiles
from tasks.test.footprints import BELOW, KIND_ONLY, NAMES, Usage, portable_host_path
from tasks.test.observe.commands import Accesses
from tasks.test.observe.seccomp import ALIAS, EXECUTE, LOOKUP, OPEN, WRITE

PROBE = -1
"""An action beside those of `seccomp`: a lookup that depends on a file's kind, not its content."""

_KERNEL_FOLDERS = ("/proc/", "/sys/", "/dev/")
_LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")
_MAX_LINKS = 40
_PT_INTERP = 3


class UsageCollector:
    def __init__(self, trees: Mapping[Path, str], private: Iterable[Path]) -> None:
        """`trees` has the name of each tested folder. Nothing else in `private` is an input."""
        roots = {**dict.fromkeys(private, ""), **trees}
        real = {os.path.realpath(folder) + "/": name for folder, name in roots.items()}
        self._roots = sorted(real.items(), key=lambda each: -len(each[0]))
        self._paths: dict[str, set[tuple[int, bytes]]] = defaultdict(set)
        self._opaque: dict[str, str] = {}
        self._interrupted: set[str] = set()
        self._resolve = cache(self._resolve_uncached)
        self._classify = cache(self._classify_uncached)

    def add(self, programs: Iterable[str], accesses: Accesses) -> None:
        for program in programs:
            self._paths[program] |= accesses.paths
            if accesses.opaque:
                self._opaque.setdefault(program, accesses.opaque)
            if accesses.interrupted:
                self._interrupted.add(program)

    def was_disturbed(self, program: str) -> bool:
        """True if the program may have behaved differently because it was observed."""
        executed = (path for action, path in self._paths[program] if action == EXECUTE)
        return program in self._interrupted or any(map(_is_privileged, executed))

    def usage(
        self, host_files: HostFiles, since_ns: int, linked: Callable[[], Iterable[str]]
    ) -> dict[str, Usage]:
        """`linked` gives the host's libraries to assume for a program that was not observed."""
        files: dict[str, set[str]] = defaultdict(set)
        host: dict[str, set[str]] = defaultdict(set)
        touched: dict[str, set[str]] = defaultdict(set)
        writers: dict[str, set[str]] = defaultdict(set)
        for program, paths in self._paths.items():
            for action, path in paths:
                real, in_trees, on_host = self._classify(action, path)
                files[program].update(in_trees)
                host[program].update(on_host)
                touched[program].add(real)
                if action == WRITE and not real.startswith(_KERNEL_FOLDERS):
                    writers[real].add(program)
        for program in self._opaque:
            host[program].update(each for each in linked() if self._root_of(each) is None)
        unknown = self._shared_files(touched, writers) | self._opaque
        used = {e for paths in host.values() for e in paths if self._resolve(e)[0] not in writers}
        digests = dict.fromkeys(used, "") | host_files.record(used, since_ns)
        return {
            program: Usage(
                tuple(sorted(files[program])),
                {portable_host_path(path): digests[path] for path in sorted(host[program] & used)},
                unknown.get(program, ""),
            )
            for program in self._paths
        }

    def _shared_files(
        self, touched: Mapping[str, set[str]], writers: Mapping[str, set[str]]
    ) -> dict[str, str]:
        """A program that uses another's output has no pass of its own, and nor has the other."""
        reasons: dict[str, str] = {}
        for program, paths in touched.items():
            for path in sorted(paths & writers.keys()):
                if program not in writers[path]:
                    reason = f"{program} uses {os.path.basename(path)}, which another one writes"
                    reasons |= dict.fromkeys([program, *writers[path]], reason)
        return reasons

    def _classify_uncached(self, action: int, raw: bytes) -> tuple[str, list[str], list[str]]:
        """The real path, and the files that the access depends on: in the trees, on the host."""
        path = os.fsdecode(raw)
        real, passed = self._resolve(path)
        in_trees = [name for each in passed if (name := self._root_of(each))]
        on_host = []
        if name := self._root_of(real):
            suffixes = {ALIAS: BELOW, OPEN: NAMES} if os.path.isdir(real) else {PROBE: KIND_ONLY}
            in_trees.append(name + suffixes.get(action, ""))
        elif action == ALIAS:  # A link to a folder that contains trees leads into all of them.
            inside = real.rstrip("/") + "/"
            in_trees += (
                n + "/" + BELOW for root, n in self._roots if n and root.startswith(inside)
            )
        elif name is None and action in (OPEN, EXECUTE) and not real.startswith(_KERNEL_FOLDERS):
            head = _head(real)
            is_missing_library = head is None and _LIBRARY_NAME.search(path)
            if is_missing_library or (head and (action == EXECUTE or head.startswith(MAGIC))):
                # Links on the host are followed again on each lookup, so the given path is kept.
                by_link = self._root_of(path) is not None or in_trees
                on_host.append(path if not by_link else real if head else "")
        if action == EXECUTE and (interpreter := interpreter_of(real)) not in (b"", raw):
            _, more_in_trees, more_on_host = self._classify(
                EXECUTE if interpreter_of(os.fsdecode(interpreter)) != raw else LOOKUP, interpreter
            )
            in_trees, on_host = in_trees + more_in_trees, on_host + more_on_host
        return real, in_trees, list(filter(None, on_host))

    def _root_of(self, path: str) -> str | None:
        """The name of a path in the trees. Empty for a private path, and None on the host."""
        for root, name in self._roots:
            if (path + "/").startswith(root):
                return name and f"{name}/{path[len(root) :]}"
        return None

    def _resolve_uncached(self, path: str, links: int = 0) -> tuple[str, tuple[str, ...]]:
        """Like `realpath`, but also gives the other paths that decided where it ended.

        Those are the links, each folder left by `..`, and the first missing part with its folder.
        """
        folder, _, name = path.rpartition("/")
        base, passed = self._resolve(folder, links) if folder else ("", ())
        if name in ("", ".") or base.startswith("/proc"):
            return base + ("" if name in ("", ".") else f"/{name}"), passed
        if name == "..":
            return base.rpartition("/")[0], (*passed, base)
        real = f"{base}/{name}"
        try:
            is_link = stat.S_ISLNK(os.lstat(real).st_mode)
        except OSError:
            return real, (*passed, base)
        if not is_link or links == _MAX_LINKS:
            return real, passed
        target, more = self._resolve(os.path.join(base + "/", os.readlink(real)), links + 1)
        return target, (*passed, real, *more)


def _head(path: str) -> bytes | None:
    """None if there is no such file."""
    if not os.path.isfile(path):
        return b"" if os.path.exists(path) else None
    with suppress(OSError), open(path, "rb") as file:
        return file.read(256)
    return b""


def interpreter_of(path: str) -> bytes:
    """The file that the kernel itself opens to run a script or a dynamic program, if any."""
    head = _head(path) or b""
    if script := re.match(rb"#![ \t]*(/\S+)", head):
        return script[1]
    # The kernel reads segments, and a program may have no sections. 32-bit ones are not observed.
    if head.startswith(MAGIC + b"\x02\x01"):
        with suppress(OSError, ValueError, OverflowError, struct.error), open(path, "rb") as file:
            table, count = struct.unpack_from("<32xQ16xH", head)
            file.seek(table)
            for kind, offset, size in struct.iter_unpack("<I4xQ16xQ16x", file.read(56 * count)):
                if kind == _PT_INTERP:
                    return os.pread(file.fileno(), min(size, 4096), offset).partition(b"\0")[0]
    return b""


def _is_privileged(program: bytes) -> bool:
    """Under a seccomp filter, such a program runs without its privileges."""
    with suppress(OSError):
        setuid = os.stat(program).st_mode & (stat.S_ISUID | stat.S_ISGID)
        return bool(setuid) or "security.capability" in os.listxattr(program)
    return False


def linked_libraries(files: Iterable[Path], environment: Mapping[str, str]) -> set[str]:
    """What the loader would load for these files. This misses what they load through `dlopen`."""
    found: set[str] = set()
    for file in (each for each in files if (_head(str(each)) or b"").startswith(MAGIC)):
        printed = os.fsdecode(capture(["ldd", file], env=environment).stdout)
        found.update(re.findall(r"(?m)^\t(?:\S+ => )?(/.*) \(0x\w+\)$", printed))
    return found
