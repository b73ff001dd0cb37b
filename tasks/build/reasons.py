"""Says, in the user's terms, why a unit's last result no longer serves."""

from pathlib import Path

from tasks.cache.results import Result
from tasks.fs import state_file
from tasks.keys.key import DEPENDENCY, Key
from tasks.sources.snapshot import Snapshot

_SHOWN = 3


def why_changed(
    folder: Path, last: Result | None, key: Key, files: Snapshot, own_only: bool = False
) -> str:
    """With `own_only`, dependencies are left out, and the answer is empty if nothing else moved."""
    if last is None:
        return "it has not been built here"
    changes = changes_since(folder, last, key, files, own_only)
    if not changes:
        return "" if own_only else "its last build did not finish, or was made at another path"
    return few(changes)


def few(changes: list[str]) -> str:
    more = f" and {len(changes) - _SHOWN} more" if changes[_SHOWN:] else ""
    return ", ".join(changes[:_SHOWN]) + more


def parts_of(result: Result, own_only: bool) -> dict[str, str]:
    return {k: v for k, v in result.parts.items() if not (own_only and k.startswith(DEPENDENCY))}


def changes_since(
    folder: Path, last: Result, key: Key, files: Snapshot, own_only: bool = False
) -> list[str]:
    earlier = parts_of(last, own_only)
    changes = []
    for name, change in zip(key.changed_since(earlier), key.describe_changes(earlier), strict=True):
        changes += (_changed_files(folder, files) if name == "source" else []) or [change]
    return changes


def _changed_files(folder: Path, files: Snapshot) -> list[str]:
    if (before := state_file.load(folder / "inputs")) is None:
        return []
    now = files.summary()
    verbs = {(True, True): "changed", (False, True): "was added", (True, False): "was removed"}
    return [
        f"{place.partition('/')[2]} {verbs[place in before, place in now]}"
        for place in sorted({place for place, _ in before.items() ^ now.items()})
    ]
