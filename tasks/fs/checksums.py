"""SHA-256 and SHA-512, for the checksums that other tools write or read."""

import hashlib
import os

from tasks.fs.digests import CHUNK


def checksum_of(path: str | os.PathLike[str], algorithm: str) -> str:
    hasher = hashlib.new(algorithm, usedforsecurity=False)
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(CHUNK):
            hasher.update(chunk)
    return hasher.hexdigest()


def sha256_of(path: str | os.PathLike[str]) -> str:
    return checksum_of(path, "sha256")


def algorithm_of(checksum: str) -> str:
    """The name that hashlib and the topology both give it."""
    return "sha512" if len(checksum) == 128 else "sha256"
