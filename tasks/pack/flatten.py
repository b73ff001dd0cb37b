"""Several trees as one folder of its own, which can be moved anywhere."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tasks.build.leaks import library_name
from tasks.cache.results import Result
from tasks.fs.elf import read_dynamic
from tasks.fs.files import remove
from tasks.fs.manifests import FILE, FOLDER, Entry, Manifest
from tasks.fs.synced_dir import SyncedDir
from tasks.pack.components import Parcel
from topology.errors import RockError
from topology.graph.units import Unit


def refuse_occupied(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise RockError(f"{folder} is not an empty folder", "remove it, or name another")


def flatten(parcels: Sequence[Parcel], folder: Path) -> None:
    """The files are copies, and the folder appears whole or not at all."""
    manifest: Manifest = {}
    owners: dict[str, Parcel] = {}
    for parcel in parcels:
        for path, entry in parcel.manifest.items():
            if owners.setdefault(path, parcel) is parcel:
                linked = owners.get(entry.twin) is parcel
                manifest[path] = entry if linked else entry._replace(twin="")
            elif entry.kind == FOLDER:
                manifest[path] = Entry(FOLDER, 0o755)

    def copy(places: Mapping[str, str]) -> None:
        for path, place in places.items():
            shutil.copyfile(owners[path].place(path), place)

    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(dir=folder.parent, prefix=f".{folder.name}."))
    try:
        SyncedDir(scratch / "files").sync(manifest, copy)
        os.replace(scratch / "files", folder)
    finally:
        remove(scratch)


def hindrances(parcels: Sequence[Parcel], results: Mapping[Unit, Result]) -> Iterator[str]:
    """What will keep the files from working on another machine."""
    shipped = {path.rpartition("/")[2] for parcel in parcels for path in parcel.manifest}
    for parcel in parcels:
        result, lacking = results[parcel.unit], dict[str, str]()
        if result.bound_to:
            yield f"{parcel.unit} holds the path {result.bound_to}, which its build warned of"
        for path, entry in sorted(parcel.manifest.items()):
            dynamic = entry.kind == FILE and read_dynamic(parcel.place(path))
            for name in dynamic.needed if dynamic else ():
                if name not in shipped and library_name(name) not in result.host_uses:
                    lacking.setdefault(name, path)
        for name, path in lacking.items():
            yield (
                f"{path} of {parcel.unit} loads {name}, which is not shipped; "
                "add the artifact that installs it to runtime_deps"
            )
