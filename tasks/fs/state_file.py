"""Small private files that let a run skip work. One that cannot be trusted reads as absent.

The null build reads these before anything else is imported, so this module stays cheap to load.
"""

import marshal
import os
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_HEADER = b"rock-state 1\n"


def load(path: "str | os.PathLike[str]") -> "Any":
    try:
        with open(path, "rb") as file:
            header, check, body = file.read(len(_HEADER)), file.read(4), file.read()
    except OSError:
        return None
    if header != _HEADER or check != _checksum(body):
        return None
    return marshal.loads(body)


def save(path: "str | os.PathLike[str]", value: "Any") -> None:
    body = marshal.dumps(value, 4)
    write_atomically(path, _HEADER + _checksum(body) + body)


def write_atomically(path: "str | os.PathLike[str]", content: "bytes | Iterable[bytes]") -> None:
    """A reader sees the old content or the new, whenever the writer dies."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    partial = f"{os.fspath(path)}.{os.urandom(6).hex()}.part"
    try:
        with open(partial, "wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
        os.replace(partial, path)
    except BaseException:
        if os.path.exists(partial):
            os.unlink(partial)
        raise


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4, "little")
