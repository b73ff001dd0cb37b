"""The files whose edits an inner build tool can be trusted to notice by itself."""

import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from tasks.build.incremental.ninja import NinjaDirectory
from tasks.fs.files import entries

_SEPARATORS = bytes(
    byte if byte > 127 or re.match(rb"[\w.+-]", bytes([byte])) else ord(" ") for byte in range(256)
)
_NAMING_LINE = re.compile(rb"^.*(?:include|incbin|embed|import|define).*$", re.MULTILINE)
_TRANSLATION_UNITS = (".c", ".cc", ".cpp", ".cxx")
_LONGEST_SCRIPT = 1 << 20
_DEPFILES = (".Po", ".Plo")


def words(text: bytes) -> set[bytes]:
    return set(text.translate(_SEPARATORS).split())


def name_of(path: str) -> bytes:
    """The word by which a text that names a file would be recognised."""
    name = os.fsencode(os.path.basename(path).removesuffix(".gch").removesuffix(".pch"))
    return (name.translate(_SEPARATORS).split() or [b""])[-1]


def names_in(path: str) -> set[bytes]:
    """The words by which a source file may include, embed or test for another."""
    try:
        with open(path, "rb") as file:
            text = file.read().replace(b"\\\n", b"")
    except OSError:
        return set()
    return words(b" ".join(_NAMING_LINE.findall(text)))


def untracked_by_ninja(directory: NinjaDirectory, edited: set[str], opened: set[str]) -> set[str]:
    """Of some real paths, those that are not known to be read by compilers alone."""
    compiles = [edge for edge in directory.edges if edge.compiles]
    listed = {edge.source for edge in compiles}
    listed.update(*(directory.dependencies.get(edge.output, ()) for edge in compiles))
    compiled = _among(directory.path, listed, opened)
    commands = " ".join(edge.command for edge in directory.edges if not edge.compiles)
    # What else the build opened are its generators' scripts and data, which may name more.
    named = words(os.fsencode(commands)).union(*map(words, map(_start_of, opened - compiled)))
    return (edited - compiled) | {path for path in edited if name_of(path) in named}


def _start_of(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(_LONGEST_SCRIPT)
    except OSError:
        return b""


def untracked_by_make(build: Path, edited: set[str], opened: Iterable[str]) -> set[str]:
    """make is trusted with what automake's depfiles list, and with sources that none includes."""
    tracked: set[str] = set()
    for name, _ in entries(build):
        if name.endswith(_DEPFILES) and "/.deps/" in f"/{name}":
            listed = os.fsdecode((build / name).read_bytes()).split()
            folder = (build / name).parent.parent
            # The paths are relative to the Makefile that names the depfile.
            while folder != build and not (folder / "Makefile").exists():
                folder = folder.parent
            tracked |= _among(folder, listed, edited)
    units = {path for path in edited - tracked if path.endswith(_TRANSLATION_UNITS)}
    if units:
        included = set().union(*(_included_by(path) for path in opened))
        tracked |= {path for path in units if name_of(path) not in included}
    return edited - tracked


def _included_by(path: str) -> set[bytes]:
    is_makefile = "makefile" in os.path.basename(path).lower() or path.endswith(".mk")
    return set() if is_makefile else names_in(path)


def _among(base: Path, paths: Iterable[str], wanted: set[str]) -> set[str]:
    """Those of `wanted` that some of `paths` lead to. One reached by another name is missed."""
    names, found = set(map(os.path.basename, wanted)), set()
    real_folder = cache(lambda folder: os.path.realpath(base / folder))
    for folder, name in map(os.path.split, paths):
        if name in names:
            path = f"{real_folder(folder)}/{name}"
            found.add(path if path in wanted else os.path.realpath(path))
    return wanted & found
