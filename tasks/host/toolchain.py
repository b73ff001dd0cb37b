"""The host's programs that a build uses, and a fingerprint of what they are.

The fingerprint is of contents, never of paths or times, so equal machines share their results.
"""

import csv
import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from pathlib import Path

from tasks.capture import capture
from tasks.fs.batches import parallel_map
from tasks.fs.digests import digest_file, digest_value
from tasks.host.cross import FOR_BUILD, CrossTools, inspect_toolchain, programs_for
from tasks.statcache.cache import StatCache
from tasks.statcache.stat_set import StatSet
from topology.errors import RockError
from topology.model.artifacts import Artifact, System

COMPILERS = ("cc", "c++", "gcc", "g++")
FORTRAN = re.compile(r"(.+-)?(gfortran|flang(-new)?|amdflang|ifx|ifort|f77|f90|f95)(-\d+)?")
"""Names of Fortran compilers. Few builds need one, so only those that declare it get it."""
INTERPRETER = "interpreter"
"""The name of a `python` recipe's Python among the tools."""
PROVIDED_TO_PYTHON = ("build", "packaging", "pyproject_hooks", "setuptools", "tomli", "wheel")
"""All that a `python` recipe sees of the packages that are installed beside rock."""
BUNDLED = ("cmake", "ctest", "meson", "ninja", "patchelf")
HAS_SEED = "nvcc takes a seed"
"""In the fingerprint if nvcc has `--frandom-seed`, as recent releases do."""
_LAUNCHERS = ("ccache", "sccache", "distcc")
_COMMON = ("ar", "as", "ld", "make", "nm", "objcopy", "pkg-config", "ranlib", "strip")
_AUTOTOOLS = ("autoreconf", "autoconf", "automake", "libtoolize")
_DEFAULTS = {"cc": (("cc", "gcc"), ("clang",)), "c++": (("c++", "g++"), ("clang++",))}
_COMPILER_OPTION = re.compile(r"CMAKE_\w+_COMPILER(:\w+)?|CC|CXX|FC|F77")
_RUST = re.compile(r"cargo(-\w+)?|rust(c|doc|fmt|up)")
_WHERE_PYTHON_IS = "import os, sys; print(os.path.realpath(sys._base_executable))"
_HELPERS = ("cc1", "cc1plus", "lto1", "collect2", "as", "ld")
_LIBRARIES = ("libc.so.6", "libstdc++.so", "libgcc.a", "crt1.o")
_FORTRAN_HELPERS = ("f951",)
_FORTRAN_LIBRARIES = ("libgfortran.so", "libgfortran.spec")


@dataclass(frozen=True)
class Tools:
    commands: dict[str, tuple[str, ...]]
    """How to run each program, by the name that a build calls it."""
    fingerprint: dict[str, str]
    missing: tuple[str, ...]
    """Programs that were asked for by name and not found."""
    cross: CrossTools | None = None
    variables: dict[str, str] = field(default_factory=dict)
    """What a toolchain's proxy needs to find the real programs, since a build has its own HOME."""


def is_compiler(name: str) -> bool:
    return name in (*COMPILERS, FOR_BUILD["cc"], FOR_BUILD["c++"]) or bool(FORTRAN.fullmatch(name))


