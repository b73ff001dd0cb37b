"""Merges installed trees into one new folder, which can be moved anywhere."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tasks.build.host_copies import library_name
from tasks.cache.results import Result
from tasks.fs.elf import read_dynamic
from tasks.fs.files import remove
from tasks.fs.manifests import FILE, FOLDER, Entry, Manifest
from tasks.fs.synced_dir import SyncedDir
from tasks.pack.components import PackageContents
from topology.errors import RockError
from topology.graph.units import Unit


def require_empty(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise RockError(f"{folder} is not an empty folder", "remove it, or name another")


def flatten(packages: Sequence[PackageContents], folder: Path) -> None:
    """Copy the files. The folder is created atomically."""
    manifest: Manifest = {}
    owners: dict[str, PackageContents] = {}
    for package in packages:
        for path, entry in package.manifest.items():
            if owners.setdefault(path, package) is package:
                linked = owners.get(entry.twin) is package
                manifest[path] = entry if linked else entry._replace(twin="")
            elif entry.kind == FOLDER:
                manifest[path] = Entry(FOLDER, 0o755)

    def copy(targets: Mapping[str, str]) -> None:
        for path, target in targets.items():
            shutil.copyfile(owners[path].file(path), target)

    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(dir=folder.parent, prefix=f".{folder.name}."))
    try:
        SyncedDir(scratch / "files").sync(manifest, copy)
        os.replace(scratch / "files", folder)
    finally:
        remove(scratch)


def portability_warnings(
    packages: Sequence[PackageContents], results: Mapping[Unit, Result]
) -> Iterator[str]:
    """Why the files may not work on another machine."""
    shipped = {path.rpartition("/")[2] for package in packages for path in package.manifest}
    for package in packages:
        result, missing = results[package.unit], dict[str, str]()
        if result.bound_to:
            yield f"{package.unit} holds the path {result.bound_to}, which its build warned of"
        for path, entry in sorted(package.manifest.items()):
            dynamic = entry.kind == FILE and read_dynamic(package.file(path))
            for name in dynamic.needed if dynamic else ():
                if name not in shipped and library_name(name) not in result.host_uses:
                    missing.setdefault(name, path)
        for name, path in missing.items():
            yield (
                f"{path} of {package.unit} loads {name}, which is not shipped; "
                "add the artifact that installs it to runtime_deps"
            )
