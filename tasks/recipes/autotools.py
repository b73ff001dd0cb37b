"""A `configure` script, run out of tree, and make."""

import os

from tasks.recipes.base import OPTIMISATION, Command, Recipe, option_text
from tasks.recipes.build_env import BuildEnv
from tasks.workspace.paths import INSTALL_PREFIX
from topology.model.artifacts import Option


class Autotools(Recipe):
    engine = "make"

    def configure(self, site: BuildEnv) -> list[Command]:
        build = site.table.build
        script = os.path.relpath(site.project / "configure", site.build)
        arguments = [
            *([] if os.access(site.project / "configure", os.X_OK) else ["/bin/sh"]),
            *(script, f"--prefix={INSTALL_PREFIX}", f"--libdir={INSTALL_PREFIX}/lib"),
            *(_argument(site, name, value) for name, value in build.options.items()),
            *map(site.expand, build.args),
        ]
        flags = OPTIMISATION[build.build_type or "None"]
        commands = [Command(arguments, variables={"CFLAGS": flags, "CXXFLAGS": flags})]
        if not (site.project / "configure").exists():
            commands.insert(0, Command(["autoreconf", "--install"], site.project))
        return commands

    def compile(self, site: BuildEnv) -> list[Command]:
        return [Command([site.program("make"), *site.table.build.goals])]

    def install(self, site: BuildEnv) -> list[Command]:
        # Install rules are seldom safe in parallel.
        return [Command([site.program("make"), "-j1", "install", f"DESTDIR={site.destination}"])]


def _argument(site: BuildEnv, name: str, value: Option) -> str:
    """`CFLAGS` is a variable, and `enable-foo` an option."""
    text = option_text(site, value, ("no", "yes"), " ")
    if name.isupper() or "_cv_" in name:
        return f"{name}={text}"
    return f"--{name.lstrip('-')}" + ("" if value is True else f"={text}")


RECIPE = Autotools()
