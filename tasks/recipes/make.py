"""A plain Makefile, run in the unit's copy of the source."""

from tasks.recipes.base import OPTIMISATION, Command, Recipe, option_text
from tasks.recipes.build_env import BuildEnv
from tasks.workspace.paths import INSTALL_PREFIX


class Make(Recipe):
    engine = "make"

    def compile(self, site: BuildEnv) -> list[Command]:
        return [_make(site, *site.table.build.goals)]

    def install(self, site: BuildEnv) -> list[Command]:
        return [_make(site, "-j1", "install", f"DESTDIR={site.destination}")]


def _make(site: BuildEnv, *goals: str) -> Command:
    build = site.table.build
    settings = {
        "PREFIX": INSTALL_PREFIX,
        "prefix": INSTALL_PREFIX,
        **{
            name: option_text(site, value, ("0", "1"), " ") for name, value in build.options.items()
        },
    }
    arguments = [f"{name}={value}" for name, value in settings.items()]
    flags = OPTIMISATION[build.build_type or "None"]
    return Command(
        [site.program("make"), *arguments, *map(site.expand, build.args), *goals],
        site.project,
        {"CFLAGS": flags, "CXXFLAGS": flags},
    )


RECIPE = Make()
