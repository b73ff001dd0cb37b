"""A digest of a tree in which a shared library counts only by its ABI."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tasks.fs.digests import digest_value
from tasks.fs.elf import read_dynamic
from tasks.fs.manifests import FOLDER, Manifest

_MOST_VERSIONS = 0x7FFF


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
        # pyelftools has no one class for its errors. What it cannot read counts by every byte.
        with suppress(Exception):
            described[path] = _abi(root / path)
    return digest_value(described)


def _abi(library: Path) -> object:
    """All that a linker takes from a shared library."""
    from elftools.elf.elffile import ELFFile
    from elftools.elf.gnuversions import GNUVerDefSection, GNUVerNeedSection, GNUVerSymSection
    from elftools.elf.sections import SymbolTableSection

    dynamic = read_dynamic(library)
    with library.open("rb") as file:
        elf = ELFFile(file)
        sections = list(elf.iter_sections())
        versions: dict[object, str] = {}
        indices: list[object] = []
        for section in sections:
            is_chain = isinstance(section, GNUVerDefSection | GNUVerNeedSection)
            if is_chain and section["sh_info"] > min(section["sh_size"], _MOST_VERSIONS):
                raise ValueError("it claims more versions than it has room for")
            if isinstance(section, GNUVerDefSection):
                versions |= {v["vd_ndx"]: next(names).name for v, names in section.iter_versions()}
            elif isinstance(section, GNUVerNeedSection):
                versions |= {
                    a["vna_other"]: a.name for _, aux in section.iter_versions() for a in aux
                }
            elif isinstance(section, GNUVerSymSection):
                indices = [each["ndx"] for each in section.iter_symbols()]
        table = elf.get_section_by_name(".dynsym")
        symbols = list(table.iter_symbols()) if isinstance(table, SymbolTableSection) else []
        described = []
        aliases: dict[int, list[str]] = {}
        for number, symbol in enumerate(symbols):
            index, home = indices[number] if indices else 0, symbol["st_shndx"]
            hidden = isinstance(index, int) and index >= 0x8000
            version = versions.get(index & 0x7FFF if isinstance(index, int) else index, "")
            kind = symbol["st_info"]["type"]
            facts = [symbol.name, version, hidden, kind, symbol["st_info"]["bind"]]
            facts += [symbol["st_other"]["visibility"], home if isinstance(home, str) else ""]
            if home == "SHN_ABS":
                facts.append(symbol["st_value"])
            elif isinstance(home, int) and kind not in ("STT_FUNC", "STT_LOOS"):
                # A program that uses data gets a copy, of this size, alignment and protection.
                alignment = sections[home]["sh_addralign"]
                offset = symbol["st_value"] % alignment if alignment else 0
                facts += [symbol["st_size"], sections[home].name, alignment, offset & -offset]
                aliases.setdefault(symbol["st_value"], []).append(symbol.name)
            described.append(repr(facts))
        shared = sorted(sorted(names) for names in aliases.values() if len(names) > 1)
        return [elf["e_machine"], repr(dynamic), sorted(described), shared]
