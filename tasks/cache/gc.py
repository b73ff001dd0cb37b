"""Measures, checks and trims the local store. All of it is safe while builds use the store."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tasks.cache import archive
from tasks.cache.objects import SCRATCH, TALLY
from tasks.cache.store import DISTRUSTED, TREES, Store, decode_record
from tasks.fs.checksums import sha256_of
from tasks.fs.files import remove
from tasks.fs.sizes import size_of
from tasks.fs.state_file import write_atomically
from tasks.statcache.git import GitError, git
from topology.errors import RockError
from topology.model.fields import SIZE, size_in_bytes

BOUND_VARIABLE = "ROCK_CACHE_MAX_SIZE"
DEFAULT_BOUND = "50G"
# Trimming goes below the bound, so that the next build need not trim again.
_TRIM_TO = 0.9
# A scratch folder is locked a moment after it is made.
_UNLOCKED_SECONDS = 60


@dataclass(frozen=True)
class Stored:
    section: str
    path: Path
    size: int
    used: float


def bound() -> int:
    text = os.environ.get(BOUND_VARIABLE, "").strip() or DEFAULT_BOUND
    if not re.match(SIZE, text):
        raise RockError(f'{BOUND_VARIABLE} cannot be "{text}"', 'write a size such as "20G"')
    return size_in_bytes(text)


def contents(store: Store) -> Iterator[Stored]:
    for section in sorted(store.root.glob("*")):
        for path in section.glob("??/*") if section.name != SCRATCH else ():
            with suppress(FileNotFoundError):
                yield Stored(section.name, path, size_of(path), path.lstat().st_mtime)


def fault_in(stored: Stored) -> str | None:
    """What is wrong with an object. Looking does not count as using it."""
    path = stored.path
    try:
        if stored.section == TREES:
            with path.open("rb") as file:
                archive.Reader(file, path.name).verify()
        elif stored.section == "git":
            git(path.parent, f"--git-dir={path}", "fsck", "--no-dangling", path.name)
        elif stored.section == "downloads":
            return None if sha256_of(path) == path.name else "it has another checksum"
        elif stored.section != DISTRUSTED and path.suffix != ".part":
            whole = decode_record(path.name, path.read_bytes(), msgspec.Struct) is not None
            return None if whole else "its check does not match"
    except (archive.Damaged, GitError, OSError) as error:
        return str(error).partition("\n")[0] if path.exists() else None
    return None


def discard(store: Store, stored: Stored) -> None:
    """A folder leaves by one rename, so that nothing sees half of it."""
    with suppress(FileNotFoundError):
        if stored.path.is_dir():
            with store.scratch() as scratch:
                stored.path.rename(scratch / "discarded")
        else:
            stored.path.unlink()


def collect(
    store: Store, max_size: int, max_age: float | None = None, dry_run: bool = False
) -> tuple[list[Stored], list[Stored]]:
    """Remove what was used longest ago, but nothing that a running build has used.

    Gives what went and what stayed.
    """
    busy_since = _clear_scratch(store, dry_run)
    found = sorted(contents(store), key=lambda each: each.used)
    size = sum(each.size for each in found)
    expired = time.time() - max_age if max_age is not None else 0.0
    gone, kept = [], []
    for each in found:
        if (size > max_size or each.used < expired) and _last_use(each) < busy_since:
            if not dry_run:
                discard(store, each)
            size -= each.size
            gone.append(each)
        else:
            kept.append(each)
    if found and not dry_run:
        write_atomically(store.root / TALLY, b"%d\n" % size)
    return gone, kept


def keep_within(store: Store, limit: int) -> list[Stored]:
    """The tally spares most runs a walk of the store."""
    with suppress(OSError, ValueError):
        if sum(map(int, (store.root / TALLY).read_bytes().split())) <= limit:
            return []
    full = sum(each.size for each in contents(store)) > limit
    return collect(store, int(limit * _TRIM_TO) if full else limit)[0]


def _last_use(stored: Stored) -> float:
    with suppress(FileNotFoundError):
        return stored.path.lstat().st_mtime
    return 0.0


def _clear_scratch(store: Store, dry_run: bool) -> float:
    """Removes what killed runs left. Gives the time at which the oldest living run began."""
    import fcntl

    began = [float("inf")]
    for folder in (store.root / SCRATCH).glob("*"):
        with suppress(FileNotFoundError):
            made, lock = folder.lstat().st_mtime, os.open(folder, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                began.append(made)
                continue
            finally:
                os.close(lock)
            if not dry_run and time.time() - made > _UNLOCKED_SECONDS:
                remove(folder)
    return min(began)
