"""Meson, with Ninja."""

import re

from tasks.recipes.base import Command, Recipe, option_text
from tasks.recipes.build_env import BuildEnv
from tasks.workspace.paths import INSTALL_PREFIX

_ASKS_SIZE = re.compile(r"\.\s*size\s*\(")
_BUILD_TYPES = {
    "Release": "release",
    "Debug": "debug",
    "RelWithDebInfo": "debugoptimized",
    "MinSizeRel": "minsize",
    "None": "plain",
}


class Meson(Recipe):
    rebuilds_in_place = uses_ninja = skips_unchanged = True
    scripts_end_at = ""

    def configure(self, env: BuildEnv) -> list[Command]:
        build = env.table.build
        settings = {
            "buildtype": _BUILD_TYPES[build.build_type or "None"],
            "libdir": "lib",
            # A subproject that Meson downloaded would be in no key.
            "wrap_mode": "nodownload",
            **{k: option_text(env, v, ("false", "true"), ",") for k, v in build.options.items()},
            "prefix": INSTALL_PREFIX,
        }
        arguments = [
            *(env.program("meson"), "setup", str(env.build), str(env.project)),
            *(["--cross-file", str(env.cross.meson_file)] if env.cross else []),
            *(f"-D{name}={value}" for name, value in settings.items()),
            *map(env.expand, build.args),
        ]
        # Or else the prefix enters the RPATH that is linked, and its length shapes the file.
        variables = {"NINJA": env.program("ninja"), "LIBRARY_PATH": env.library_path}
        return [Command(arguments, variables=variables)]

    def compile(self, env: BuildEnv) -> list[Command]:
        return [Command([env.program("ninja"), *env.table.build.goals])]

    def install(self, env: BuildEnv, skip_unchanged: bool) -> list[Command]:
        options = ["--no-rebuild", "--quiet", "--destdir", str(env.destination)]
        options += ["--only-changed"] if skip_unchanged else []
        return [Command([env.program("meson"), "install", *options])]

    def is_script(self, name: str) -> bool:
        return name == "meson.build"

    def asks_sizes(self, script: str) -> bool:
        return bool(_ASKS_SIZE.search(script))
