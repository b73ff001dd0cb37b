"""From an order to a stored result: compile, relocate, digest, store."""

import os
import shutil
import time
from collections.abc import Mapping

from tasks.build.bench import Order, OutOfMemory, Work, compile_and_install
from tasks.build.leaks import library_name
from tasks.build.relocate import Findings, relocate
from tasks.cache.results import Result
from tasks.cache.store import Store
from tasks.fs import manifests
from tasks.fs.files import make_writable, remove
from tasks.fs.synced_dir import SyncedDir
from tasks.keys.abi import interface_digest, provides_tools
from tasks.process.jobserver import Jobserver
from tasks.steps.events import Note
from tasks.steps.step import Context
from topology.model.fields import size_in_bytes


def compile_within_memory(
    order: Order, reason: str, context: Context, jobs: Jobserver, measured: int
) -> Work:
    """Takes a share of the jobs, and a smaller one each time that a compiler is killed."""
    declared = order.site.table.build.memory_per_job
    limit = jobs.count
    while True:
        with jobs.lease(context, size_in_bytes(declared) if declared else measured, limit) as lease:
            context.begin(reason)
            try:
                return compile_and_install(order, context, lease)
            except OutOfMemory:
                if limit == 1:
                    raise
        limit //= 2
        said = f"a compiler of {context.step.unit} was killed, most likely for want of memory"
        context.emit(Note(f"{said}; trying again with -j {limit}", warning=True))


def harvest(order: Order, work: Work, tree: SyncedDir, store: Store, context: Context) -> Result:
    """Turn the fresh install into the unit's tree, and offer it to other checkouts."""
    site = order.site
    context.progress("storing")
    findings = relocate(site, order.prefix.manifest)
    manifest = manifests.scan(site.install)
    has_tools = provides_tools(manifest, findings.libraries)
    abi = site.table.interface == "abi" and not has_tools
    needed = {library_name(so): f"needed by {by}" for so, by in findings.host_libraries.items()}
    result = Result(
        key=order.key.digest,
        parts=dict(order.key.parts),
        tree=manifests.tree_digest(manifest),
        size=manifests.total_size(manifest),
        interface=interface_digest(site.install, manifest, findings.libraries) if abi else "",
        has_tools=has_tools,
        host_uses=needed | work.host_uses,
        bound_to=str(site.root) if findings.bound else "",
        sandboxed=bool(order.bubblewrap),
        warnings=_warnings(findings, manifest),
        seconds=round(time.monotonic() - (context.began or time.monotonic()), 3),
        peak_memory=work.peak_memory,
    )
    try:
        store.put_tree(manifest, site.install)
        store.put_record("results", result.name, result)
    except OSError as error:
        text = f"{context.step.unit} is built, but not kept in {store.root}: {error.strerror}"
        context.emit(Note(text, warning=True))

    def move(places: Mapping[str, str]) -> None:
        for path, place in places.items():
            folder = os.path.dirname(f"{site.install}/{path}")
            make_writable(folder, os.stat(folder).st_mode)
            shutil.move(f"{site.install}/{path}", place)

    tree.sync(manifest, move, label=result.tree)
    remove(site.destination)
    return result


def _warnings(findings: Findings, manifest: manifests.Manifest) -> tuple[str, ...]:
    def some(paths: list[str]) -> str:
        return ", ".join(paths[:5]) + (f" and {len(paths) - 5} more" if paths[5:] else "")

    remedy = "mend that in post_install, or list it in build.harmless_paths"
    warnings = []
    if findings.bound:
        warnings.append(
            f"this workspace's path is in {some(findings.bound)}, "
            f"so no other checkout gets this build from a cache; {remedy}"
        )
    if findings.prefixed:
        warnings.append(
            f"the install prefix is in {some(findings.prefixed)}, "
            f"and nothing will be found at that path; {remedy}"
        )
    if not manifest:
        warnings.append("it installed nothing")
    return tuple(warnings)
