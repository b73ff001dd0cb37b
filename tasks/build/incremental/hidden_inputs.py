"""Finds the uses of files that a compiler's or linker's report leaves out.

A report lists what was read. It does not list a file that was looked for and was absent, a file
that the assembler read, or a header that only the device pass of a HIP or CUDA compile included.
"""

import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from tasks.build.incremental.evidence import Action

_SEPARATORS = bytes(
    byte if byte > 127 or re.match(rb"[\w.+-]", bytes([byte])) else ord(" ") for byte in range(256)
)
_NAMING_LINE = re.compile(rb"^.*(?:include|embed|import|define).*$", re.MULTILINE | re.IGNORECASE)
_ASSEMBLER_READS = re.compile(rb"(?:^|\W|\\[nt])\.(?:incbin|include)\b", re.MULTILINE)
_ASSEMBLY = (".s", ".S", ".sx", ".asm")
_PRECOMPILED = (".gch", ".pch", ".pcm", ".gcm")
_OFFLOADS = re.compile(r"-x ?(hip|cu)|--offload|--cuda|hipcc|nvcc|\.(hip|cu)\b")
_FOLDERS_AND_OUTPUTS = re.compile(r" -(?:o|M[TQF]) [\w./+-]+\.o(?:\.d)?(?= )|[\w.+-]*/")
_LIBRARY_SUFFIX = re.compile(r"(?<=.)\.(a|so[.\d]*)$")
_FEW_NAMES = 16


def _search_name(path: str) -> bytes:
    """The word that an `#include` or an `-l` has in common with every file that it could find."""
    name = os.path.basename(path).removesuffix(".gch").removesuffix(".pch")
    words = os.fsencode(_LIBRARY_SUFFIX.sub(".a", name)).translate(_SEPARATORS).split()
    return words[-1] if words else b""


class HiddenInputs:
    def __init__(self, build: Path, added_or_removed: Iterable[str], edited: Iterable[str]) -> None:
        self._build = str(build)
        self._appeared = frozenset(map(_search_name, added_or_removed))
        self._for_offloading = self._appeared.union(map(_search_name, edited))
        self._name = cache(_search_name)
        self._taints = cache(self._file_taints)

    def may_affect(self, action: Action) -> bool:
        """True unless the action's report is known to cover every change. Its inputs must exist."""
        if self._appeared and not self._appeared.isdisjoint(map(self._name, action.inputs)):
            return True
        if action.is_link:
            return False
        names = self._for_offloading if _OFFLOADS.search(action.command) else self._appeared
        if _mentions(os.fsencode(f"define {_FOLDERS_AND_OUTPUTS.sub('', action.command)}"), names):
            return True
        return any(self._taints(path, names) for path in action.reported)

    def _file_taints(self, path: str, names: frozenset[bytes]) -> bool:
        if path.endswith(_PRECOMPILED):
            return False
        with open(os.path.join(self._build, path), "rb", buffering=0) as file:
            return path.endswith(_ASSEMBLY) or _mentions(file.readall(), names)


def _mentions(text: bytes, names: frozenset[bytes]) -> bool:
    """True if source text may look for one of these names, or has the assembler read a file."""
    if b".inc" in text and _ASSEMBLER_READS.search(text):
        return True
    if len(names) <= _FEW_NAMES and not any(name in text for name in names):
        return False
    lines = b" ".join(_NAMING_LINE.findall(text.replace(b"\\\n", b"")))
    return not names.isdisjoint(lines.translate(_SEPARATORS).split())
