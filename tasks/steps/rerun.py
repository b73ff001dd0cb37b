"""The commands that repeat one step of a run, as the terminal and reports print them."""

import shlex

from tasks.steps.events import Outcome, StepId
from topology.graph.units import Unit
from topology.model.artifacts import DEFAULT

_COMMANDS = {"test": ("test",), "verify": ("build", "--verify")}


def unit_options(unit: Unit, run_options: str) -> str:
    """`run_options`, such as " --profile asan", and the options that select the unit."""
    words = ["--variant", f"{unit.name}={unit.variant}"] if unit.variant != DEFAULT else []
    words += ["--target", unit.target] if unit.target else []
    return run_options + "".join(f" {shlex.quote(word)}" for word in words)


def rerun_command(step: StepId, outcome: Outcome, run_options: str) -> str:
    words = ["rock", *_COMMANDS.get(step.kind, ("build",)), "--only", step.unit.name]
    words += ["--suite", outcome.details["suite"]] if "suite" in outcome.details else []
    return shlex.join([*words, *outcome.rerun_flags]) + unit_options(step.unit, run_options)
