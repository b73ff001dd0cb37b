"""A run's steps, as `--json` prints them."""

from collections.abc import Mapping
from typing import Any

from tasks.steps.events import Outcome, StepId
from topology.graph.units import Selection


def steps_as_json(outcomes: Mapping[StepId, Outcome], selection: Selection) -> dict[str, Any]:
    steps = []
    for step, outcome in outcomes.items():
        optional = {
            "ran_because": outcome.ran_because,
            "key": outcome.key,
            "digest": outcome.digest,
            "hint": outcome.hint,
            "error": outcome.excerpt,
            "log": outcome.log,
            "warnings": outcome.warnings,
            "compiler_warnings": [each._asdict() for each in outcome.compiler_warnings],
            "compiler_cache": outcome.compiler_cache,
        }
        steps.append(
            {
                "artifact": step.unit.name,
                "variant": step.unit.variant,
                "target": step.unit.target,
                "kind": step.kind,
                "status": outcome.status,
                "reason": outcome.reason,
                "seconds": outcome.seconds,
                **{name: value for name, value in optional.items() if value},
                **outcome.details,
            }
        )
    left_out = [
        {"artifact": each.name, "target": each.target, "reason": each.reason}
        for each in selection.left_out
    ]
    return {"steps": steps, "left_out": left_out}
