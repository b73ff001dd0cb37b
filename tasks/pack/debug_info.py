"""Moves debug information out of programs and libraries, to where debuggers look for it."""

import os
import posixpath
import shutil
from pathlib import Path

from tasks.capture import capture
from tasks.fs.digests import digest_file
from tasks.fs.elf import MAGIC
from tasks.fs.manifests import FILE, FOLDER, Entry, parents
from tasks.pack.components import PackageContents
from tasks.steps.step import StepFailed


def split_debug(package: PackageContents, scratch: Path) -> None:
    """Give the package stripped copies, made in `scratch`. The installed tree is not changed."""
    done: dict[str, str] = {}
    objcopy = f"{package.host}-objcopy" if package.host else "objcopy"
    for path, entry in sorted(package.manifest.items()):
        binary = entry.mode & 0o100 or ".so" in posixpath.basename(path)
        if entry.kind != FILE or not binary or path.endswith(".debug"):
            continue
        if entry.twin in done:
            _add(package, path, entry, done[entry.twin])
        elif debug_path := _debug_path(package.file(path), path):
            folder = scratch / str(len(done))
            folder.mkdir(parents=True)
            debug, stripped = str(folder / posixpath.basename(debug_path)), str(folder / "stripped")
            _objcopy(objcopy, path, "--only-keep-debug", package.file(path), debug)
            link = f"--add-gnu-debuglink={debug}"
            _objcopy(objcopy, path, "--strip-debug", link, package.file(path), stripped)
            _add(package, path, entry, stripped)
            if debug_path not in package.manifest:
                _add(package, debug_path, Entry(FILE, 0o644), debug)
            done[path] = stripped


def _add(package: PackageContents, path: str, like: Entry, file: str) -> None:
    package.manifest[path] = like._replace(value=digest_file(file), size=os.path.getsize(file))
    package.replaced[path] = file
    for folder in parents(path):
        package.manifest.setdefault(folder, Entry(FOLDER, 0o755))


def _debug_path(file: str, path: str) -> str | None:
    """The path for a file's debug information. None unless it is CPU code that has some."""
    with open(file, "rb") as stream:
        if stream.read(4) != MAGIC:
            return None
        from elftools.elf.elffile import ELFFile
        from elftools.elf.sections import NoteSection

        try:
            elf = ELFFile(stream)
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


def _objcopy(objcopy: str, path: str, *arguments: str) -> None:
    hint = "install binutils, or set pack.split_debug = false"
    if not (program := shutil.which(objcopy)):
        raise StepFailed(f"splitting the debug information of {path} needs {objcopy}", hint)
    done = capture([program, *arguments], timeout=None)
    if done.returncode:
        stderr = done.stderr.decode(errors="replace").strip()
        raise StepFailed(f"cannot split the debug information of {path}: {stderr}", hint)
