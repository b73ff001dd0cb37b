"""CMake, with Ninja."""

import json
import os
import re
from glob import glob
from pathlib import Path

from tasks.recipes.base import Command, Recipe, option_text, unused_option
from tasks.recipes.build_env import RUN_PATH, BuildEnv
from tasks.recipes.prefix import library_folders, search_paths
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
_FILE_API = ".cmake/api/v1"
_ASKS_SIZE = re.compile(r"\b(?i:file)\s*\(\s*(SIZE|[\"$\[])|\bCALL\s+\S+\s+SIZE\b")
_CACHE_ENTRY = re.compile(r"^([^#/\s][^:\n]*):(\w+)=(/.*)$", re.MULTILINE)
_CACHE_NAME = re.compile(r"^([\w.+-]+):(?!UNINITIALIZED|INTERNAL|STATIC)", re.MULTILINE)
_UNUSED = re.compile(r"variables were not used by the project:\n\n((?: +\S.*\n)+)")
_OWN_OPTIONS = ".cmake/rock-options.cmake"


class CMake(Recipe):
    rebuilds_in_place = uses_ninja = skips_unchanged = True
    scripts_end_at = "build/CMakeFiles/cmake.check_cache"

    def prepare(self, env: BuildEnv) -> list[Path]:
        query = env.build / _FILE_API / "query/client-rock/cmakeFiles-v1"
        query.parent.mkdir(parents=True)
        query.touch()
        # CMake warns of each -D that nothing reads. This script reads those that rock adds.
        own = sorted(self._settings(env).keys() - env.table.build.options.keys())
        (env.build / _OWN_OPTIONS).write_text("".join(f'set(_ "${{{name}}}")\n' for name in own))
        return [query, env.build / _OWN_OPTIONS]

    def _settings(self, env: BuildEnv) -> dict[str, str]:
        build = env.table.build
        options = {k: option_text(env, v, ("OFF", "ON"), ";") for k, v in build.options.items()}
        searched = [each for each in options.pop("CMAKE_PREFIX_PATH", "").split(";") if each]
        prefixes = search_paths(env.prefix)["CMAKE_PREFIX_PATH"]
        allowed = set(map(os.path.realpath, searched))
        host_rocm = {"/opt/rocm", *glob("/opt/rocm*")}
        return {
            **_DEFAULTS,
            "CMAKE_IGNORE_PREFIX_PATH": ";".join(
                sorted(each for each in host_rocm if os.path.realpath(each) not in allowed)
            ),
            # Or else the prefix enters the RPATH that is linked, and its length shapes the file.
            "CMAKE_PLATFORM_IMPLICIT_LINK_DIRECTORIES": ";".join(library_folders(env.prefix)),
            "ROCK_SOURCE": str(env.source),
            "ROCK_TARGET": env.target or "",
            **options,
            "CMAKE_PREFIX_PATH": ";".join([*prefixes, *searched]),
            "CMAKE_INSTALL_PREFIX": INSTALL_PREFIX,
            "CMAKE_MAKE_PROGRAM": env.program("ninja"),
        }

    def configure(self, env: BuildEnv) -> list[Command]:
        build = env.table.build
        arguments = [
            *(env.program("cmake"), "-S", str(env.project), "-B", str(env.build), "-G", "Ninja"),
            *(["--preset", build.preset] if build.preset else []),
            *(f"-D{name}={value}" for name, value in sorted(self._settings(env).items())),
            *("-C", str(env.build / _OWN_OPTIONS)),
            *map(env.expand, build.args),
        ]
        return [Command(arguments)]

    def compile(self, env: BuildEnv) -> list[Command]:
        return [Command([env.program("ninja"), *env.table.build.goals])]

    def install(self, env: BuildEnv, skip_unchanged: bool) -> list[Command]:
        arguments = [env.program("cmake"), "--install", str(env.build)]
        always = {"CMAKE_INSTALL_ALWAYS": "0"} if skip_unchanged else {}
        return [Command(arguments, variables={"DESTDIR": str(env.destination), **always})]

    def host_uses(self, env: BuildEnv) -> dict[str, str]:
        cache = os.fsdecode((env.build / "CMakeCache.txt").read_bytes())
        known = {os.path.realpath(command[0]) for command in env.tools.commands.values()}
        uses = {}
        for name, kind, path in _CACHE_ENTRY.findall(cache):
            if path.startswith((f"{env.root}/", INSTALL_PREFIX)):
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

    def configure_warnings(self, env: BuildEnv, output: str) -> list[str]:
        known = _CACHE_NAME.findall(os.fsdecode((env.build / "CMakeCache.txt").read_bytes()))
        # A preset's variables are the project's own, and so are those of a CMake that it runs.
        given = " ".join([*env.table.build.options, *env.table.build.args])
        unused = dict.fromkeys(" ".join(_UNUSED.findall(output)).split())
        return [
            unused_option(name, known)
            for name in unused
            if re.search(rf"(?:^| |-D){re.escape(name)}(?:$|[ :=])", given)
        ]

    def configure_inputs(self, env: BuildEnv) -> list[str]:
        replies = (env.build / _FILE_API / "reply").glob("cmakeFiles-v1-*.json")
        documents = (json.loads(os.fsdecode(each.read_bytes())) for each in replies)
        return [e["path"] for each in documents for e in each["inputs"] if not e.get("isCMake")]

    def is_script(self, name: str) -> bool:
        return name == "CMakeLists.txt" or name.endswith(".cmake")

    def asks_sizes(self, script: str) -> bool:
        return bool(_ASKS_SIZE.search(script))
