"""Git LFS pointers: small text files that stand for large ones, and that no step may use."""

import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from tasks.fs.files import entries
from tasks.fs.synced_dir import Supply
from tasks.keys.footprint import display
from tasks.steps.step import StepFailed

_MAX_POINTER_BYTES = 1024
_POINTER = re.compile(
    rb"version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n"
    rb"(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\r?\nsize \d+\s*"
)


def object_id(content: bytes) -> str | None:
    """If the content is a pointer, the SHA-256 of the file that it stands for."""
    pointer = _POINTER.fullmatch(content)
    return pointer[1].decode() if pointer else None


def pointers(folder: Path) -> Iterator[tuple[str, str]]:
    """The relative path and object id of each pointer below a folder."""
    for path, status in entries(folder):
        small = stat.S_ISREG(status.st_mode) and status.st_size < _MAX_POINTER_BYTES
        if small and (oid := object_id((folder / path).read_bytes())):
            yield path, oid


def is_pointer(path: str | Path) -> bool:
    with open(path, "rb", buffering=0) as file:
        start = file.read(_MAX_POINTER_BYTES)
    return len(start) < _MAX_POINTER_BYTES and bool(object_id(start))


def refusing_pointers(supply: Supply) -> Supply:
    """For the files of a suite, which count whether or not it reads them."""

    def checked(destinations: Mapping[str, str]) -> None:
        supply(destinations)
        if found := [path for path, file in destinations.items() if is_pointer(file)]:
            raise StepFailed(
                f"its file {display(min(found))} is a Git LFS pointer",
                "run `git lfs install && git lfs pull`, or add it to source.exclude",
            )

    return checked
