"""Whether this machine can build a selection, and what on it could mislead a build."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from glob import glob
from pathlib import Path
from typing import Literal, NamedTuple

from tasks.build.leaks import Leaks, library_name
from tasks.doctor import preflight
from tasks.fs.sizes import size_text
from tasks.host import gpus, packages, resources
from tasks.recipes.build_env import SYSTEM_PATH
from tasks.statcache.cache import StatCache
from topology.errors import RockError
from topology.graph.units import Selection
from topology.model.artifacts import Topology
from topology.model.fields import size_in_bytes

Status = Literal["ok", "warning", "error"]

_TOO_LITTLE_DISK = 1 << 28
_LITTLE_DISK = 5 << 30
_ROCM_VARIABLES = ("ROCM_PATH", "ROCM_HOME", "HIP_PATH")


class Finding(NamedTuple):
    check: str
    status: Status
    message: str
    hint: str = ""


def examine(
    topology: Topology, selection: Selection, store: Path, stat_cache: StatCache
) -> tuple[list[Finding], str | None]:
    """The findings, and the command that installs what is missing."""
    lacking = preflight.lacking_on_host(topology.root, selection, stat_cache)
    if not shutil.which("git"):
        lacking.programs["git"] = ["rock"]
    findings = [
        *_sources(topology, selection),
        *_tools(lacking, selection, stat_cache),
        _disk("the workspace", topology.root),
        _disk("the store", store),
        *_store(store),
        *_machine(selection),
        *(
            [*_host_rocm(), *_host_libraries(topology, selection), *_library_path(topology)]
            or [Finding("host", "ok", "no ROCm, and no copy of the stack's libraries")]
        ),
    ]
    return findings, lacking.command()


def _sources(topology: Topology, selection: Selection) -> Iterator[Finding]:
    try:
        preflight.refuse_absent_files(topology.root, selection)
    except RockError as error:
        yield Finding("workspace", "error", error.message, error.hint)


def _tools(
    lacking: preflight.Lacking, selection: Selection, stat_cache: StatCache
) -> Iterator[Finding]:
    declared = {name for table in selection.tables.values() for name in table.host_packages}
    for check, part, whole in (
        ("tools", preflight.Lacking(programs=lacking.programs), "all are on PATH"),
        ("packages", preflight.Lacking(packages=lacking.packages), "all are installed"),
    ):
        hint = "" if part.command() else part.remedy()
        yield from (Finding(check, "error", f"missing: {line}", hint) for line in part.lines())
        if check == "packages" and declared and not packages.installed(stat_cache):
            message = f"neither dpkg nor rpm can vouch for {', '.join(sorted(declared))}"
            yield Finding(check, "warning", message, "a profile's image stands in for them in keys")
        elif not part.lines():
            yield Finding(check, "ok", whole)


def _nearest(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.path.exists(each))


def _disk(what: str, path: Path) -> Finding:
    free = shutil.disk_usage(_nearest(path)).free
    message = f"{size_text(free)} free for {what}, {path}"
    if free >= _LITTLE_DISK:
        return Finding("disk", "ok", message)
    status: Status = "error" if free < _TOO_LITTLE_DISK else "warning"
    return Finding("disk", status, message, "rock clean and rock cache gc free some")


def _store(store: Path) -> Iterator[Finding]:
    if not (_nearest(store).is_dir() and os.access(_nearest(store), os.W_OK)):
        message = f"the store {store} cannot be written to, so checkouts share nothing new"
        yield Finding("disk", "warning", message, "set ROCK_CACHE_DIR")


def _machine(selection: Selection) -> Iterator[Finding]:
    memory = resources.memory()
    cards = ", ".join(each.target for each in gpus.of_this_machine()) or "none"
    message = f"{resources.default_jobs()} jobs, {size_text(memory)} of memory; GPUs: {cards}"
    yield Finding("machine", "ok", message)
    for node, table in selection.tables.items():
        if (needed := table.build.memory_per_job) and size_in_bytes(needed) > memory:
            yield Finding("machine", "warning", f"one compiler of {node} needs {needed} of memory")


def _host_rocm() -> Iterator[Finding]:
    places = [*glob("/opt/rocm*"), *filter(None, map(os.environ.get, _ROCM_VARIABLES))]
    for place in sorted({os.path.realpath(each) for each in places if os.path.isdir(each)}):
        yield Finding(
            "host",
            "warning",
            f"a ROCm is installed in {place}",
            "builds do not search it, but a project may name its path; --sandbox finds those",
        )


def _host_libraries(topology: Topology, selection: Selection) -> Iterator[Finding]:
    """The system's copies of what the selection builds."""
    program = shutil.which("ldconfig", path=os.pathsep.join(SYSTEM_PATH))
    said = subprocess.run([program, "-p"], capture_output=True, check=False) if program else None
    listed = re.findall(r"(?m) => (/.*)$", os.fsdecode(said.stdout) if said else "")
    chosen = {node.name for node in selection.tables}
    for artifact, path in _copies(topology, listed).items():
        if artifact in chosen:
            yield Finding(
                "host",
                "warning",
                f"{path} is another copy of {artifact}",
                "a build that links it in place of the stack's fails, and says so",
            )


def _library_path(topology: Topology) -> Iterator[Finding]:
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    files = [f"{each}/{name}" for each in folders for name in glob("*.so*", root_dir=each)]
    for artifact, path in _copies(topology, files).items():
        yield Finding(
            "host",
            "warning",
            f"LD_LIBRARY_PATH leads to {path}, another copy of {artifact}",
            "builds and tests do not see it, but rock run and rock shell would load it",
        )


def _copies(topology: Topology, libraries: list[str]) -> dict[str, str]:
    leaks = Leaks(topology)
    owners = {path: leaks.provider(library_name(os.path.basename(path))) for path in libraries}
    return {owner: path for path, owner in sorted(owners.items()) if owner}
