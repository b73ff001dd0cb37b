"""Fails a build that has used a Git LFS pointer as if it were the file that it stands for.

Pointers are noted as the sources are copied, so a build without any does not look for them.
"""

import os
from collections.abc import Iterable, Mapping

from tasks.build.diagnostics import original_folder
from tasks.build.job import BuildJob
from tasks.fs import state_file
from tasks.keys.footprint import display
from tasks.sources import lfs
from tasks.steps.step import StepFailed
from topology import globs

_STATE = "pointers.state"


class LfsPointers:
    def __init__(self, job: BuildJob) -> None:
        self._job = job
        self._file = job.env.root / _STATE
        self._digests: dict[str, str] = state_file.load(self._file) or {}
        """By path in the unit's folder. The file may have been replaced since."""

    def supply(self, destinations: Mapping[str, str]) -> None:
        """Copy sources, as `BuildJob.supply` does."""
        self._job.supply(destinations)
        if found := [path for path, file in destinations.items() if lfs.is_pointer(file)]:
            self._digests |= {path: self._job.files[path].value for path in found}
            state_file.save(self._file, self._digests)

    def error(self, used: Iterable[str] | None) -> StepFailed | None:
        """`used` names the facts of the commands, or is None if they may have read anything."""
        job = self._job
        present = {
            path
            for path, digest in self._digests.items()
            if path in job.files and job.files[path].value == digest and not self._is_harmless(path)
        }
        if not (read := present.intersection(used) if present and used is not None else present):
            return None
        top, _, rest = (path := min(read)).partition("/")
        hint = "pin the commit, whose LFS files rock can fetch, in place of the archive"
        folder = original_folder(job.env, job.request.workspace, top)
        if folder and (folder / rest).exists():
            hint = f"run `git lfs install && git lfs pull` in {os.path.dirname(folder / rest)}"
        return StepFailed(
            f"it {'may have ' * (used is None)}read {display(path)}, which is a Git LFS pointer"
            + (f" (and {len(read) - 1} more)" if len(read) > 1 else ""),
            f"{hint}; or add it to source.exclude, or to build.harmless_pointers if the project "
            "checks for pointers itself",
        )

    def _is_harmless(self, path: str) -> bool:
        env = self._job.env
        in_source = os.path.relpath(env.root / path, env.source)
        return globs.matches(env.table.build.harmless_pointers, in_source)