def find_tools(table: Artifact, root: Path, stat_cache: StatCache, system: System) -> Tools:
    """Compilers that an artifact provides are not looked for: they are in the prefix."""
    build, chain = table.build, table.build.toolchain
    asked: dict[str, list[str] | None] = dict.fromkeys(_COMMON)
    if not chain.artifact:
        asked |= dict.fromkeys(COMPILERS)
        asked["cc"] = _words(None if chain.host else chain.cc, stat_cache, "CC")
        asked["c++"] = _words(None if chain.host else chain.cxx, stat_cache, "CXX")
    if chain.host:
        asked |= {renamed: asked.get(name) for name, renamed in FOR_BUILD.items()}
        asked |= programs_for(chain, root)
    compilers = (v for k, v in build.options.items() if _COMPILER_OPTION.fullmatch(k))
    for tool in (*build.tools, chain.launcher, *compilers):
        if isinstance(tool, str) and tool and "${" not in tool:
            asked[os.path.basename(tool.split()[0])] = tool.split()[:1]
    if chain.cmake:
        asked["cmake"] = [chain.cmake]
    if system == "autotools" and _may_regenerate(table):
        asked |= dict.fromkeys(_AUTOTOOLS)
    if system == "python":
        asked[INTERPRETER] = [chain.python or sys.executable]
    folders = [each for each in (stat_cache.getenv("PATH") or "").split(os.pathsep) if each]
    question = ("programs", asked, folders, str(root), sys.executable)
    found = stat_cache.remembered(question, lambda stats: _Probe(root, folders, stats).run(asked))
    tools = Tools(*found)
    if variables := _proxy_variables(tools, stat_cache):
        fingerprint = tools.fingerprint | {"proxy settings": digest_value(variables)}
        tools = replace(tools, fingerprint=fingerprint, variables=variables)
    if not chain.host:
        return tools
    cross, parts = inspect_toolchain(chain, root, tools.commands, tools.fingerprint, stat_cache)
    return replace(tools, fingerprint=tools.fingerprint | parts, cross=cross)


def _proxy_variables(tools: Tools, stat_cache: StatCache) -> dict[str, str]:
    """The toolchain that rustup picks is in a build's footprint, with the settings that pick it."""
    rust = (each[0] for name, each in tools.commands.items() if _RUST.fullmatch(name))
    if not any(os.path.exists(Path(each).with_name("rustup")) for each in rust):
        return {}
    home = stat_cache.getenv("RUSTUP_HOME") or f"{stat_cache.getenv('HOME')}/.rustup"
    chosen = stat_cache.getenv("RUSTUP_TOOLCHAIN")
    return {"RUSTUP_HOME": home, **({"RUSTUP_TOOLCHAIN": chosen} if chosen else {})}


def _may_regenerate(table: Artifact) -> bool:
    """A release archive that is not patched comes with current build files."""
    if table.build.autoreconf is not None:
        return table.build.autoreconf
    source = table.source
    return not (source and (source.sha256 or source.sha512) and not source.patches)


def _words(chosen: str | None, stat_cache: StatCache, variable: str) -> list[str] | None:
    """A launcher is left out: a build has its own, or none."""
    words = [chosen] if chosen else shlex.split(stat_cache.getenv(variable) or "")
    return [each for each in words if os.path.basename(each) not in _LAUNCHERS] or None


def bundled(program: str) -> str:
    """A program of a Python package that rock depends on."""
    if program in ("cmake", "ctest"):
        return os.path.join(import_module("cmake").CMAKE_BIN_DIR, program)
    return _installed_by(program)


@cache
def _installed_by(package: str) -> str:
    for found in import_module("importlib.metadata").distributions(name=package):
        # `found.files` would make a path of each of Meson's thousands of files.
        for script, *_ in csv.reader((found.read_text("RECORD") or "").splitlines()):
            if f"/{script}".endswith(f"/bin/{package}") and os.path.isfile(
                found.locate_file(script)
            ):
                return os.path.normpath(str(found.locate_file(script)))
    raise RockError(
        f"the {package} that is installed with rock is not there",
        "install rock again, with its dependencies, in a virtual environment",
    )


def _is_the_program(path: str) -> bool:
    """A link to ccache named `cc` would look for the next `cc`, and find rock's wrapper."""
    real = os.path.basename(os.path.realpath(path))
    disguised = real in _LAUNCHERS and real != os.path.basename(path)
    return os.path.isfile(path) and os.access(path, os.X_OK) and not disguised


