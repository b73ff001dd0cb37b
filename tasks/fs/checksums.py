"""SHA-256, for the checksums that other tools write or read."""

import hashlib
import os

from tasks.fs.digests import CHUNK


def sha256_of(path: str | os.PathLike[str]) -> str:
    hasher = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(CHUNK):
            hasher.update(chunk)
    return hasher.hexdigest()
