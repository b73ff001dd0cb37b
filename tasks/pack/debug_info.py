"""Moves debug information out of programs and libraries, to where debuggers look for it."""

import os
import posixpath
import shutil
import subprocess
from pathlib import Path

from tasks.fs.digests import digest_file
from tasks.fs.elf import MAGIC
from tasks.fs.manifests import FILE, FOLDER, Entry, parents
from tasks.pack.components import Parcel
from tasks.steps.step import StepFailed


def split_debug(parcel: Parcel, scratch: Path) -> None:
    """The parcel gets stripped copies, which lie in `scratch`. The tree stays as it is."""
    done: dict[str, str] = {}
    for path, entry in sorted(parcel.manifest.items()):
        binary = entry.mode & 0o100 or ".so" in posixpath.basename(path)
        if entry.kind != FILE or not binary or path.endswith(".debug"):
            continue
        if entry.twin in done:
            _add(parcel, path, entry, done[entry.twin])
        elif debug_path := _debug_path(parcel.place(path), path):
            folder = scratch / str(len(done))
            folder.mkdir(parents=True)
            debug, stripped = str(folder / posixpath.basename(debug_path)), str(folder / "stripped")
            _objcopy(path, "--only-keep-debug", parcel.place(path), debug)
            link = f"--add-gnu-debuglink={debug}"
            _objcopy(path, "--strip-debug", link, parcel.place(path), stripped)
            _add(parcel, path, entry, stripped)
            if debug_path not in parcel.manifest:
                _add(parcel, debug_path, Entry(FILE, 0o644), debug)
            done[path] = stripped


def _add(parcel: Parcel, path: str, like: Entry, place: str) -> None:
    parcel.manifest[path] = like._replace(value=digest_file(place), size=os.path.getsize(place))
    parcel.moved[path] = place
    for folder in parents(path):
        parcel.manifest.setdefault(folder, Entry(FOLDER, 0o755))


def _debug_path(place: str, path: str) -> str | None:
    """None unless it is the host's code, with debug information."""
    with open(place, "rb") as file:
        if file.read(4) != MAGIC:
            return None
        from elftools.elf.elffile import ELFFile
        from elftools.elf.sections import NoteSection

        try:
            elf = ELFFile(file)
            on_gpu = elf["e_machine"] in ("EM_AMDGPU", "EM_CUDA")
            if on_gpu or elf["e_type"] == "ET_REL" or not elf.has_section(".debug_info"):
                return None
            section = elf.get_section_by_name(".note.gnu.build-id")
            notes = list(section.iter_notes()) if isinstance(section, NoteSection) else []
        except Exception:  # For a damaged file, pyelftools raises errors of many classes.
            return None
    for note in notes:
        if note["n_type"] == "NT_GNU_BUILD_ID":
            return f".build-id/{note['n_desc'][:2]}/{note['n_desc'][2:]}.debug"
    folder, name = posixpath.split(path)
    return posixpath.join(folder, ".debug", f"{name}.debug")


def _objcopy(path: str, *arguments: str) -> None:
    hint = "install binutils, or set pack.split_debug = false"
    if not (program := shutil.which("objcopy")):
        raise StepFailed(f"splitting the debug information of {path} takes objcopy", hint)
    done = subprocess.run([program, *arguments], capture_output=True, check=False)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise StepFailed(f"cannot split the debug information of {path}: {said}", hint)
