"""Shell lines, run in an empty scratch directory."""

from tasks.recipes.base import Command, Recipe, shell
from tasks.recipes.build_env import BuildEnv


class Script(Recipe):
    def compile(self, site: BuildEnv) -> list[Command]:
        return shell(site.table.build.commands)


RECIPE = Script()
