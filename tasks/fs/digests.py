"""Digests: BLAKE3, in hex."""

import json
import os

from blake3 import blake3

CHUNK = 1 << 20


def digest_bytes(content: bytes) -> str:
    return blake3(content).hexdigest()


def digest_file(path: str | os.PathLike[str]) -> str:
    hasher = blake3()
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(CHUNK):
            hasher.update(chunk)
    return hasher.hexdigest()


def canonical(value: object) -> bytes:
    """JSON with one spelling for each value. It keeps file names that are not UTF-8."""
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def digest_value(value: object) -> str:
    return digest_bytes(canonical(value))
