"""Saves a file that someone has edited under `.rock/`, before rock replaces or removes it."""

import json
import os
import shutil
from pathlib import Path

from tasks.fs.digests import digest_file

_STATE = "/.rock/"
_FOLDER = "edits"
_UNREPORTED = "unreported"


def save_if_edited(file: str, original_digest: str) -> None:
    workspace, found, _ = file.rpartition(_STATE)
    if not found or os.path.islink(file) or not os.path.isfile(file):
        return
    if not os.access(file, os.R_OK) or (digest := digest_file(file)) == original_digest:
        return
    folder = Path(workspace + _STATE, _FOLDER)
    saved = folder / digest[:12] / os.path.basename(file)
    saved.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, saved)
    # On disk, so that the next run reports it if this one is killed.
    with (folder / _UNREPORTED).open("a") as notes:
        notes.write(json.dumps([str(saved), file]) + "\n")


def take_warnings(workspace: Path) -> list[str]:
    """A warning for each edit that was saved since the last call."""
    notes = Path(f"{workspace}{_STATE}", _FOLDER, _UNREPORTED)
    if not notes.exists():
        return []
    lines = notes.read_text().split("\n")[:-1]
    notes.unlink()
    return [
        f"{file} is rock's copy, and no build uses an edit of it; yours is saved as {saved}"
        for saved, file in dict(map(json.loads, lines)).items()
    ]
