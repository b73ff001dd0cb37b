"""The JSON files that users keep and give back to rock: manifests, timings and reports.

They go through `json` and not through msgspec's codec, which refuses file names that are not UTF-8.
"""

import json
from pathlib import Path
from typing import Any

import msgspec

_MAX_BYTES = 256 << 20
MALFORMED = (ValueError, RecursionError, msgspec.ValidationError)
"""What reading a file, and converting it to its type, can raise apart from `OSError`."""


def read(file: Path) -> Any:
    if file.stat().st_size > _MAX_BYTES:
        raise ValueError(f"it is larger than {_MAX_BYTES >> 20} MiB")
    return json.loads(file.read_bytes())


def encode(document: object, indent: int | None = None) -> bytes:
    text = json.dumps(msgspec.to_builtins(document), indent=indent, sort_keys=True)
    return f"{text}\n".encode()
