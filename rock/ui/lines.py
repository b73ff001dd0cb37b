"""What the plain output and the live view share."""

from tasks.steps.events import StepId

Line = list[tuple[str, str]]
"""Pieces of text, each with the name of a rich style."""


def label(step: StepId) -> str:
    what = step.part or {"build": "", "fetch": "source"}.get(step.kind, step.kind)
    return f"{step.unit} {what}".rstrip()
