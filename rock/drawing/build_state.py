"""Each artifact's recorded times and cache state in this workspace."""

import io
from collections.abc import Iterable
from typing import Any

from rock.drawing.marked_graph import MarkedGraph
from rock.options.request import Request
from rock.session.running import RunOptions, running
from rock.ui.output import duration, remark
from tasks.doctor.preflight import refuse_absent_files
from tasks.steps.events import StepId
from tasks.workspace.paths import WorkspacePaths
from tasks.workspace.times import Measures
from topology.errors import RockError

_STATES = {"up-to-date": "up to date", "cached": "in the cache"}


def build_state(request: Request, drawn: MarkedGraph) -> dict[str, dict[str, Any]]:
    """In a workspace where nothing was built, this is empty and creates no `.rock`."""
    measures, options = Measures(WorkspacePaths(drawn.topology.root)), drawn.options
    last, clean = measures.seconds(), measures.seconds(clean=True)
    steps: dict[tuple[str, str], list[StepId]] = {}
    for step in sorted(last, key=str):
        name, variant, target = step.unit
        chosen = not (target and options.targets) or target in options.targets
        chosen &= name in drawn.graph and variant == options.variant_of(name)
        if chosen and step.kind != "fetch":
            steps.setdefault((name, step.kind), []).append(step)

    known: dict[str, dict[str, Any]] = {}
    for (name, kind), some in steps.items():
        known.setdefault(name, {})[kind] = {
            "total": sum(clean[step] for step in some),
            "longest": max(clean[step] for step in some),
            "text": "\n".join(_time(step, last[step], clean[step]) for step in some),
        }
    # A dry run is valid only for this machine and this working tree.
    if known and not request.platform and not drawn.commit:
        for name, state in _cache_states(request, known).items():
            known.setdefault(name, {})["cache"] = "\n".join(state)
    return known


def _time(step: StepId, last: float, clean: float) -> str:
    which = " ".join(filter(None, [step.unit.target, step.part]))
    if_clean = "" if last == clean else f" ({duration(clean)} clean)"
    return f"{which}{': ' if which else ''}{duration(last)}{if_clean}"


def _cache_states(request: Request, names: Iterable[str]) -> dict[str, list[str]]:
    states: dict[str, list[str]] = {}
    try:
        with running(request, RunOptions(), sorted(names), lock=False, stream=io.StringIO()) as run:
            session = run.session
            refuse_absent_files(session.topology.root, session.selection)
            for unit in session.selection.units:
                lookup = session.finder.dry_run(unit)
                state = _STATES.get(lookup.status, f"to build: {lookup.reason}")
                states.setdefault(unit.name, []).append(
                    f"{unit.target}: {state}" if unit.target else state
                )
    except RockError as error:
        remark(f"note: the page does not show what is cached: {error.message}")
        return {}
    return states
