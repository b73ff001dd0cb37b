"""Finds the edits that a person has made in a unit's source copy.

A build may write to its copy, so only a write after the last build ended counts as an edit.
"""

import os
from pathlib import Path

from tasks.fs.edits import save_if_edited
from tasks.fs.files import entries
from tasks.fs.synced_dir import SourceCopy, SyncedDir
from tasks.sources.scan import SOURCE, WORKSPACE
from tasks.workspace.paths import LOG

CODE_SUFFIXES = (
    *(".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".def"),
    *(".c", ".cc", ".cpp", ".cxx", ".cu", ".hip"),
)
_IDLE = "idle"


def mark_idle(root: Path) -> None:
    """The commands that may write to the unit's source copy have ended."""
    (root / _IDLE).touch()


def save_source_edits(root: Path) -> bool:
    """True if the copy has an edit. Of new files only code is saved, since `make` adds others."""
    # A build that was killed has left only its log.
    times = [(root / name).stat().st_mtime_ns for name in (_IDLE, LOG) if (root / name).exists()]
    edited = False
    for copy in (SourceCopy(root / top) for top in (WORKSPACE, SOURCE) if times):
        since = max(times)
        for path in [p for p, status in entries(copy.path) if status.st_mtime_ns > since]:
            if os.path.isfile(file := f"{copy.path}/{path}"):
                edited = True
                if (digest := copy.digest_of(path)) or path.endswith(CODE_SUFFIXES):
                    save_if_edited(file, digest)
    return edited


def save_all_edits(root: Path) -> None:
    """Call this before removing a unit's folder."""
    save_source_edits(root)
    for index in root.glob("*.index"):
        if index.stem not in (WORKSPACE, SOURCE):
            folder = SyncedDir(root / index.stem)
            for path in folder.altered()[0]:
                save_if_edited(f"{folder.path}/{path}", folder.digest_of(path))
