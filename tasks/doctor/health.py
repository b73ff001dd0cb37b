"""The checks of `rock doctor`: what is missing, and what on the host could leak into a build."""

import os
import re
import shutil
from collections.abc import Iterator
from glob import glob
from pathlib import Path
from typing import Literal, NamedTuple

from tasks.build.host_copies import HostCopies, library_name
from tasks.capture import capture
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

_DISK_ERROR_BYTES = 1 << 28
_DISK_WARNING_BYTES = 5 << 30
_ROCM_VARIABLES = ("ROCM_PATH", "ROCM_HOME", "HIP_PATH")


class Finding(NamedTuple):
    check: str
    status: Status
    message: str
    hint: str = ""


def run_checks(
    topology: Topology, selection: Selection, store: Path, stat_cache: StatCache
) -> tuple[list[Finding], str | None]:
    """The findings, and the command that installs what is missing."""
    missing = preflight.missing_on_host(topology.root, selection, stat_cache)
    if not shutil.which("git"):
        missing.programs["git"] = ["rock"]
    findings = [
        *_sources(topology, selection),
        *_tools(missing, selection, stat_cache),
        free_space("the workspace", topology.root),
        free_space("the store", store),
        *_store(store),
        *_machine(selection),
        *(
            [*_host_rocm(), *_host_libraries(topology, selection), *_library_path(topology)]
            or [Finding("host", "ok", "no ROCm, and no copy of the stack's libraries")]
        ),
    ]
    return findings, missing.command()


def _sources(topology: Topology, selection: Selection) -> Iterator[Finding]:
    try:
        preflight.refuse_absent_files(topology.root, selection)
    except RockError as error:
        yield Finding("workspace", "error", error.message, error.hint)


def _tools(
    missing: preflight.MissingOnHost, selection: Selection, stat_cache: StatCache
) -> Iterator[Finding]:
    declared = {name for table in selection.tables.values() for name in table.host_packages}
    for check, part, success in (
        ("tools", preflight.MissingOnHost(programs=missing.programs), "all are on PATH"),
        ("packages", preflight.MissingOnHost(packages=missing.packages), "all are installed"),
    ):
        hint = "" if part.command() else part.remedy()
        yield from (Finding(check, "error", f"missing: {line}", hint) for line in part.lines())
        if check == "packages" and declared and not packages.installed(stat_cache):
            message = f"without dpkg or rpm, rock cannot check {', '.join(sorted(declared))}"
            yield Finding(
                check, "warning", message, "set the profile's image, so that keys cover them"
            )
        elif not part.lines():
            yield Finding(check, "ok", success)


def _existing_ancestor(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.path.exists(each))


def free_space(what: str, path: Path) -> Finding:
    free = shutil.disk_usage(_existing_ancestor(path)).free
    message = f"{size_text(free)} free for {what}, {path}"
    if free >= _DISK_WARNING_BYTES:
        return Finding("disk", "ok", message)
    status: Status = "error" if free < _DISK_ERROR_BYTES else "warning"
    return Finding("disk", status, message, "rock clean and rock cache gc free some")


def _store(store: Path) -> Iterator[Finding]:
    if not (_existing_ancestor(store).is_dir() and os.access(_existing_ancestor(store), os.W_OK)):
        message = f"the store {store} cannot be written to, so checkouts share nothing new"
        yield Finding("disk", "warning", message, "set ROCK_CACHE_DIR")


def _machine(selection: Selection) -> Iterator[Finding]:
    memory = resources.memory()
    gpu_targets = ", ".join(each.target for each in gpus.of_this_machine()) or "none"
    message = f"{resources.default_jobs()} jobs, {size_text(memory)} of memory; GPUs: {gpu_targets}"
    yield Finding("machine", "ok", message)
    for node, table in selection.tables.items():
        if (needed := table.build.memory_per_job) and size_in_bytes(needed) > memory:
            yield Finding("machine", "warning", f"one compiler of {node} needs {needed} of memory")


def _host_rocm() -> Iterator[Finding]:
    folders = [*glob("/opt/rocm*"), *filter(None, map(os.environ.get, _ROCM_VARIABLES))]
    for folder in sorted({os.path.realpath(each) for each in folders if os.path.isdir(each)}):
        yield Finding(
            "host",
            "warning",
            f"a ROCm is installed in {folder}",
            "builds do not search it, but a project may name its path; --sandbox finds those",
        )


def _host_libraries(topology: Topology, selection: Selection) -> Iterator[Finding]:
    """The system's copies of what the selection builds."""
    program = shutil.which("ldconfig", path=os.pathsep.join(SYSTEM_PATH))
    output = os.fsdecode(capture([program, "-p"]).stdout) if program else ""
    listed = re.findall(r"(?m) => (/.*)$", output)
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
    host_copies = HostCopies(topology)
    owners = {
        path: host_copies.provider(library_name(os.path.basename(path))) for path in libraries
    }
    return {owner: path for path, owner in sorted(owners.items()) if owner}
