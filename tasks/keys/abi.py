"""A digest of a tree in which a shared library counts only by its ABI."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tasks.fs.digests import digest_value
from tasks.fs.elf import Elf, NotElf, open_elf
from tasks.fs.manifests import FOLDER, Manifest

_FUNCTIONS = (2, 10)  # STT_FUNC, STT_GNU_IFUNC
_ABSOLUTE = 0xFFF1
_REAL_SECTIONS = range(1, 0xFF00)


def provides_tools(manifest: Manifest, libraries: Collection[str]) -> bool:
    """True if the tree has a program, which a dependent's build may run."""
    return any(
        entry.kind != FOLDER
        and path not in libraries
        and (entry.mode & 0o111 or path.startswith(("bin/", "sbin/", "libexec/")))
        for path, entry in manifest.items()
    )


def interface_digest(root: Path, manifest: Manifest, libraries: Collection[str]) -> str:
    described: dict[str, object] = dict(manifest)
    for path in libraries:
        # A damaged library counts by every byte.
        with suppress(NotElf), open_elf(root / path) as elf:
            described[path] = _abi(elf)
    return digest_value(described)


def _abi(elf: Elf) -> object:
    """All that a linker takes from a shared library."""
    described = []
    aliases: dict[int, list[str]] = {}
    for symbol in elf.dynamic_symbols():
        declaration, section, value = symbol[:6], symbol.section, symbol.value
        facts = [*declaration, "defined" if section in _REAL_SECTIONS else section]
        if section == _ABSOLUTE:
            facts.append(value)
        elif section in _REAL_SECTIONS and symbol.kind not in _FUNCTIONS:
            # A program that uses data gets a copy, of this size, alignment and protection.
            home = elf.sections[section]
            offset = value % home.alignment if home.alignment else 0
            facts += [symbol.size, elf.name_of(home), home.alignment, offset & -offset]
            aliases.setdefault(value, []).append(symbol.name)
        described.append(repr(facts))
    shared = sorted(sorted(names) for names in aliases.values() if len(names) > 1)
    return [elf.machine, repr(elf.dynamic()), sorted(described), shared]
