"""Shell lines, run in an empty scratch directory."""

from tasks.recipes.base import Command, Recipe, shell
from tasks.recipes.build_env import BuildEnv


class Script(Recipe):
    def compile(self, env: BuildEnv) -> list[Command]:
        return shell(env.table.build.commands)
