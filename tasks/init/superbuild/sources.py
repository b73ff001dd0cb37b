"""Turns a project's download options and patch commands into a `source` table."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tasks.fs.checksums import sha256_of
from tasks.init.superbuild.commands import StepCommand
from tasks.init.superbuild.credentials import REFERENCE, public_url
from tasks.init.superbuild.evaluate import ExternalProject
from tasks.init.superbuild.paths import Folders, Unportable
from tasks.pins.resolve import check_hash
from topology.errors import RockError
from topology.graph.inputs import is_outside

_OTHER_METHODS = ("DOWNLOAD_COMMAND", "SVN_REPOSITORY", "HG_REPOSITORY", "CVS_REPOSITORY")
_APPLIES_PATCH = re.compile(
    r"git (?:apply|am)(?: (?:-p1|-v|-3|--(?:verbose|3way|whitespace=\w+|ignore-[\w-]+)))*"
    r" (?:< )?(/.*)"
    r"|patch(?=.* -N?p ?1 )(?: (?:-N?p ?1|-[NfstulE]+|--(?:forward|batch|force|binary)|-r -))*"
    r" (?:-i |--input=|< ?)(/.*)"
)
# These keep a checkout current, or let a patch step run twice. rock always starts from the pin.
_RESETS_CHECKOUT = re.compile(
    r"git (reset --hard( HEAD)?|checkout (-f|(-- )?\.)|restore \.|clean( -\w+)*|stash|pull|fetch"
    r"|init( -q| --quiet| \.)*|submodule (init|sync|update)( --\w+)*)"
)


def is_downloaded(project: ExternalProject) -> bool:
    return any(map(project.value, ("URL", "GIT_REPOSITORY", *_OTHER_METHODS)))


def source_table(project: ExternalProject, folders: Folders) -> dict[str, Any]:
    """Empty for a project without files. Raises `Unportable`."""
    table = _source_table(project, folders)
    if found := REFERENCE.search(str(table)):
        raise Unportable(f"its address has the value of the variable {found[2]}")
    return table


def _source_table(project: ExternalProject, folders: Folders) -> dict[str, Any]:
    for keyword in _OTHER_METHODS:
        if project.value(keyword):
            raise Unportable(
                f"rock has no source like {keyword} {' '.join(project.values(keyword))}"
            )
    if repository := project.value("GIT_REPOSITORY"):
        table: dict[str, Any] = {"git": _address(repository, folders)}
        ref = project.value("GIT_TAG") or "master"
        if re.fullmatch("[0-9a-fA-F]{40}|[0-9a-fA-F]{64}", ref):
            return table | {"commit": ref}
        return table | {"ref": ref, "unpinned": True}
    if project.value("URL"):
        return _archive(project, folders)
    folder = project.folders["SOURCE"]
    for other in folders.build.projects.values():
        if is_downloaded(other) and f"{folder}/".startswith(f"{other.folders['SOURCE']}/"):
            table, inside = source_table(other, folders), folder[len(other.folders["SOURCE"]) + 1 :]
            if inside and "path" in table:
                return {"path": f"{table['path']}/{inside}"}
            return table | ({"subdir": inside, "include": ["*"]} if inside else {})
    return (
        {} if folder.startswith(str(folders.build.scratch)) else {"path": folders.relative(folder)}
    )


def _archive(project: ExternalProject, folders: Folders) -> dict[str, Any]:
    urls = [_address(each, folders) for each in project.values("URL")]
    expected = project.value("URL_HASH")
    expected = expected or (project.value("URL_MD5") and f"MD5={project.value('URL_MD5')}")
    table: dict[str, Any] = {"url": urls if urls[1:] else urls[0]}
    if (local := folders.root / urls[0]).is_dir():
        return {"path": urls[0]}
    if local.is_file():
        try:
            check_hash(local, local.name, expected or f"SHA256={sha256_of(local)}")
            expected = f"SHA256={sha256_of(local)}"
        except RockError:
            pass  # Pinning it reports the mismatch.
    if expected.upper().startswith("SHA256="):
        table["sha256"] = expected[7:].lower()
    else:
        table["unpinned"] = expected or True
    return table | ({"unpack": False} if project.is_on("DOWNLOAD_NO_EXTRACT") else {})


def _address(url: str, folders: Folders) -> str:
    """A path of this machine becomes relative to the workspace."""
    path = unquote(url[7:]) if url.startswith("file://") else url
    if ":" not in url and not os.path.isabs(path):
        raise Unportable(f"{url} is relative to the super-build's build directory or remote")
    if not os.path.isabs(path):
        return public_url(url)
    if path.startswith(str(folders.build.scratch)):
        raise Unportable(f"the super-build makes its source, {os.path.basename(path)}")
    is_spelt_out = path in folders.written and not Path(path).is_relative_to(folders.root)
    return url if is_spelt_out else folders.relative(path)


def patch_files(command: StepCommand, source: str, folders: Folders) -> list[str] | None:
    """The patches that a command applies, or None if it also does something else."""
    patches = []
    for part in re.sub(r" \|\| (true|exit 0|cmake -E true)$", "", command.text).split(" && "):
        if _RESETS_CHECKOUT.fullmatch(part):
            continue
        if not (found := _APPLIES_PATCH.fullmatch(part)) or command.folder != source:
            return None
        for file in re.split(r" (?=/)", found[1] or found[2]):
            if is_outside(folders.relative(file)) or not os.path.isfile(file):
                return None
            patches.append(folders.relative(file))
    return patches
