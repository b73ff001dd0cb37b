"""The store's folder on this machine: objects, by section and name.

Everything arrives by one rename, so readers need no lock. Nothing here is ever linked into a
workspace, so no build can alter it. A file's mtime is when it was last used.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tasks.fs.digests import digest_value
from tasks.fs.files import remove
from tasks.fs.sizes import size_of

SCRATCH = "tmp"
TALLY = "tally"
"""The store's size when it was last measured, then the size of each arrival."""


class Objects:
    def __init__(self, folder: Path, spare: Path | None = None) -> None:
        """If `folder` is read-only it is still read, and what is new goes to `spare`."""
        self._roots = [folder / "v1"]
        if spare and not _is_writable(folder / "v1" / SCRATCH):
            self._roots.insert(0, spare / "v1")
        self.root = self._roots[0]
        self.grown = False
        self._dropped: set[Path] = set()

    def path(self, section: str, name: str) -> Path:
        """Where an object is on this machine, or else where it would go."""
        places = [root / relative_path(section, name) for root in self._roots]
        return next((p for p in places if p not in self._dropped and os.path.exists(p)), places[0])

    def has(self, section: str, name: str) -> bool:
        """Whether it is on this machine. Asking counts as a use."""
        path = self.path(section, name)
        with suppress(OSError):
            os.utime(path)
        return os.path.exists(path)

    def drop(self, path: Path) -> None:
        """Remove a damaged object, or pass over one that cannot be removed."""
        if not path.is_relative_to(self.root):
            self._dropped.add(path)
        with suppress(OSError):
            remove(path)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder, locked so that `gc` can tell it from what a killed run left."""
        import fcntl

        (self.root / SCRATCH).mkdir(parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(dir=self.root / SCRATCH)
        with ExitStack() as stack:
            stack.callback(os.close, lock := os.open(folder, os.O_RDONLY))
            stack.callback(remove, folder)
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_SH)
            yield Path(folder)

    @contextmanager
    def arriving(self, section: str, name: str) -> Iterator[Path]:
        """A path to create. It enters the store if the block succeeds."""
        final = self.root / relative_path(section, name)
        with self.scratch() as folder:
            yield folder / final.name
            final.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.replace(folder / final.name, final)
            except OSError:
                if not final.is_dir():  # Otherwise another run has brought the same folder.
                    raise
        self.grown = True
        # Only a measurement starts a tally.
        with suppress(OSError):
            tally = os.open(self.root / TALLY, os.O_WRONLY | os.O_APPEND)
            with open(tally, "ab") as file:
                file.write(b"%d\n" % size_of(final))


def relative_path(section: str, name: str) -> str:
    # Names come from other machines' records, and must not lead out of the store.
    safe = name if re.fullmatch(r"[\w-]+", name) else digest_value(name)
    return f"{section}/{safe[:2]}/{safe}"


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)
