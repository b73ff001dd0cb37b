"""The store's folder on this machine. It holds objects, each with a section and a name.

An object is added by one rename, so readers need no lock. Objects are never linked into a
workspace, so a build cannot modify one. An object's mtime is the time of its last use.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tasks.fs.digests import digest_value
from tasks.fs.files import remove
from tasks.fs.locks import locked
from tasks.fs.sizes import size_of

SCRATCH = "tmp"
SIZE_LOG = "tally"
"""The store's size when it was last measured, then the size of each object added since."""


class ObjectStore:
    def __init__(self, folder: Path, fallback: Path | None = None) -> None:
        """If `folder` is read-only it is still read, and new objects go to `fallback`."""
        self._roots = [folder / "v1"]
        if fallback and not _is_writable(folder / "v1" / SCRATCH):
            self._roots.insert(0, fallback / "v1")
        self.root = self._roots[0]
        self.grown = False
        self._ignored: set[Path] = set()

    def path(self, section: str, name: str) -> Path:
        """The path of an object, or the path that it would be added at."""
        paths = [root / relative_path(section, name) for root in self._roots]
        return next((p for p in paths if p not in self._ignored and os.path.exists(p)), paths[0])

    def has(self, section: str, name: str) -> bool:
        """True if the object is on this machine. This updates its time of last use."""
        path = self.path(section, name)
        with suppress(OSError):
            os.utime(path)
        return os.path.exists(path)

    def drop(self, path: Path) -> None:
        """Remove a damaged object. One in a read-only folder is ignored from now on."""
        if not path.is_relative_to(self.root):
            self._ignored.add(path)
        with suppress(OSError):
            remove(path)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder. Its lock tells `gc` that it is not left over from a killed run."""
        (self.root / SCRATCH).mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=self.root / SCRATCH))
        with ExitStack() as stack:
            with suppress(OSError):  # Some network file systems have no locks.
                stack.enter_context(locked(folder, shared=True))
            stack.callback(remove, folder)
            yield folder

    @contextmanager
    def arriving(self, section: str, name: str) -> Iterator[Path]:
        """Yield a path for the caller to create. It becomes the object if the block succeeds."""
        final = self.root / relative_path(section, name)
        with self.scratch() as folder:
            yield folder / final.name
            final.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.replace(folder / final.name, final)
            except OSError:
                if not final.is_dir():  # Otherwise another run has added the same folder.
                    raise
        self.grown = True
        # No O_CREAT: the log must start with a measurement, which `gc` writes.
        with suppress(OSError):
            log = os.open(self.root / SIZE_LOG, os.O_WRONLY | os.O_APPEND)
            with open(log, "ab") as file:
                file.write(b"%d\n" % size_of(final))


def relative_path(section: str, name: str) -> str:
    # Names come from other machines' records, and must not lead out of the store.
    safe = name if re.fullmatch(r"[\w-]+", name) else digest_value(name)
    return f"{section}/{safe[:2]}/{safe}"


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)
