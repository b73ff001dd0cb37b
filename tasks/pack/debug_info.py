"""Moves debug information out of programs and libraries, to where debuggers look for it."""

import os
import posixpath
import shutil
from pathlib import Path

from tasks.capture import capture
from tasks.fs.digests import digest_file
from tasks.fs.elf import NotElf, open_elf
from tasks.fs.manifests import FILE, FOLDER, Entry, parents
from tasks.pack.components import PackageContents
from tasks.steps.step import StepFailed

_OBJECT_FILE = 1  # ET_REL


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
    try:
        with open_elf(file) as elf:
            if elf.is_gpu_code or elf.kind == _OBJECT_FILE or not elf.named(".debug_info"):
                return None
            build_id = elf.build_id()
    except NotElf:
        return None
    if build_id:
        return f".build-id/{build_id[:2]}/{build_id[2:]}.debug"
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
