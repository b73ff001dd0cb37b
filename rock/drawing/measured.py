"""What the workspace knows of each artifact from building it: its times, and its cache state."""

import io
from collections.abc import Iterable
from typing import Any

from rock.drawing.subject import Subject
from rock.options.request import Request
from rock.session.running import RunOptions, running
from rock.ui.output import duration, remark
from tasks.doctor.preflight import refuse_absent_files
from tasks.steps.events import StepId
from tasks.workspace.history import Measures
from tasks.workspace.paths import WorkspacePaths
from topology.errors import RockError

_STATES = {"up-to-date": "up to date", "cached": "in the cache"}


def measured(request: Request, subject: Subject) -> dict[str, dict[str, Any]]:
    """Nothing for a workspace in which nothing was built, and that is left untouched."""
    measures, choices = Measures(WorkspacePaths(subject.topology.root)), subject.choices
    last, clean = measures.seconds(), measures.seconds(clean=True)
    steps: dict[tuple[str, str], list[StepId]] = {}
    for step in sorted(last, key=str):
        name, variant, target = step.unit
        chosen = not (target and choices.targets) or target in choices.targets
        if (
            chosen
            and step.kind != "fetch"
            and name in subject.graph
            and variant == choices.variant_of(name)
        ):
            steps.setdefault((name, step.kind), []).append(step)

    known: dict[str, dict[str, Any]] = {}
    for (name, kind), some in steps.items():
        known.setdefault(name, {})[kind] = {
            "total": sum(clean[step] for step in some),
            "longest": max(clean[step] for step in some),
            "text": "\n".join(_time(step, last[step], clean[step]) for step in some),
        }
    # A dry run tells of this machine and this working tree only.
    if known and not request.platform and subject.topology is request.topology:
        for name, state in _cache_states(request, known).items():
            known.setdefault(name, {})["cache"] = "\n".join(state)
    return known


def _time(step: StepId, last: float, clean: float) -> str:
    which = " ".join(filter(None, [step.unit.target, step.part]))
    from_nothing = "" if last == clean else f" ({duration(clean)} clean)"
    return f"{which}{': ' if which else ''}{duration(last)}{from_nothing}"


def _cache_states(request: Request, names: Iterable[str]) -> dict[str, list[str]]:
    states: dict[str, list[str]] = {}
    try:
        with running(request, RunOptions(), sorted(names), lock=False, stream=io.StringIO()) as run:
            session = run.session
            refuse_absent_files(session.topology.root, session.selection)
            for unit in session.selection.units:
                forecast = session.predict(unit)
                state = _STATES.get(forecast.status, f"to build: {forecast.reason}")
                states.setdefault(unit.name, []).append(
                    f"{unit.target}: {state}" if unit.target else state
                )
    except RockError as error:
        remark(f"note: the page does not tell what is cached: {error.message}")
        return {}
    return states
