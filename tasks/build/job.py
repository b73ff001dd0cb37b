"""What a build in a unit's folder is given, and what it reports."""

from collections.abc import Callable
from dataclasses import dataclass

from tasks import recipes
from tasks.build.request import BuildRequest
from tasks.cache.store import Store
from tasks.fs.manifests import Manifest
from tasks.fs.synced_dir import Supply
from tasks.host.files import HostFiles
from tasks.recipes.base import Recipe
from tasks.recipes.build_env import BuildEnv
from tasks.recipes.prefix import MergedPrefix
from tasks.steps.events import CompilerWarning
from tasks.steps.step import StepFailed


@dataclass(frozen=True)
class BuildJob:
    """A request, with its tools, sources and dependencies found on this machine."""

    request: BuildRequest
    env: BuildEnv
    files: Manifest
    """The source copy, by path in the unit's folder."""
    supply: Supply
    prefix: MergedPrefix
    stage_prefix: Callable[[], None]
    host_files: HostFiles
    store: Store
    bubblewrap: str | None
    """The program that sandboxes the commands, if any."""


@dataclass(frozen=True)
class BuildStats:
    clean: bool
    summary: str
    """How much of the last build was reused and why, where that needs saying."""
    peak_memory: int
    host_uses: dict[str, str]
    host_files: dict[str, str]
    warnings: tuple[str, ...]
    slowest: tuple[tuple[str, float], ...]
    compiler_cache: dict[str, int]
    compiler_warnings: tuple[CompilerWarning, ...] = ()


def find_recipe(job: BuildJob) -> Recipe:
    folder = job.env.project.relative_to(job.env.root)
    system = recipes.system_of(job.env.table.build, lambda name: f"{folder}/{name}" in job.files)
    if system is None:
        raise StepFailed(
            "cannot tell how to build it: its source has no " + ", ".join(recipes.BUILD_FILES),
            "set build.directory or build.project, or write build.commands",
        )
    if system == "python" and job.env.cross:
        raise StepFailed(
            "a python recipe cannot cross-compile",
            "leave it out of the profile, or name it in tool_deps if builds only run it",
        )
    recipe = recipes.recipe_for(system)
    if recipe.uses_ninja and job.env.table.build.in_source:
        raise StepFailed(
            f"a {system} recipe cannot build in the source",
            "remove build.in_source, or write the steps in build.commands",
        )
    return recipe
