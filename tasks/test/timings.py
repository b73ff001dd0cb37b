"""The timings file. Shards on different machines read the same one, to agree on the split."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

import msgspec

from tasks.fs.state_file import write_atomically
from topology.errors import RockError
from topology.testing.timings import Timings, longest

_MAX_BYTES = 256 << 20


class _TimingsFile(msgspec.Struct):
    version: Literal[1]
    suites: dict[str, Timings]


def read_timings(files: Iterable[Path]) -> dict[str, Timings]:
    """Seconds by suite and case."""
    merged: dict[str, Timings] = {}
    for file in files:
        try:
            if file.stat().st_size > _MAX_BYTES:
                raise ValueError(f"it is larger than {_MAX_BYTES >> 20} MiB")
            suites = msgspec.convert(json.loads(file.read_bytes()), _TimingsFile).suites
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            message = f"{file} is not a file of timings: {error}"
            raise RockError(message, "rock test --write-timings FILE writes one") from None
        for suite, cases in suites.items():
            merged[suite] = longest(merged.get(suite, {}), cases)
    return merged


def timings_json(suites: Mapping[str, Timings]) -> bytes:
    text = json.dumps({"version": 1, "suites": suites}, indent=1, sort_keys=True)
    return f"{text}\n".encode()


def write_timings(file: Path, suites: Mapping[str, Timings]) -> None:
    write_atomically(file.absolute(), timings_json(suites))
