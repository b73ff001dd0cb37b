"""Finds the projects in a folder, and reads which packages each provides and requires.

Build files are matched against patterns and never run, so a name in a variable is missed.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli

from tasks.recipes import BUILD_FILES, system_of
from tasks.recipes.prefix import PYTHON_PACKAGES
from topology.model.artifacts import Build, System

_MAX_DEPTH = 4
_MAX_FILE_BYTES = 1 << 20
_BUILD_DIR_MARKERS = ("CMakeCache.txt", "meson-private", "config.status", "pyvenv.cfg")

_CMAKE_CALL = re.compile(
    r"(?i)\b(find_package|find_dependency|pkg_check_modules|pkg_search_module|project)\s*\(([^()]*)"
)
_CMAKE_COMMENT = re.compile(r'(?s)("(?:[^"\\]|\\.)*")|#\[(=*)\[.*?(?:\]\2\]|\Z)|#[^\n]*')
_LINE_COMMENT = re.compile(r"(?m)(?:^|(?<=\s))(?:#|dnl\b).*")
_PACKAGE_FILE = re.compile(r"(?<![\w.+}@-])([\w.+-]+?)(?:Config\.cmake|-config\.cmake|\.pc)\b")
_MODULE = re.compile(r"(?<![\w.+${(/@-])[A-Za-z][\w.+-]*")
_PKG_KEYWORD = re.compile(r"REQUIRED|QUIET|NO_CMAKE_\w+|IMPORTED_TARGET|GLOBAL|STATIC")
_MESON_PROVIDES = re.compile(r"\b(?:project\s*\(|filebase\s*:)\s*'([^']+)'")
_MESON_REQUIRES = re.compile(r"\bdependency\s*\(\s*'([^']+)'([^()]*)")
_AUTOCONF_PROVIDES = re.compile(r"AC_INIT\(\s*\[?([\w.+-]+)")
_AUTOCONF_REQUIRES = re.compile(r"PKG_CHECK_MODULES\([^,()]*,([^,()]*)")
_PKG_CONFIG_RUN = re.compile(r"(?:pkg-config|PKG_CONFIG[)}]?)((?: +[\w.+=-]+)+)")
_FORTRAN_SOURCE = re.compile(r"(?i).+\.(f|for|f\d\d)")
_ENABLES_FORTRAN = re.compile(
    r"(?i)\b(?:project|enable_language|add_languages)\s*\([^()]*\bfortran\b"
    r"|\bAC_PROG_F(?:C|77)\b|\$[({]F(?:C|77)[)}]|\bgfortran\b"
)

_CMAKE_TEST = re.compile(r"(?i)\b(?:add_test|gtest_add_tests|\w+_discover_tests)\s*\(")
_CMAKE_TEST_OPTION = re.compile(
    r'(?i)\boption\s*\(\s*((?:\w+_)?TEST(?:S|ING))\s+"[^"]*"\s*'
    r"(?:(ON|TRUE|YES|1)|OFF|FALSE|NO|0)?\s*\)"
)
_NEGATION = re.compile(r"(?i)(?:^|_)(?:NO|WITHOUT|DISABLE|SKIP|EXCLUDE)_")
_MESON_TEST = """trap 'cp meson-logs/testlog.junit.xml "$ROCK_JUNIT"' EXIT; meson test -v"""
_MAKE_TEST = re.compile(r"(?m)^(check|test)[ \t]*:(?!=)")


@dataclass
class Project:
    path: str
    system: System
    provides: set[str] = field(default_factory=set)
    requires: dict[str, bool] = field(default_factory=dict)
    """Each package that the project searches for: True if required, False if optional."""
    target_option: str | None = None
    """The CMake option that sets the GPU targets."""
    suite: dict[str, Any] = field(default_factory=dict)
    """The table of a suite that runs the project's own tests, if it has any."""
    test_option: tuple[str, bool] | None = None
    """The CMake option and value that build the tests, if they are off by default."""
    uses_fortran: bool = False

    def require(self, name: str, required: bool = True) -> None:
        if _MODULE.fullmatch(name):
            self.requires[name] = required or self.requires.get(name, False)


