"""Describes the host: its files, the libraries that its loader would pick, its CPU, its packages.

The name of a fact is an absolute path, or starts with one of the names below.
"""

import os
import re
import shutil
import stat
import sys
import threading
from collections.abc import Collection
from pathlib import Path

from tasks.capture import capture
from tasks.fs import state_file
from tasks.fs.digests import digest_file, digest_value
from tasks.fs.manifests import FILE, FOLDER, LINK
from tasks.host import gpus, packages
from tasks.keys.footprint import ABSENT, KIND, NAMES, SIZE, UNSETTLED, split
from tasks.statcache.cache import StatCache
from tasks.statcache.stat_set import StatSet, mark

LOADER, CPU, PACKAGES = "<loader>", "<CPU>", "<packages>"
UNOBSERVED = "<ability to observe>"
"""In the footprint of a machine that cannot observe, so that only another such one accepts it."""
WORKSPACE, OWN_ENVIRONMENT, OWN_PYTHON = "<workspace>", "<rock>", "<python>"
"""Folders that are at another path on each machine."""

LOADER_CACHE = "/etc/ld.so.cache"
_CPU_FIELDS = re.compile(r"(?m)^(?:vendor_id|cpu family|model|flags|Features|CPU part)\s*:.*")


def own_folders() -> dict[str, str]:
    """rock's virtual environment, and its Python unless that is the system's."""
    folders = {OWN_ENVIRONMENT: sys.prefix} if sys.prefix != sys.base_prefix else {}
    if sys.base_prefix not in ("/", "/usr", "/usr/local"):
        folders[OWN_PYTHON] = sys.base_prefix
    return {name: os.path.realpath(path) for name, path in folders.items()}


class HostFiles:
    """Describes each fact once, so an instance lasts for one run."""

    def __init__(self, stat_cache: StatCache, workspace: Path) -> None:
        self.folders = own_folders() | {WORKSPACE: os.path.realpath(workspace)}
        self._stat_cache = stat_cache
        self._file = stat_cache.file_for("host files")
        self._lock = threading.RLock()
        self._digests: dict[str, tuple[bytes, str]] | None = None
        self._has_learned = False
        self._values: dict[str, str] = {}

    def describe(self, names: Collection[str]) -> list[str]:
        with self._lock:
            if unknown := [name for name in names if name not in self._values]:
                self.look_again(unknown)
            return list(map(self._values.__getitem__, names))

    def look_again(self, names: Collection[str], since_ns: int = sys.maxsize) -> dict[str, str]:
        """The facts of a step that began at a time of the file system's clock."""
        with self._lock:
            stats = self._stat_cache.new_stat_set()
            facts = {name: self.look_at(name, since_ns, stats) for name in names}
            self._stat_cache.keep(stats)
            if self._has_learned:
                self._has_learned = False
                state_file.save(self._file, self._digests)
            return facts

    def look_at(self, name: str, since_ns: int, stats: StatSet | None = None) -> str:
        """A file that has changed since that time gets a value that nothing matches."""
        with self._lock:
            value, changed_ns = self._value(name, stats or self._stat_cache.new_stat_set())
            if stats:
                self._values[name] = value
            return value if changed_ns < since_ns else UNSETTLED

    def digest(self, path: str, status: os.stat_result) -> str:
        """A file is read again only when its stat data changes."""
        with self._lock:
            if self._digests is None:
                self._digests = state_file.load(self._file) or {}
            known_mark, digest = self._digests.get(path, (b"", ""))
            if known_mark != mark(status):
                digest = digest_file(path)
                if not self._stat_cache.new_stat_set().is_recent(status):
                    self._digests[path], self._has_learned = (mark(status), digest), True
            return digest

    def _value(self, name: str, stats: StatSet) -> tuple[str, int]:
        path, aspect = split(name)
        top, separator, rest = path.partition("/")
        if top and top not in self.folders:
            return self._property(top, rest, stats), 0
        path = self.folders.get(top, "") + separator + rest
        status = stats.stat(path)
        try:
            if os.path.islink(path):
                return f"{LINK} {os.readlink(path)}", 0
            if not status:
                return ABSENT, 0
            if stat.S_ISDIR(status.st_mode):
                if aspect != NAMES:
                    return FOLDER, 0
                names = sorted(set(os.listdir(path)) - {"__pycache__"})
                return digest_value(names)[:32], status.st_ctime_ns
            kind = f"{FILE} {755 if status.st_mode & 0o111 else 644}"
            if aspect == KIND or not stat.S_ISREG(status.st_mode):
                return kind, 0
            detail = status.st_size if aspect == SIZE else self.digest(path, status)[:32]
            return f"{kind} {detail}", status.st_ctime_ns
        except OSError:
            return "unreadable", 0

    def _property(self, name: str, library: str, stats: StatSet) -> str:
        if name == LOADER:
            return self._stat_cache.remembered("libraries", _cached_libraries).get(library, ABSENT)
        if name == PACKAGES:
            return digest_value(packages.installed(self._stat_cache))[:32]
        if name == CPU:
            stats.stat("/proc/cpuinfo")  # Its times differ on each machine, and after each boot.
            fields = sorted(set(_CPU_FIELDS.findall(Path("/proc/cpuinfo").read_text())))
            return digest_value([fields, sorted({e.target for e in gpus.of_this_machine()})])[:32]
        if name == UNOBSERVED:
            from tasks.observe.commands import why_unavailable

            stats.complete = False
            return "no" if why_unavailable() else "yes"
        return ABSENT


def _cached_libraries(stats: StatSet) -> dict[str, str]:
    """The loader's cache counts by its answers, so that an unrelated library changes nothing."""
    program = shutil.which("ldconfig", path="/sbin:/usr/sbin:/bin:/usr/bin")
    if not (stats.stat(LOADER_CACHE) and program):
        return {}
    listing = os.fsdecode(capture([program, "-p"], env={"LC_ALL": "C"}).stdout)
    answers: dict[str, str] = {}
    for name, path in re.findall(r"(?m)^\t(\S+) \(.*\) => (.*)$", listing):
        answers[name] = f"{answers[name]}:{path}" if name in answers else path
    return answers
