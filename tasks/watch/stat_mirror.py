"""Stat data in memory, invalidated by inotify, so that it equals what `stat` would return.

A path is cached only while the kernel reports every way in which its stat data can change: its
own inode is watched, which covers writes through other hard links, and so is each folder above it.
Any other path (behind a symbolic link, on a network file system, past the limit on watches) is
passed to `stat` by each `synchronize`.
"""

import errno
import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from inotify_simple import INotify, flags

from tasks.statcache.stat_set import MARK_BYTES, Frozen, mark, which_unchanged
from topology.errors import RockError

_ENTRY_EVENTS = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
_INODE_EVENTS = (
    flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | flags.MOVE_SELF | flags.DELETE_SELF
)
# On these, every write passes through this machine's kernel.
_LOCAL_FILE_SYSTEMS = {
    b"btrfs",
    b"ext2",
    b"ext3",
    b"ext4",
    b"f2fs",
    b"overlay",
    b"tmpfs",
    b"xfs",
    b"zfs",
}
_WATCH_LIMIT = Path("/proc/sys/fs/inotify/max_user_watches")
_ABSENT = b""
_SHARE_FOR_FILES = 0.8
"""The rest of the watches is kept for folders."""


class _Verified(NamedTuple):
    paths: frozenset[bytes]
    unwatched: Frozen


class StatMirror:
    def __init__(self, warn: Callable[[str], None], most_watches: int | None = None) -> None:
        """By default it takes half of the user's watches, and leaves the rest to editors."""
        self._warn = warn
        self._most_watches = (
            int(_WATCH_LIMIT.read_text()) // 2 if most_watches is None else most_watches
        )
        self._warned = False
        self._start()

    def _start(self) -> None:
        try:
            self._inotify = INotify()
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
            raise RockError(
                "no inotify instance is left to watch files with",
                "close an editor or another watcher, or raise fs.inotify.max_user_instances",
            ) from None
        self._mounts = _read_mounts()
        self._is_local = _local_mount_points(self._mounts)
        self._marks: dict[bytes, bytes] = {}
        self._dropped: list[bytes] = []
        self._verified: dict[Frozen, _Verified] = {}
        """The sets that are unchanged."""
        self._watches: dict[bytes, int | None] = {}
        """The watch of each covered path. An absent path needs none beside its parent's."""
        self._paths: dict[int, set[bytes]] = defaultdict(set)
        self._children: dict[bytes, set[bytes]] = defaultdict(set)
        self._past_limit: set[bytes] = set()
        """Paths that got no watch. Their folder's watch still reports most writes at once."""

    def fileno(self) -> int:
        return int(self._inotify.fileno())

    def close(self) -> None:
        self._inotify.close()

    def synchronize(self) -> bool:
        """Take in every change so far. True if there may have been one."""
        invalidated = self.read_events()
        polled = {s: v.unwatched for s, v in self._verified.items() if any(v.unwatched)}
        for each, is_same in zip(polled, which_unchanged(list(polled.values())), strict=True):
            if not is_same:
                del self._verified[each]
                invalidated = True
        return invalidated

    def read_events(self) -> bool:
        """Take in every write to a watched path that has returned. True if there was one.

        The kernel queues an event before the system call that causes it returns, so reading the
        queue is a barrier.
        """
        events = self._inotify.read(timeout=0)
        if any(each.mask & flags.Q_OVERFLOW for each in events) or self._mounts != _read_mounts():
            self.close()
            self._start()
            return True
        self._dropped.clear()
        for event in events:
            for path in list(self._paths.get(event.wd, ())):
                if not event.name:
                    self._forget(path)
                elif event.mask & _ENTRY_EVENTS:
                    self._drop_mark(path)
                    self._forget(os.path.join(path, os.fsencode(event.name)))
                if (child := os.path.join(path, os.fsencode(event.name))) in self._past_limit:
                    self._dropped.append(child)
        if self._dropped:
            verified = self._verified.items()
            self._verified = {s: v for s, v in verified if v.paths.isdisjoint(self._dropped)}
        return bool(self._dropped)

    def changed(self, frozen: Frozen) -> list[bytes]:
        """The paths of a stat set that differ from it, as of the last `synchronize`."""
        if frozen in self._verified:
            return []
        joined, marks, absent = frozen
        pieces = (marks[start : start + MARK_BYTES] for start in range(0, len(marks), MARK_BYTES))
        expected = dict(zip(joined.split(b"\0") if joined else (), pieces, strict=True))
        changed = [path for path, before in expected.items() if self._mark(path) != before]
        changed += filter(self._mark, map(os.fsencode, absent))
        if not changed:
            rest = {path: before for path, before in expected.items() if path not in self._marks}
            rest_absent = tuple(each for each in absent if os.fsencode(each) not in self._marks)
            self._verified[frozen] = _Verified(
                frozenset([*expected, *map(os.fsencode, absent)]),
                (b"\0".join(rest), b"".join(rest.values()), rest_absent),
            )
        return changed

    def _drop_mark(self, path: bytes) -> None:
        if self._marks.pop(path, None) is not None:
            self._dropped.append(path)

    def _mark(self, path: bytes) -> bytes:
        if path in self._marks:
            return self._marks[path]
        covered = self._cover(path)
        try:
            found = mark(os.stat(path))
        except OSError:
            found = _ABSENT
        if covered:
            self._marks[path] = found
        return found

    def _cover(self, path: bytes) -> bool:
        """Watch a path and the folders above it. False if some change could go unreported."""
        if path in self._watches:
            return True
        parent, name = os.path.split(path)
        if path != b"/" and (name in (b"", b".", b"..") or not self._cover(parent)):
            return False
        # The parent is on a local file system, so the path is too, unless it is a mount point.
        if not self._is_local.get(path, True):
            return False
        try:
            if stat.S_ISLNK(mode := os.lstat(path).st_mode):
                return False
            share = 1 if stat.S_ISDIR(mode) else _SHARE_FOR_FILES
            if len(self._paths) >= self._most_watches * share:
                raise OSError(errno.ENOSPC, "too many watches")
            watch = self._inotify.add_watch(path, _ENTRY_EVENTS | _INODE_EVENTS | flags.DONT_FOLLOW)
            self._paths[watch].add(path)
        except (FileNotFoundError, NotADirectoryError):
            watch = None
        except OSError as error:
            self._past_limit.add(path)
            if error.errno == errno.ENOSPC and not self._warned:
                self._warned = True
                self._warn("some files are polled, not watched: raise fs.inotify.max_user_watches")
            return False
        self._watches[path] = watch
        if name:
            self._children[parent].add(path)
        return True

    def _forget(self, path: bytes) -> None:
        """Drop a path and everything below it."""
        if path not in self._watches:
            return
        for child in self._children.pop(path, ()):
            self._forget(child)
        self._children.get(os.path.dirname(path), set()).discard(path)
        self._drop_mark(path)
        if (watch := self._watches.pop(path)) is not None:
            self._paths[watch].discard(path)
            if not self._paths[watch]:
                del self._paths[watch]
                # The kernel has already removed the watch of a deleted file.
                with suppress(OSError):
                    self._inotify.rm_watch(watch)


def _read_mounts() -> bytes:
    return Path("/proc/self/mounts").read_bytes()


def _local_mount_points(mounts: bytes) -> dict[bytes, bool]:
    """Whether each mount point has a local file system. A later mount hides an earlier one."""
    is_local = {b"/": False}
    for line in mounts.splitlines():
        _, escaped, kind = line.split(b" ")[:3]
        point = re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), escaped)
        is_local[point] = kind in _LOCAL_FILE_SYSTEMS
    return is_local
