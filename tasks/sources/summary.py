"""A source in one line or one JSON object, without passwords."""

from typing import Any

from msgspec.structs import asdict

from tasks.secret import hide
from topology.model.artifacts import Source

_BLANK = asdict(Source())


def as_text(source: Source) -> str:
    if source.path is not None:
        return source.path
    if source.file:
        address = f"{source.file} on {source.mirror or 'the Python index'}"
    else:
        address = " ".join(filter(None, [source.git or source.urls[0], source.ref]))
    content = "unpinned" if source.unpinned else source.content_id[:12]
    return f"{hide(address)} ({content})"


def as_json(source: Source) -> dict[str, Any]:
    """The keys that are set. `url` is always a list."""
    keys = asdict(source) | {
        "git": source.git and hide(source.git),
        "nested": {folder: as_json(pin) for folder, pin in source.nested.items()},
        "url": tuple(map(hide, source.urls)),
    }
    return {key: value for key, value in keys.items() if value != _BLANK[key]}
