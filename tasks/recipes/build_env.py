"""The folders, variables and programs that one unit's commands see.

Nothing of the caller's environment reaches them unless it is in the key.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tasks.fs.synced_dir import SOURCE_DATE_EPOCH
from tasks.host.toolchain import Tools, is_compiler
from tasks.recipes.aliases import PathMap
from tasks.recipes.compilers import VARIABLES, UnitToolchain
from tasks.recipes.cross import CrossEnv
from tasks.recipes.prefix import library_folders, search_paths
from tasks.secret import Secret, revealed
from tasks.sources.prepare import source_in_copy
from tasks.sources.scan import WORKSPACE
from tasks.workspace.paths import INSTALL_PREFIX
from topology.errors import RockError
from topology.graph.units import Unit
from topology.model.artifacts import Artifact

SYSTEM_PATH = ("/usr/bin", "/bin", "/usr/sbin", "/sbin")
RUN_PATH = "$ORIGIN/../lib"
FIXED_ENVIRONMENT = {
    "LC_ALL": "C.UTF-8",
    "TZ": "UTC",
    "TERM": "dumb",
    "SOURCE_DATE_EPOCH": str(SOURCE_DATE_EPOCH),
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",
}
NO_NETWORK_PROXY = "http://rock-is-offline:none"
"""Its port is not a number, so a client fails at once, with no lookup and no retry."""
NO_NETWORK = {
    **{
        name: NO_NETWORK_PROXY
        for scheme in ("http", "https", "ftp", "all")
        for name in (f"{scheme}_proxy", f"{scheme}_proxy".upper())
    },
    "no_proxy": "",
    "NO_PROXY": "",
    "GIT_ALLOW_PROTOCOL": "file",
}
"""Stops the downloads of CMake, curl, wget, git and Python, from loopback and with no observer."""


def expand_variables(text: str, variables: Mapping[str, str], pass_env: tuple[str, ...]) -> str:
    """Replace `${ROCK_...}`, and the names of `pass_env`. Other `$` signs stay as they are."""

    def value(match: re.Match[str]) -> str:
        if match[1] in variables or match[1] in pass_env:
            return variables.get(match[1], "")
        if match[1].startswith("ROCK_"):
            raise RockError(f"unknown variable {match[0]}", f"use {', '.join(variables)}")
        return match[0]

    return re.sub(r"\$\{(\w+)\}", value, text)


@dataclass(frozen=True)
class BuildEnv:
    root: Path
    table: Artifact
    unit: Unit
    tools: Tools
    passed: Mapping[str, Secret | str]
    """Variables from outside the topology, all of which are in the key."""
    patched: tuple[str, ...] = ()
    """The files of the source that its patches change."""

    @property
    def target(self) -> str | None:
        return self.unit.target

    @property
    def source(self) -> Path:
        return self.root / source_in_copy(self.table.source)

    @property
    def project(self) -> Path:
        """The folder with the build files."""
        build = self.table.build
        base = self.source if build.project is None else self.root / WORKSPACE / build.project
        return Path(os.path.normpath(base / build.directory))

    @property
    def build(self) -> Path:
        return self.root / "build"

    @property
    def working_dir(self) -> Path:
        """Where commands start."""
        return self.project if self.table.build.in_source else self.build

    @property
    def prefix(self) -> Path:
        return self.root / "prefix"

    @property
    def library_path(self) -> str:
        return os.pathsep.join(library_folders(self.prefix))

    @property
    def destination(self) -> Path:
        return self.root / "destination"

    @property
    def install(self) -> Path:
        return Path(f"{self.destination}{INSTALL_PREFIX}")

    @property
    def programs(self) -> Path:
        return self.root / "programs"

    @property
    def reports(self) -> Path:
        """Where the compiler wrappers leave each compile command, for editors."""
        return self.root / "reports"

    @property
    def undeclared(self) -> Path:
        """Lists the compilers that the build tried to run, though they are not in its key."""
        return self.root / "reports/undeclared-compilers"

    @property
    def git_questions(self) -> Path:
        """Lists what the build asked git about its source, and got no answer to."""
        return self.root / "reports/git-questions"

    @property
    def compilers(self) -> Path:
        """First on `PATH`, so that a `cc` in the prefix is not run without rock's flags."""
        return self.programs / "compilers"

    @property
    def launcher(self) -> Path:
        """The script that compiles run through, while a compiler cache is on."""
        return self.programs / "rock-launcher"

    def program(self, name: str) -> str:
        """A program of the toolchain, which nothing in the prefix can stand in for."""
        return str((self.compilers if is_compiler(name) else self.programs) / name)

    @cached_property
    def variables(self) -> dict[str, str]:
        return {
            "ROCK_SOURCE": str(self.source),
            "ROCK_WORKSPACE": str(self.root / WORKSPACE),
            "ROCK_BUILD": str(self.working_dir),
            "ROCK_PREFIX": str(self.prefix),
            "ROCK_INSTALL": str(self.install),
            "ROCK_TARGET": self.target or "",
            "ROCK_BUILD_TYPE": self.table.build.build_type or "",
            **revealed(self.passed),
        }

    def expand(self, text: str) -> str:
        return expand_variables(text, self.variables, self.table.build.pass_env)

    @cached_property
    def environment(self) -> dict[str, str]:
        prefix = self.prefix
        environment = {
            **FIXED_ENVIRONMENT,
            **{name: os.pathsep.join(folders) for name, folders in search_paths(prefix).items()},
            "PATH": os.pathsep.join(
                [str(self.compilers), f"{prefix}/bin", str(self.programs), *SYSTEM_PATH]
            ),
            "HOME": str(self.root / "home"),
            "TMPDIR": str(self.root / "tmp"),
            "GIT_CEILING_DIRECTORIES": str(self.root),
            **({"PWD": self.paths.by_alias(str(self.working_dir))} if self.paths.alias else {}),
            **self._compiler_names,
            **self.tools.variables,
            "C_INCLUDE_PATH": f"{prefix}/include",
            "CPLUS_INCLUDE_PATH": f"{prefix}/include",
            "LD_LIBRARY_PATH": self.library_path,
            "LD_RUN_PATH": RUN_PATH,
            "ACLOCAL_PATH": f"{prefix}/share/aclocal",
            "CMAKE_GENERATOR": "Ninja",
            # Otherwise CMake 4 refuses a project that asks for an older version than this.
            "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
            # Otherwise, of two files with equal mtimes that go to one path, the first one stays.
            "CMAKE_INSTALL_ALWAYS": "1",
            "CMAKE_BUILD_TYPE": self.variables["ROCK_BUILD_TYPE"],
            **self.variables,
            **(self.cross.variables(SYSTEM_PATH) if self.cross else {}),
        }
        return environment | {k: self.expand(v) for k, v in self.table.build.env.items()}

    @cached_property
    def toolchain(self) -> UnitToolchain:
        options = self.table.build.options.items()
        named = {k.partition(":")[0]: v for k, v in options if "_COMPILER" in k}
        return self._toolchain({k: self.expand(v) for k, v in named.items() if isinstance(v, str)})

    @cached_property
    def _compiler_names(self) -> dict[str, str]:
        languages = self._toolchain({}).languages.items()
        names = {VARIABLES[name]: each.wrapper.name for name, each in languages if name != "HIP"}
        return {
            "CC": "cc",
            "CXX": "c++",
            **names,
            **({"F77": names["FC"]} if "FC" in names else {}),
        }

    def _toolchain(self, options: Mapping[str, str]) -> UnitToolchain:
        commands = dict(self.tools.commands)
        chain = self.table.build.toolchain
        # This is asked before the prefix is there, so it cannot tell whether bin/c++ exists.
        provided = {"cc": chain.cc or "bin/cc", "c++": chain.cxx or "bin/c++"}
        for name, path in provided.items() if chain.artifact else ():
            # A Makefile that says gcc must not get the host's, which is not in the key.
            twin = "gcc" if name == "cc" else "g++"
            commands[name] = commands[twin] = (str(self.prefix / path),)
        return UnitToolchain(self.compilers, commands, options)

    @cached_property
    def cross(self) -> CrossEnv | None:
        if not self.tools.cross:
            return None
        given = self.table.build.toolchain.cmake_file
        file = self.root / WORKSPACE / given if given else None
        folders = (self.root, self.prefix, self.programs, self.compilers)
        names = self._compiler_names
        return CrossEnv(
            self.tools.cross, *folders, file, self.tools.commands, (names["CC"], names["CXX"])
        )

    @cached_property
    def paths(self) -> PathMap:
        return PathMap(self.root)

    @property
    def provided_compilers(self) -> dict[str, str]:
        """Their paths in the prefix. An artifact need not have a C++ compiler."""
        chain = self.table.build.toolchain
        if not chain.artifact:
            return {}
        cxx = chain.cxx or ("bin/c++" if (self.prefix / "bin/c++").exists() else None)
        return {"cc": chain.cc or "bin/cc", **({"c++": cxx} if cxx else {})}
