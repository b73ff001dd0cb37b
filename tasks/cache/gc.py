"""Measures, checks and trims the local store. All of this is safe during a build."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tasks.cache import archive, compiled
from tasks.cache.objects import SCRATCH, SIZE_LOG
from tasks.cache.store import TREES, Store, decode_record
from tasks.fs.checksums import algorithm_of, checksum_of
from tasks.fs.files import remove
from tasks.fs.locks import is_in_use
from tasks.fs.sizes import size_of, size_text
from tasks.fs.state_file import write_atomically
from tasks.statcache.git import GitError, git
from tasks.steps.events import Emit, Note
from topology.errors import RockError
from topology.model.fields import SIZE, size_in_bytes

BOUND_VARIABLE = "ROCK_CACHE_MAX_SIZE"
DEFAULT_BOUND = "50G"
# Trimming goes below the limit, so that the next build need not trim again.
_TRIM_TO = 0.9
# A scratch folder is locked a moment after it is made.
_UNLOCKED_SECONDS = 60


@dataclass(frozen=True)
class StoredObject:
    section: str
    path: Path
    size: int
    last_use: float


def bound() -> int:
    text = os.environ.get(BOUND_VARIABLE, "").strip() or DEFAULT_BOUND
    if not re.match(SIZE, text):
        raise RockError(f'{BOUND_VARIABLE} cannot be "{text}"', 'write a size such as "20G"')
    return size_in_bytes(text)


def contents(store: Store) -> Iterator[StoredObject]:
    for section in sorted(store.root.glob("*")):
        for path in section.glob("??/*") if section.name != SCRATCH else ():
            with suppress(FileNotFoundError):
                yield StoredObject(section.name, path, size_of(path), path.lstat().st_mtime)


def find_damage(stored: StoredObject) -> str | None:
    """What is wrong with an object, if anything. Its time of last use is not updated."""
    path = stored.path
    try:
        if stored.section == TREES:
            with path.open("rb") as file:
                archive.Reader(file, path.name).verify()
        elif stored.section == compiled.COMPILED:
            return None if compiled.is_valid(path, path.name) else "its check does not match"
        elif stored.section == "git":
            git(path.parent, f"--git-dir={path}", "fsck", "--no-dangling", path.name)
        elif stored.section == "downloads":
            return (
                None
                if checksum_of(path, algorithm_of(path.name)) == path.name
                else "it has another checksum"
            )
        # Older stores have empty files of these two kinds.
        elif stored.section != "distrusted" and path.suffix != ".part":
            valid = decode_record(path.name, path.read_bytes(), msgspec.Struct) is not None
            return None if valid else "its check does not match"
    except (archive.Damaged, GitError, OSError) as error:
        return str(error).partition("\n")[0] if path.exists() else None
    return None


def discard(store: Store, stored: StoredObject) -> None:
    """A folder is renamed first, so that no build sees it half removed."""
    with suppress(FileNotFoundError):
        if stored.path.is_dir():
            with store.scratch() as scratch:
                stored.path.rename(scratch / "discarded")
        else:
            stored.path.unlink()


def collect(
    store: Store, max_size: int, max_age: float | None = None, dry_run: bool = False
) -> tuple[list[StoredObject], list[StoredObject]]:
    """Remove the least recently used objects, except those that a running build has used.

    Returns the objects removed and the objects kept.
    """
    busy_since = _clear_scratch(store, dry_run)
    found = sorted(contents(store), key=lambda each: each.last_use)
    size = sum(each.size for each in found)
    expired = time.time() - max_age if max_age is not None else 0.0
    removed, kept = [], []
    for each in found:
        if (size > max_size or each.last_use < expired) and _last_use(each) < busy_since:
            if not dry_run:
                discard(store, each)
            size -= each.size
            removed.append(each)
        else:
            kept.append(each)
    if found and not dry_run:
        write_atomically(store.root / SIZE_LOG, b"%d\n" % size)
    return removed, kept


def keep_within(store: Store, limit: int) -> list[StoredObject]:
    """Trim the store if it is over the limit. The size log saves most runs from walking it."""
    with suppress(OSError, ValueError):
        if sum(map(int, (store.root / SIZE_LOG).read_bytes().split())) <= limit:
            return []
    full = sum(each.size for each in contents(store)) > limit
    return collect(store, int(limit * _TRIM_TO) if full else limit)[0]


def trim(store: Store, emit: Emit) -> None:
    """Keep the store within its bound. A failure is only a warning."""
    try:
        if gone := keep_within(store, bound()):
            text = f"removed {size_text(sum(each.size for each in gone))} of old results"
            emit(Note(f"{text}, to keep the store within {size_text(bound())} ({BOUND_VARIABLE})"))
    except (OSError, RockError) as error:
        emit(Note(f"the store is not trimmed: {error}", warning=True))


def _last_use(stored: StoredObject) -> float:
    with suppress(FileNotFoundError):
        return stored.path.lstat().st_mtime
    return 0.0


def _clear_scratch(store: Store, dry_run: bool) -> float:
    """Remove what killed runs left behind. Returns the start time of the oldest live run."""
    starts = [float("inf")]
    for folder in (store.root / SCRATCH).glob("*"):
        with suppress(FileNotFoundError):
            created = folder.lstat().st_mtime
            if is_in_use(folder):
                starts.append(created)
            elif not dry_run and time.time() - created > _UNLOCKED_SECONDS:
                remove(folder)
    return min(starts)