class _Probe:
    def __init__(self, root: Path, folders: list[str], stats: StatSet) -> None:
        self._root = root
        self._folders = folders
        self._stats = stats
        self._digests: dict[str, str] = {}
        self._compilers: dict[tuple[str, ...], str] = {}

    def run(
        self, asked: dict[str, list[str] | None]
    ) -> tuple[dict[str, tuple[str, ...]], dict[str, str], tuple[str, ...]]:
        commands: dict[str, tuple[str, ...]] = {name: (bundled(name),) for name in BUNDLED}
        missing = []
        for name, words in asked.items():
            plain = name.removesuffix("-for-build")
            choices = [words[:1]] if words else _DEFAULTS.get(plain, [[plain]])
            if path := next(filter(None, map(self._which, choices)), None):
                commands[name] = (path, *(words or [])[1:])
            elif words:
                missing.append(words[0])
        fingerprint = {
            # A project sees its compiler's name, and may act on it.
            name: digest_value([self._compiler(name, command), os.path.basename(command[0])])
            if is_compiler(name)
            else self._content(command[0])
            for name, command in commands.items()
            if name not in ("meson", "ctest")
        }
        if "nvcc" in commands and "--frandom-seed" in self._ask([*commands["nvcc"], "--help"]):
            fingerprint[HAS_SEED] = "yes"
        # Meson's launcher holds only the path of a Python.
        self._stats.stat(commands["meson"][0])
        fingerprint["meson"] = import_module("importlib.metadata").version("meson")
        fingerprint["libc"] = digest_value(sorted(map(self._content, self._loads("/bin/sh"))))
        if INTERPRETER in commands:
            commands[INTERPRETER], fingerprint[INTERPRETER] = self._python(commands[INTERPRETER])
        return commands, fingerprint, tuple(missing)

    def _python(self, command: tuple[str, ...]) -> tuple[tuple[str], str]:
        """The interpreter behind a shim or a virtual environment, and the packages it gets."""
        program = self._ask([*command, "-Ic", _WHERE_PYTHON_IS]) or command[0]
        provided = list(map(import_module("importlib.metadata").distribution, PROVIDED_TO_PYTHON))
        for folder in {str(each.locate_file("")) for each in provided}:
            self._stats.stat(folder)
        contents = sorted(map(self._content, [program, *self._loads(program)]))
        return (program,), digest_value([contents, [each.version for each in provided]])

    def _which(self, names: Sequence[str]) -> str | None:
        for folder in self._folders if "/" not in names[0] else [""]:
            for name in names:
                path = os.path.normpath(self._root / folder / name)
                if self._stats.stat(path) and _is_the_program(path):
                    return path
        return None

    def _content(self, path: str) -> str:
        self._stats.stat(path)
        real = os.path.realpath(path)
        if real not in self._digests:
            self._digests[real] = digest_file(real)
        return self._digests[real]

    def _compiler(self, name: str, command: tuple[str, ...]) -> str:
        """A driver is a small part of a compiler, and may be a script that wraps another."""
        identity = (os.path.realpath(command[0]), *command[1:])
        if identity not in self._compilers:
            helpers = [*_HELPERS, *(() if name in COMPILERS else _FORTRAN_HELPERS)]
            libraries = [*_LIBRARIES, *(() if name in COMPILERS else _FORTRAN_LIBRARIES)]
            questions = [f"-print-prog-name={each}" for each in helpers]
            questions += (f"-print-file-name={each}" for each in libraries)
            said, *answers = parallel_map(
                self._ask, ([*command, each] for each in ("--version", *questions))
            )
            version, names = said.partition("\n")[0], answers[: len(helpers)]
            programs = [command[0], *filter(None, (self._which([each]) for each in names if each))]
            programs += filter(None, (self._which([w]) for w in command[1:] if w[0] != "-"))
            answers = answers[len(helpers) :]
            files = [*programs, *filter(os.path.isabs, answers), *self._loads(*programs)]
            contents = sorted({self._content(each) for each in files if os.path.isfile(each)})
            # The first word of the version is the name that the compiler was called by.
            self._compilers[identity] = digest_value([version.split()[1:], command[1:], contents])
        return self._compilers[identity]

    def _loads(self, *programs: str) -> Iterable[str]:
        return re.findall(r"=> (/.*) \(0x", self._ask(["ldd", *programs]))

    def _ask(self, command: list[str]) -> str:
        path = os.pathsep.join([*self._folders, os.defpath])
        variables = {"PATH": path, "LC_ALL": "C", "HOME": os.path.expanduser("~")}
        try:
            done = capture(command, env=variables)
        except OSError:
            return ""
        return os.fsdecode(done.stdout).strip()
