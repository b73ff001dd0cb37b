"""Puts the user's own paths into a build's log, and lists the warnings in the user's sources."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from pathlib import Path

from tasks.fs.state_file import write_atomically
from tasks.recipes.build_env import BuildEnv
from tasks.sources.scan import SOURCE, WORKSPACE, path_in_copy
from tasks.steps.events import CompilerWarning
from tasks.steps.logs import blocks, printable

_WARNING = re.compile(rb"(?m)^([^:\n]{1,4096}):(\d{1,9}):(?:(\d{1,9}):)? warning: (.{0,1000})")
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
_READ_BYTES = 16 << 20
_MOST_WARNINGS = 10_000


def original_folder(env: BuildEnv, workspace: Path, top: str) -> Path | None:
    """The user's folder of which a folder of the unit is a copy. None for a pinned source."""
    if top == WORKSPACE:
        return workspace
    path = env.table.source.path if env.table.source else None
    if top == SOURCE and path is not None and path_in_copy(posixpath.normpath(path)) == SOURCE:
        return Path(os.path.normpath(workspace / path))
    return None


class UserPaths:
    def __init__(self, env: BuildEnv, workspace: Path, files: Collection[str]) -> None:
        """`files` are those of the source copy, by path in the unit's folder."""
        self._env = env
        self._workspace = workspace
        self._files = files
        self._originals = {
            top: folder
            for top in (WORKSPACE, SOURCE)
            if (folder := original_folder(env, workspace, top))
        }
        homes = "|".join(re.escape(f"{each}/") for each in env.paths.names)
        tops = "|".join(self._originals)
        # rock's own lines show the commands as they really ran.
        pattern = rf"(?m)^\[rock\] .*|(?:{homes}|(?<![\w/.-])(?:\.\./)+)({tops})/"
        self._copied = re.compile(os.fsencode(pattern))

    def translate(self, text: bytes) -> bytes:
        def original(match: re.Match[bytes]) -> bytes:
            return os.fsencode(f"{self._originals[match[1].decode()]}/") if match[1] else match[0]

        present = any(f"{top}/".encode() in text for top in self._originals)
        return self._copied.sub(original, text) if present else text

    def translate_log(self, log: Path) -> tuple[CompilerWarning, ...]:
        """Rewrite a log, and give its warnings. A header's warning counts once for each compile.

        Of a huge log, only the start and the end are read in this way.
        """
        counts = Counter[tuple[bytes, ...]]()

        def translated() -> Iterator[bytes]:
            done, size = 0, log.stat().st_size
            for block in blocks(log):
                if done < _READ_BYTES or size - done < _READ_BYTES:
                    if b"warning: " in block:
                        counts.update(_WARNING.findall(self.translate(_COLOUR.sub(b"", block))))
                    yield self.translate(block)
                else:
                    yield block
                done += len(block)

        write_atomically(log, translated())
        own, own_file = Counter[tuple[str, int, int, str]](), cache(self._own_file)
        for (path, line, column, message), count in counts.items():
            if len(own) < _MOST_WARNINGS and (file := own_file(os.fsdecode(path))):
                own[file, int(line), int(column or 0), printable(message).strip()] += count
        return tuple(CompilerWarning(*each, count) for each, count in sorted(own.items()))

    def _own_file(self, path: str) -> str | None:
        """The path from the workspace's root, if the file is one of the user's sources."""
        path = os.path.normpath(path)
        if not os.path.isabs(path):
            # make has run the compiler in some folder of the copy.
            ending = "/" + re.sub(r"^(\.\./)+", "", path)
            found = [p for p in self._by_name.get(os.path.basename(path), ()) if p.endswith(ending)]
            direct = os.path.relpath(self._env.project / path, self._env.root)
            if direct not in found and len(found) != 1:
                return None
            top, _, rest = (direct if direct in found else found[0]).partition("/")
            path = f"{self._originals.get(top, self._env.root)}/{rest}"
        for top, folder in self._originals.items():
            if f"{top}/{os.path.relpath(path, folder)}" in self._files:
                return os.path.relpath(path, self._workspace)
        return None

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        by_name: dict[str, list[str]] = {}
        for path in self._files:
            by_name.setdefault(os.path.basename(path), []).append(path)
        return by_name
