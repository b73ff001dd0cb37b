"""Chooses how much of a unit's last build to reuse.

No mode runs Ninja or make in the previous build directory. Each starts from a freshly configured
one, or from a saved copy of that. `reuse.py` then restores each output whose inputs are unchanged.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from tasks.build.incremental.state import BuildDirState, Configuration
from tasks.fs.manifests import FILE, Manifest

# Configure scripts name these to say what to compile or link, and not to measure them.
_CODE = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".h", ".hh", ".hpp", ".hxx", ".a", ".so")


class RebuildMode(Enum):
    INCREMENTAL = "configuration reused"
    RECONFIGURE = "reconfigured"
    CLEAN = "clean build"


@dataclass(frozen=True)
class RebuildDecision:
    mode: RebuildMode
    cause: str = ""


def why_clean(last: BuildDirState, now: BuildDirState, changed_host_files: list[str]) -> str:
    """Why nothing of the last build can be reused. Empty if something may be."""
    if changed := sorted({name for name, _ in last.environment.items() ^ now.environment.items()}):
        return f"{changed[0]} changed"
    if now.sandboxed and not last.sandboxed:
        return "the last build was not sandboxed"
    return f"{changed_host_files[0]} changed" if changed_host_files else ""


def why_reconfigure(
    saved: Configuration | None,
    settings: dict[str, str],
    inputs: Manifest,
    soname_of: Callable[[str], str | None],
) -> str:
    """Why configuring might now give another result. Empty if it cannot."""
    if saved is None:
        return "the last configuration did not finish"
    if saved.settings != settings:
        return "the recipe changed"
    before = saved.inputs
    if added_or_removed := before.keys() ^ inputs.keys():
        path = max(added_or_removed)
        return f"{_shown(path)} was {'added' if path in inputs else 'removed'}"
    for path in sorted(path for path, entry in inputs.items() if before[path] != entry):
        (kind, mode, *_), entry = before[path], inputs[path]
        if (kind, mode) != (FILE, entry.mode) or entry.kind != FILE:
            return f"the type or mode of {_shown(path)} changed"
        if saved.opened is None:
            return "the limit on inotify watches hid what configuring read"
        if path in saved.opened:
            return f"configuring read {_shown(path)}"
        if path in saved.sonames and soname_of(path) != saved.sonames[path]:
            return f"the SONAME of {_shown(path)} changed"
        if _may_measure(saved, path):
            return f"configuring may depend on the size of {_shown(path)}"
    return ""


def _may_measure(saved: Configuration, path: str) -> bool:
    """A file's size can be had without opening the file, so the kernel does not report that."""
    name = os.path.basename(path)
    is_code = name.endswith(_CODE) or ".so." in name
    if saved.asks_sizes or name in saved.program_calls:
        return True
    return bool(saved.program_calls) and not is_code


def _shown(path: str) -> str:
    """A path in a unit's folder, as the user knows it."""
    top, _, rest = path.partition("/")
    return f"{rest} of its prefix" if top == "prefix" else rest
