"""What a package needs to add a build system or a test runner. See docs/how-to/plugins.md."""

from tasks.recipes.base import Command, Recipe
from tasks.recipes.build_env import BuildEnv
from tasks.steps.step import StepFailed
from tasks.test.cases import Case, CaseResult
from tasks.test.runners.base import Runner
from topology.model.plugins import Settings

__all__ = [
    "BuildEnv",
    "Case",
    "CaseResult",
    "Command",
    "Recipe",
    "Runner",
    "Settings",
    "StepFailed",
]
