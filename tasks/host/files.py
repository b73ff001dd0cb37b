"""Digests of the host's files that steps have used: system headers, libraries, CMake modules.

A result records them, and is reused only on a machine where they are the same.
"""

import threading
from collections.abc import Iterable, Mapping

from tasks.fs import state_file
from tasks.fs.digests import digest_file
from tasks.statcache.cache import StatCache
from tasks.statcache.stat_set import mark

_UNKNOWN = "changed while in use"


class HostFiles:
    """Looks at each file once, so an instance lasts for one run."""

    def __init__(self, stat_cache: StatCache) -> None:
        self._stat_cache = stat_cache
        self._file = stat_cache.file_for("host files")
        self._lock = threading.Lock()
        self._stored: dict[str, tuple[bytes, str]] | None = None
        self._digests: dict[str, str] = {}

    def changed(self, used: Mapping[str, str]) -> list[str]:
        """The files that differ from their recorded digests, or are gone."""
        with self._lock:
            self._look_at(path for path in used if path not in self._digests)
            return [path for path, digest in used.items() if self._digests[path] != digest]

    def record(self, paths: Iterable[str], since_ns: int) -> dict[str, str]:
        """Digests of the files that a step has used since a time of the file system's clock.

        A file that changed meanwhile gets a value that matches no content.
        """
        with self._lock:
            ctimes = self._look_at(paths)
            return {
                path: self._digests[path] if ctime < since_ns else _UNKNOWN
                for path, ctime in sorted(ctimes.items())
            }

    def _look_at(self, paths: Iterable[str]) -> dict[str, int]:
        """Update the digests, and give the ctime of each file that can be read."""
        if not (pending := list(paths)):
            return {}
        if self._stored is None:
            self._stored = state_file.load(self._file) or {}
        stats, ctimes, learned = self._stat_cache.new_stat_set(), {}, False
        for path in pending:
            self._digests[path] = ""
            if not (status := stats.stat(path)):
                continue
            known_mark, digest = self._stored.get(path, (b"", ""))
            if known_mark != mark(status):
                try:
                    digest = digest_file(path)
                except OSError:
                    continue
                if not stats.is_recent(status):
                    self._stored[path], learned = (mark(status), digest), True
            self._digests[path], ctimes[path] = digest, status.st_ctime_ns
        self._stat_cache.keep(stats)
        if learned:
            state_file.save(self._file, self._stored)
        return ctimes
