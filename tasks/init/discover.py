"""Finds the projects in a folder, and reads from their build files what they offer and look for.

It matches patterns and runs nothing, so a name that a variable holds is missed.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import tomli

from tasks.recipes import system_of
from topology.model.artifacts import Build, System

_DEEPEST = 4
_LONGEST_FILE = 1 << 20
_NOT_SOURCES = ("CMakeCache.txt", "meson-private", "config.status", "pyvenv.cfg")

_CMAKE_CALL = re.compile(
    r"(?i)\b(find_package|find_dependency|pkg_check_modules|pkg_search_module|project)\s*\(([^()]*)"
)
_CMAKE_COMMENT = re.compile(r'(?s)("(?:[^"\\]|\\.)*")|#\[(=*)\[.*?(?:\]\2\]|\Z)|#[^\n]*')
_LINE_COMMENT = re.compile(r"(?m)(?:^|(?<=\s))(?:#|dnl\b).*")
_PACKAGE_FILE = re.compile(r"(?<![\w.+}@-])([\w.+-]+?)(?:Config\.cmake|-config\.cmake|\.pc)\b")
_MODULE = re.compile(r"(?<![\w.+${(/@-])[A-Za-z][\w.+-]*")
_PKG_KEYWORD = re.compile(r"REQUIRED|QUIET|NO_CMAKE_\w+|IMPORTED_TARGET|GLOBAL|STATIC")
_MESON_OFFERS = re.compile(r"\b(?:project\s*\(|filebase\s*:)\s*'([^']+)'")
_MESON_WANTS = re.compile(r"\bdependency\s*\(\s*'([^']+)'([^()]*)")
_AUTOCONF_OFFERS = re.compile(r"AC_INIT\(\s*\[?([\w.+-]+)")
_AUTOCONF_WANTS = re.compile(r"PKG_CHECK_MODULES\([^,()]*,([^,()]*)")
_PKG_CONFIG_RUN = re.compile(r"(?:pkg-config|PKG_CONFIG[)}]?)((?: +[\w.+=-]+)+)")


@dataclass
class Project:
    path: str
    system: System
    offers: set[str] = field(default_factory=set)
    wants: dict[str, bool] = field(default_factory=dict)
    """Each package that it looks for, and whether it says that it cannot do without."""
    target_option: str | None = None
    """The CMake option through which it takes GPU targets."""

    def want(self, name: str, required: bool = True) -> None:
        if _MODULE.fullmatch(name):
            self.wants[name] = required or self.wants.get(name, False)


def survey(root: Path) -> list[Project]:
    """The topmost projects below a folder. With none below, the folder may itself be one."""
    folders = list(_projects_below(root, _DEEPEST)) or [root]
    found = ((folder, _system(folder)) for folder in folders)
    return [_read(root, folder, system) for folder, system in found if system]


def _children(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [
            each
            for each in sorted(folder.iterdir())
            if os.path.isdir(each) and not each.is_symlink() and not each.name.startswith(".")
            # A source may have been configured in place.
            if not any(os.path.exists(each / sign) for sign in _NOT_SOURCES)
            or any(os.path.exists(each / sign) for sign in ("CMakeLists.txt", "configure"))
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
                return opened.read(_LONGEST_FILE)
    return ""


def _files(top: Path) -> Iterator[Path]:
    folders = [top]
    for folder in folders:
        folders += _children(folder)
        with suppress(OSError):
            yield from sorted(folder.iterdir())


def _read(root: Path, folder: Path, system: System) -> Project:
    project = Project(folder.relative_to(root).as_posix(), system, {folder.name})
    for file in _files(folder):
        name = file.name
        if name.endswith(".in"):
            project.offers.update(_PACKAGE_FILE.findall(name))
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
    return project


def _read_cmake(project: Project, text: str, is_top: bool) -> None:
    text = _CMAKE_COMMENT.sub(lambda found: found[1] or "", text)
    for line in re.findall(r"(?i)\b(?:install|configure_package_config_file)\s*\([^()]*", text):
        project.offers.update(_PACKAGE_FILE.findall(line))
    if option := re.search(r"\b(?:AMD)?GPU_TARGETS\b", text):
        project.target_option = project.target_option or option[0]
    for call, arguments in _CMAKE_CALL.findall(text):
        first, *rest = arguments.replace('"', " ").split() or [""]
        if call.lower().startswith("find"):
            project.want(first, "REQUIRED" in rest)
        elif call.lower().startswith("pkg"):
            for name in _MODULE.findall(" ".join(rest)):
                if not _PKG_KEYWORD.fullmatch(name):
                    project.want(name, "REQUIRED" in rest)
        elif is_top:
            project.offers.add(first)


def _read_meson(project: Project, text: str, is_top: bool) -> None:
    project.offers.update(_MESON_OFFERS.findall(text) if is_top else ())
    if ".generate" in text:
        project.offers.update(re.findall(r"\b(?:shared_|static_)?library\s*\(\s*'([^']+)'", text))
    for name, rest in _MESON_WANTS.findall(text):
        project.want(name, not re.search(r"required\s*:(?!\s*true)", rest))


def _read_autoconf(project: Project, text: str) -> None:
    project.offers.update(_AUTOCONF_OFFERS.findall(text))
    for name in _MODULE.findall(" ".join(_AUTOCONF_WANTS.findall(text))):
        project.want(name)
    _read_shell(project, text)


def _read_shell(project: Project, text: str) -> None:
    for arguments in _PKG_CONFIG_RUN.findall(text):
        for name in arguments.split() if " --" in arguments else ():
            project.want(name)


def _read_pyproject(project: Project, text: str) -> None:
    with suppress(ValueError, RecursionError, AttributeError, TypeError):
        tables = tomli.loads(text)
        own, system = tables.get("project", {}), tables.get("build-system", {})
        project.offers.add(str(own.get("name", "")))
        for line in (*system.get("requires", ()), *own.get("dependencies", ())):
            project.want(re.split(r"[^\w.-]", line)[0])
