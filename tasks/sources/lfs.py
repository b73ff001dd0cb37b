"""Git LFS pointers: small text files that stand for large ones, and must never reach a build."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from tasks.fs.files import entries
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


def refuse_pointer(content: bytes, path: str) -> None:
    """For a file of the user's own checkout, which rock does not write to."""
    if object_id(content):
        raise StepFailed(
            f"{path} is a Git LFS pointer, and not the file that it stands for",
            f"run `git lfs install && git lfs pull` in {os.path.dirname(path)}",
        )
