"""A plain Makefile, run in the unit's copy of the source."""

from tasks.recipes.base import OPTIMISATION, Command, Recipe, option_text
from tasks.recipes.build_env import BuildEnv
from tasks.workspace.paths import INSTALL_PREFIX


class Make(Recipe):
    rebuilds_in_place = True

    def compile(self, env: BuildEnv) -> list[Command]:
        return [_make(env, *env.table.build.goals)]

    def install(self, env: BuildEnv, skip_unchanged: bool) -> list[Command]:
        return [_make(env, "-j1", "install", f"DESTDIR={env.destination}")]


def _make(env: BuildEnv, *goals: str) -> Command:
    build = env.table.build
    settings = {
        "PREFIX": INSTALL_PREFIX,
        "prefix": INSTALL_PREFIX,
        **{name: option_text(env, value, ("0", "1"), " ") for name, value in build.options.items()},
    }
    arguments = [f"{name}={value}" for name, value in settings.items()]
    flags = OPTIMISATION[build.build_type or "None"]
    return Command(
        [env.program("make"), *arguments, *map(env.expand, build.args), *goals],
        env.project,
        {"CFLAGS": flags, "CXXFLAGS": flags},
    )
