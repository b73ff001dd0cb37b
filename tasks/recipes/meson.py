"""Meson, with Ninja."""

from tasks.recipes.base import Command, Recipe, option_text
from tasks.recipes.build_env import BuildEnv
from tasks.workspace.paths import INSTALL_PREFIX

_BUILD_TYPES = {
    "Release": "release",
    "Debug": "debug",
    "RelWithDebInfo": "debugoptimized",
    "MinSizeRel": "minsize",
    "None": "plain",
}


class Meson(Recipe):
    engine = "ninja"

    def configure(self, site: BuildEnv) -> list[Command]:
        build = site.table.build
        settings = {
            "buildtype": _BUILD_TYPES[build.build_type or "None"],
            "libdir": "lib",
            # A subproject that Meson downloaded would be in no key.
            "wrap_mode": "nodownload",
            **{k: option_text(site, v, ("false", "true"), ",") for k, v in build.options.items()},
            "prefix": INSTALL_PREFIX,
        }
        arguments = [
            *(site.program("meson"), "setup", str(site.build), str(site.project)),
            *(f"-D{name}={value}" for name, value in settings.items()),
            *map(site.expand, build.args),
        ]
        # Or else the prefix enters the RPATH that is linked, and its length shapes the file.
        variables = {"NINJA": site.program("ninja"), "LIBRARY_PATH": f"{site.prefix}/lib"}
        return [Command(arguments, variables=variables)]

    def compile(self, site: BuildEnv) -> list[Command]:
        return [Command([site.program("ninja"), *site.table.build.goals])]

    def install(self, site: BuildEnv) -> list[Command]:
        options = ["--no-rebuild", "--quiet", "--destdir", str(site.destination)]
        return [Command([site.program("meson"), "install", *options])]


RECIPE = Meson()
