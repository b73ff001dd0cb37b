"""What the plain output and the live view share."""

from collections.abc import Iterator, Mapping
from typing import Any

from tasks.steps.events import StepId

Line = list[tuple[str, str]]
"""Pieces of text, each with the name of a rich style."""


def label(step: StepId) -> str:
    what = step.part or {"build": "", "fetch": "source"}.get(step.kind, step.kind)
    return f"{step.unit} {what}".rstrip()


def explanation_lines(details: Mapping[str, Any], start: str = "ran ") -> Iterator[str]:
    """Why each command of a build ran, and the edges that its project does not declare."""
    for each in details.get("commands", ()):
        yield f"{start}{each['command']}: {each['reason']}"
    for each in details.get("undeclared_edges", ()):
        maker = "" if each["file"].endswith(each["made_by"]) else f" (with {each['made_by']})"
        edge = f"{each['command']} reads {each['file']}{maker}"
        yield f"undeclared edge: {edge}, which may be made later"
