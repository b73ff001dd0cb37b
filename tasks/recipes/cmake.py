"""CMake, with Ninja."""

import json
import os
import re
from glob import glob
from pathlib import Path

from tasks.capture import capture
from tasks.recipes.base import Command, Recipe, option_text, unused_option
from tasks.recipes.build_env import RUN_PATH, BuildEnv
from tasks.recipes.compilers import VARIABLES
from tasks.recipes.prefix import library_folders, search_paths
from tasks.steps.step import StepFailed
from tasks.workspace.paths import INSTALL_PREFIX

_DEFAULTS = {
    "CMAKE_INSTALL_LIBDIR": "lib",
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
_PRESET_VARIABLE = re.compile(r'(?m)^  ([^:=\s]+)(?::\w+)?="(.*)"$')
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
        for name in options:
            language = re.fullmatch(r"CMAKE_(\w+)_COMPILER(:\w+)?", name)
            if language and (compiler := env.toolchain.languages.get(language[1])):
                is_named = os.path.basename(options[name]) in (compiler.wrapper.name, "cc", "c++")
                options[name] = compiler.command[0] if is_named else options[name]
        preset = _preset_variables(env)
        searched = _items(options.pop("CMAKE_PREFIX_PATH", ""), preset.get("CMAKE_PREFIX_PATH", ""))
        prefixes = search_paths(env.prefix)["CMAKE_PREFIX_PATH"]
        allowed = set(map(os.path.realpath, searched))
        host_rocm = {"/opt/rocm", *glob("/opt/rocm*")}
        ignored = sorted(each for each in host_rocm if os.path.realpath(each) not in allowed)
        lists = {"CMAKE_IGNORE_PREFIX_PATH": ";".join(ignored), "CMAKE_INSTALL_RPATH": RUN_PATH}
        # Not the variable, which loses to a default that is set before project().
        chosen = {"CMAKE_BUILD_TYPE": build.build_type or "", **_architectures(env.target or "")}
        # Release is what a profile has if it does not choose.
        defaults = _DEFAULTS | (
            {"CMAKE_BUILD_TYPE": "Release"} if "Release" in chosen.values() else {}
        )
        return {
            **{k: v for k, v in (chosen | defaults).items() if not (k in defaults and k in preset)},
            **{k: ";".join(_items(v, preset.get(k, ""))) for k, v in lists.items()},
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
        # The project sees the real compilers, and shell/ninja.sh puts the wrappers in their place.
        compilers = {
            VARIABLES[language]: " ".join(compiler.command)
            for language, compiler in env.toolchain.languages.items()
            if language in VARIABLES and not (env.cross and language in ("C", "CXX"))
        }
        return [Command(arguments, variables=compilers)]

    def compile(self, env: BuildEnv) -> list[Command]:
        """Not through shell/ninja.sh, or every command would depend on the rules that it reads."""
        return [Command([*env.tools.commands["ninja"], *env.table.build.goals])]

    def install(self, env: BuildEnv, skip_unchanged: bool) -> list[Command]:
        arguments = [env.program("cmake"), "--install", str(env.build)]
        always = {"CMAKE_INSTALL_ALWAYS": "0"} if skip_unchanged else {}
        return [Command(arguments, variables={"DESTDIR": str(env.destination), **always})]

    def host_uses(self, env: BuildEnv) -> dict[str, str]:
        cache = os.fsdecode((env.build / "CMakeCache.txt").read_bytes())
        known = {os.path.realpath(command[0]) for command in env.tools.commands.values()}
        known |= {os.path.realpath(each.command[0]) for each in env.toolchain.wrapped}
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


def _items(*lists: str) -> list[str]:
    return list(dict.fromkeys(item for each in lists for item in each.split(";") if item))


def _architectures(target: str) -> dict[str, str]:
    if target.startswith("sm_"):
        return {"CMAKE_CUDA_ARCHITECTURES": target.removeprefix("sm_")}
    return {"CMAKE_HIP_ARCHITECTURES": target} if target else {}


def _preset_variables(env: BuildEnv) -> dict[str, str]:
    """As CMake resolves them. If it cannot, configuring says why."""
    if not (preset := env.table.build.preset):
        return {}
    arguments = [env.program("cmake"), "-S", str(env.project), "-B", str(env.build)]
    arguments += ("--preset", preset, "-N", "--log-level=VERBOSE")
    shown = capture(arguments, env=env.environment).stdout
    variables = os.fsdecode(shown).partition("Preset environment variables:")[0]
    return dict(_PRESET_VARIABLE.findall(variables))
