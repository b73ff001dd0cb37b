"""CMake, with Ninja."""

import os
import re
from glob import glob

from tasks.recipes.base import Command, Recipe, option_text
from tasks.recipes.build_env import RUN_PATH, BuildEnv
from tasks.steps.step import StepFailed
from tasks.workspace.paths import INSTALL_PREFIX

_DEFAULTS = {
    "CMAKE_INSTALL_LIBDIR": "lib",
    "CMAKE_INSTALL_RPATH": RUN_PATH,
    # What is linked must not hold the build's path, even where the install overwrites it.
    "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",
    "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
    "CMAKE_EXPORT_NO_PACKAGE_REGISTRY": "ON",
    "CMAKE_FIND_USE_PACKAGE_REGISTRY": "OFF",
    "CMAKE_FIND_USE_SYSTEM_PACKAGE_REGISTRY": "OFF",
    "CMAKE_INSTALL_MESSAGE": "NEVER",
}
_CACHE_ENTRY = re.compile(r"^([^#/\s][^:\n]*):(\w+)=(/.*)$", re.MULTILINE)


class CMake(Recipe):
    engine = "ninja"

    def configure(self, site: BuildEnv) -> list[Command]:
        build = site.table.build
        options = {k: option_text(site, v, ("OFF", "ON"), ";") for k, v in build.options.items()}
        searched = [each for each in options.pop("CMAKE_PREFIX_PATH", "").split(";") if each]
        allowed = set(map(os.path.realpath, searched))
        host_rocm = {"/opt/rocm", *glob("/opt/rocm*")}
        settings = {
            **_DEFAULTS,
            "CMAKE_IGNORE_PREFIX_PATH": ";".join(
                sorted(each for each in host_rocm if os.path.realpath(each) not in allowed)
            ),
            # Or else the prefix enters the RPATH that is linked, and its length shapes the file.
            "CMAKE_PLATFORM_IMPLICIT_LINK_DIRECTORIES": f"{site.prefix}/lib",
            "ROCK_SOURCE": str(site.source),
            "ROCK_TARGET": site.target or "",
            **options,
            "CMAKE_PREFIX_PATH": ";".join([str(site.prefix), *searched]),
            "CMAKE_INSTALL_PREFIX": INSTALL_PREFIX,
            "CMAKE_MAKE_PROGRAM": site.program("ninja"),
        }
        arguments = [
            *(site.program("cmake"), "-S", str(site.project), "-B", str(site.build), "-G", "Ninja"),
            *(["--preset", build.preset] if build.preset else []),
            "--no-warn-unused-cli",
            *(f"-D{name}={value}" for name, value in settings.items()),
            *map(site.expand, build.args),
        ]
        return [Command(arguments)]

    def compile(self, site: BuildEnv) -> list[Command]:
        return [Command([site.program("ninja"), *site.table.build.goals])]

    def install(self, site: BuildEnv) -> list[Command]:
        arguments = [site.program("cmake"), "--install", str(site.build)]
        return [Command(arguments, variables={"DESTDIR": str(site.destination)})]

    def host_uses(self, site: BuildEnv) -> dict[str, str]:
        cache = os.fsdecode((site.build / "CMakeCache.txt").read_bytes())
        known = {os.path.realpath(command[0]) for command in site.tools.commands.values()}
        uses = {}
        for name, kind, path in _CACHE_ENTRY.findall(cache):
            if path.startswith((f"{site.root}/", INSTALL_PREFIX)):
                continue
            if re.fullmatch(r"CMAKE_\w+_COMPILER", name) and os.path.realpath(path) not in known:
                raise StepFailed(
                    f"the project chose the compiler {path}, which is not in its key",
                    f'name it in build.toolchain, or add tools = ["{path}"] to its build table',
                )
            if name.endswith("_DIR") and kind == "PATH" and glob("*[cC]onfig.cmake", root_dir=path):
                uses[name.removesuffix("_DIR")] = path
            elif library := re.fullmatch(r"lib(.+?)\.(a|so[.\d]*)", os.path.basename(path)):
                uses[library[1]] = path
        return uses


RECIPE = CMake()