def find_projects(root: Path) -> list[Project]:
    """The topmost projects below a folder. With none below, the folder may itself be one."""
    folders = list(_projects_below(root, _MAX_DEPTH)) or [root]
    found = ((folder, _system(folder)) for folder in folders)
    return [_read(root, folder, system) for folder, system in found if system]


def mentions_external_project(root: Path) -> bool:
    """True if a folder is a CMake project that may be a super-build. Only CMake can tell."""
    files = (each for each in _files(root) if each.name.endswith(("CMakeLists.txt", ".cmake")))
    return (root / "CMakeLists.txt").is_file() and any(
        re.search(r"(?i)ExternalProject_Add\s*\(", _text(file)) for file in files
    )


def _children(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [
            each
            for each in sorted(folder.iterdir())
            if os.path.isdir(each) and not each.is_symlink() and not each.name.startswith(".")
            # A source may have been configured in place.
            if not any(os.path.exists(each / name) for name in _BUILD_DIR_MARKERS)
            or any(os.path.exists(each / name) for name in ("CMakeLists.txt", "configure"))
        ]
    return []


def _projects_below(folder: Path, depth: int) -> Iterator[Path]:
    for child in _children(folder) if depth else ():
        if _system(child) and not (_system(child) == "make" and _system(folder)):
            yield child
        else:
            yield from _projects_below(child, depth - 1)


def _system(folder: Path) -> System | None:
    """A build file without `project()` is only a part of another."""

    def stands_alone(name: str) -> bool:
        if name in ("CMakeLists.txt", "meson.build"):
            return bool(re.search(r"(?im)^[ \t]*project\s*\(", _text(folder / name)))
        return os.path.isfile(folder / name)

    return system_of(Build(), stands_alone)


def _text(file: Path) -> str:
    with suppress(OSError):
        if file.is_file():
            with file.open(encoding="utf-8-sig", errors="replace") as opened:
                return opened.read(_MAX_FILE_BYTES)
    return ""


def _files(top: Path) -> Iterator[Path]:
    folders = [top]
    for folder in folders:
        folders += _children(folder)
        with suppress(OSError):
            yield from sorted(folder.iterdir())


def _read(root: Path, folder: Path, system: System) -> Project:
    project = Project(folder.relative_to(root).as_posix(), system, {folder.name})
    files = list(_files(folder))
    for file in files:
        name = file.name
        project.suite = project.suite or _suite(system, file, folder)
        if name.endswith(".in"):
            project.provides.update(_PACKAGE_FILE.findall(name))
        elif system in ("cmake", "python") and name.endswith(("CMakeLists.txt", ".cmake")):
            _read_cmake(project, _text(file), file.parent == folder)
        elif system in ("meson", "python") and name == "meson.build":
            _read_meson(project, _LINE_COMMENT.sub("", _text(file)), file.parent == folder)
        elif system == "autotools" and name in ("configure.ac", "configure.in"):
            _read_autoconf(project, _LINE_COMMENT.sub("", _text(file)))
        elif system == "make" and name.lower().endswith(("makefile", ".mk")):
            _read_shell(project, _LINE_COMMENT.sub("", _text(file)))
    if system == "python":
        _read_pyproject(project, _text(folder / "pyproject.toml"))
    if any(_FORTRAN_SOURCE.fullmatch(file.name) for file in files):
        scripts = (_text(f) for f in files if f.name in (*BUILD_FILES, "configure.in"))
        project.uses_fortran = any(_ENABLES_FORTRAN.search(each) for each in scripts)
    return project


def _suite(system: System, file: Path, top: Path) -> dict[str, Any]:
    """The suite that runs the tests that a file declares."""

    def search(pattern: str | re.Pattern[str]) -> re.Match[str] | None:
        return re.search(pattern, _LINE_COMMENT.sub("", _text(file)))

    name = file.name
    if system == "cmake" and name == "CMakeLists.txt" and search(_CMAKE_TEST):
        return {"runner": "ctest", "tree": "build"}
    if system == "meson" and name == "meson.build" and search(r"(?m)^\s*test\s*\("):
        return {"command": _MESON_TEST, "report": "junit", "tree": "build"}
    if system == "autotools" and name == "Makefile.am" and search(r"(?m)^\s*TESTS\s*\+?="):
        return {"command": "make -k check", "report": "automake", "tree": "build"}
    if system == "python" and re.fullmatch(r"test_.*\.py|.*_test\.py", name):
        return _pytest_suite(file, top)
    # automake's own Makefile.in has a `check` goal whether or not there are tests.
    if file.parent == top and not file.with_name("Makefile.am").exists():
        if system == "autotools" and name == "Makefile.in" and (goal := search(_MAKE_TEST)):
            return {"command": f"make {goal[1]}", "tree": "build"}
        if system == "make" and name.lower().endswith("makefile") and (goal := search(_MAKE_TEST)):
            return {"command": f'make -C "$ROCK_SOURCE" {goal[1]}', "tree": "build"}
    return {}


def _pytest_suite(file: Path, top: Path) -> dict[str, Any]:
    """The tests must import the installed package: the source has no extension modules."""
    folders = (each for each in reversed(file.parents) if top in each.parents)
    package = next((each.name for each in folders if (each / "__init__.py").is_file()), None)
    if package and "test" not in file.relative_to(top).parts[0] + package:
        # These tests are installed with the package that holds them.
        return {"runner": "pytest", "directory": PYTHON_PACKAGES, "args": [package]}
    return {"runner": "pytest", "args": ["--import-mode=append"]}


def _read_cmake(project: Project, text: str, is_top: bool) -> None:
    text = _CMAKE_COMMENT.sub(lambda found: found[1] or "", text)
    for line in re.findall(r"(?i)\b(?:install|configure_package_config_file)\s*\([^()]*", text):
        project.provides.update(_PACKAGE_FILE.findall(line))
    if option := re.search(r"\b(?:AMD)?GPU_TARGETS\b", text):
        project.target_option = project.target_option or option[0]
    for name, is_on in _CMAKE_TEST_OPTION.findall(text) if is_top else ():
        if (wanted := not _NEGATION.search(name)) != bool(is_on):
            project.test_option = project.test_option or (name, wanted)
    for call, arguments in _CMAKE_CALL.findall(text):
        first, *rest = arguments.replace('"', " ").split() or [""]
        if call.lower().startswith("find"):
            project.require(first, "REQUIRED" in rest)
        elif call.lower().startswith("pkg"):
            for name in _MODULE.findall(" ".join(rest)):
                if not _PKG_KEYWORD.fullmatch(name):
                    project.require(name, "REQUIRED" in rest)
        elif is_top:
            project.provides.add(first)


def _read_meson(project: Project, text: str, is_top: bool) -> None:
    project.provides.update(_MESON_PROVIDES.findall(text) if is_top else ())
    if ".generate" in text:
        project.provides.update(re.findall(r"\b(?:shared_|static_)?library\s*\(\s*'([^']+)'", text))
    for name, rest in _MESON_REQUIRES.findall(text):
        project.require(name, not re.search(r"required\s*:(?!\s*true)", rest))


def _read_autoconf(project: Project, text: str) -> None:
    project.provides.update(_AUTOCONF_PROVIDES.findall(text))
    for name in _MODULE.findall(" ".join(_AUTOCONF_REQUIRES.findall(text))):
        project.require(name)
    _read_shell(project, text)


def _read_shell(project: Project, text: str) -> None:
    for arguments in _PKG_CONFIG_RUN.findall(text):
        for name in arguments.split() if " --" in arguments else ():
            project.require(name)


def _read_pyproject(project: Project, text: str) -> None:
    with suppress(ValueError, RecursionError, AttributeError, TypeError):
        tables = tomli.loads(text)
        own, system = tables.get("project", {}), tables.get("build-system", {})
        project.provides.add(str(own.get("name", "")))
        for line in (*system.get("requires", ()), *own.get("dependencies", ())):
            project.require(re.split(r"[^\w.-]", line)[0])
