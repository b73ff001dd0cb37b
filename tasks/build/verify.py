"""Builds a unit again from nothing, and holds what that installs against the result that it has."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from tasks.build.making import compile_within_memory
from tasks.build.relocate import relocate
from tasks.engine.session import Session
from tasks.fs import manifests
from tasks.keys.key import Key
from tasks.steps.events import Outcome, StepId
from tasks.steps.step import Context, Step
from topology.graph.units import Unit

_SHOWN = 20


def verify_steps(session: Session, units: Iterable[Unit]) -> list[Step]:
    return [
        Step(StepId(unit, "verify"), (StepId(unit, "build"),), partial(_verify, session, unit))
        for unit in units
    ]


def _verify(session: Session, unit: Unit, context: Context) -> Outcome:
    builder = session.builder
    result, had = builder.results[unit], builder.tree(unit).manifest
    order = session.local.order(builder, unit, Key(result.parts), context)
    order = replace(order, from_nothing=True)
    compile_within_memory(order, "--verify", context, session.jobs, result.peak_memory)
    relocate(order.site, order.prefix.manifest)
    clean = manifests.scan(order.site.install)
    differing = sorted({path for path, _ in had.items() ^ clean.items()})
    if not differing:
        return Outcome(status="passed", reason="a build from nothing gives the same tree")
    builder.forget(unit)
    only = {(True, False): "only in the result", (False, True): "only in the clean build"}
    lines = [f"{path}: {only.get((path in had, path in clean), 'differs')}" for path in differing]
    return Outcome(
        status="failed",
        reason=f"a build from nothing differs in {len(differing)} of its files",
        excerpt="\n".join(lines[:_SHOWN]),
        hint=f"compare {builder.tree_folder(unit).path} with {order.site.install}; "
        "the build reads something undeclared, or is not reproducible",
        details={"differing": differing},
    )
