"""Loads the plug-ins that a topology names, and validates their settings.

This follows the merge, since one file or variant may name a plug-in and another set its keys.
"""

from collections.abc import Iterator
from typing import Any

from topology.errors import KeyPath, Problem, RockError
from topology.loading.decode import validate
from topology.loading.overlays import Raw
from topology.model.artifacts import Topology, variants_of
from topology.model.plugins import RECIPES, RUNNERS, Registry


def resolve_plugins(tables: Raw, problems: list[Problem]) -> None:
    """Add each recipe's programs to `build.tools`. An unusable plug-in is dropped and reported."""
    for name, artifact in tables.get("artifacts", {}).items():
        path: KeyPath = ("artifacts", name)
        variants = {(*path, "variants", k): v for k, v in artifact.get("variants", {}).items()}
        # A variant inherits its artifact's problems, which are reported once.
        found: dict[str, Problem] = {}
        for here, table in {path: artifact, **variants}.items():
            for problem in _artifact(table, here):
                found.setdefault(problem.message.replace(".".join(map(str, here)), ""), problem)
        for problem in found.values():
            problems.append(problem)


def _artifact(table: Raw, path: KeyPath) -> list[Problem]:
    problems: list[Problem] = []
    build = table.get("build", {})
    if recipe := _load(RECIPES, build, "system", (*path, "build"), problems):
        build["tools"] = list(dict.fromkeys([*recipe.tools, *build.get("tools", ())]))
    for name, suite in table.get("tests", {}).items():
        _load(RUNNERS, suite, "runner", (*path, "tests", name), problems)
    return problems


def _load(registry: Registry, table: Raw, key: str, path: KeyPath, problems: list[Problem]) -> Any:
    """The class of the plug-in that `table[key]` names, or None."""
    settings, here = table.pop("settings", {}), (*path, "settings")
    if not registry.is_plugin(table.get(key)):
        if settings:
            message = f"{path[1]} has settings, which only a plug-in reads"
            problems.append(Problem(here, message, f'name one in "{key}", or remove them'))
        return None
    try:
        plugin = registry.load(table[key])
    except RockError as error:
        problems.append(Problem((*path, key), error.message, error.hint, table.pop(key)))
        return None
    table["settings"] = validate(settings, plugin.settings_type, problems, here)
    return plugin


def plugin_paths(topology: Topology) -> Iterator[str]:
    """The files and folders, outside the workspace, on which a loaded topology depends."""
    tables = [each for some in topology.artifacts.values() for each in variants_of(some).values()]
    named = {(RECIPES, table.build.system) for table in tables}
    named |= {(RUNNERS, suite.runner) for table in tables for suite in table.tests.values()}
    for registry, name in named:
        if name and registry.is_plugin(name):
            yield from registry.paths(name)
