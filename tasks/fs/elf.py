"""What rock needs to know of programs and shared libraries."""

import os
from dataclasses import dataclass

MAGIC = b"\x7fELF"


@dataclass(frozen=True)
class Dynamic:
    needed: tuple[str, ...]
    run_path: tuple[str, ...]
    soname: str | None
    is_program: bool


def read_soname(path: str | os.PathLike[str]) -> str | None:
    """Empty for a shared library without one, and None for any other file."""
    dynamic = read_dynamic(path)
    return dynamic.soname or "" if dynamic else None


def read_dynamic(path: str | os.PathLike[str]) -> Dynamic | None:
    """None for what the host's loader has nothing to do with: data, objects, GPU code."""
    with open(path, "rb") as file:
        if file.read(4) != MAGIC:
            return None
        from elftools.elf.dynamic import DynamicSection
        from elftools.elf.elffile import ELFFile

        try:
            elf = ELFFile(file)
            if elf["e_machine"] in ("EM_AMDGPU", "EM_CUDA"):
                return None
            section = elf.get_section_by_name(".dynamic")
            if not isinstance(section, DynamicSection):
                return None
            tags: dict[str, list[str]] = {}
            for tag in section.iter_tags():
                for name in ("needed", "rpath", "runpath", "soname"):
                    if hasattr(tag, name):
                        tags.setdefault(name, []).append(getattr(tag, name))
            is_program = elf.has_section(".interp")
        except Exception:  # For a damaged file, pyelftools raises errors of many classes.
            return None
    paths = ":".join(tags.get("runpath") or tags.get("rpath", []))
    return Dynamic(
        needed=tuple(tags.get("needed", ())),
        run_path=tuple(filter(None, paths.split(":"))),
        soname=next(iter(tags.get("soname", ())), None),
        is_program=is_program,
    )
