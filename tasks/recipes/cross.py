"""Tells CMake, Meson, autotools and pkg-config about the host of a cross build.

The plain names `cc`, `ar` and so on mean the host's tools, so a script or a Makefile gets them too.
"""

import os
import platform
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from glob import glob
from pathlib import Path

from tasks.fs.synced_dir import SOURCE_DATE_EPOCH
from tasks.host.cross import FOR_BUILD, CrossTools
from tasks.host.emulator import write_emulator
from tasks.recipes.prefix import library_folders, search_paths
from topology.model.machines import family_of, processor_of

TOOL_PREFIX = "tools"
"""The folder of a unit that holds its dependencies for the build machine."""

_PKG_CONFIG_FILES = (
    "usr/share/pkgconfig/*.pc",
    "usr/lib*/pkgconfig/*.pc",
    "usr/lib/*/pkgconfig/*.pc",
)
_ABSOLUTE_PATH = re.compile(rb"(?m)(^\w+\s*=\s*|\s-[IL]\s*|\s-isystem\s*)(?=/)")
# The user's file comes first, and must not choose what rock would then replace without a word.
_USER_FILE = """\
unset(CMAKE_C_COMPILER)
unset(CMAKE_CXX_COMPILER)
include({file})
function(rock_require variable expected key)
  if("${{${{variable}}}}" STREQUAL "" OR "${{${{variable}}}}" STREQUAL "$CACHE{{${{variable}}}}")
    return()
  endif()
  get_filename_component(found "${{${{variable}}}}" PROGRAM)
  if(IS_DIRECTORY "${{${{variable}}}}")
    set(found "${{${{variable}}}}")
  endif()
  get_filename_component(found "${{found}}" REALPATH)
  get_filename_component(folder "${{found}}" DIRECTORY)
  if(NOT found STREQUAL expected AND NOT folder STREQUAL {wrappers})
    message(FATAL_ERROR "cmake_file differs: set toolchain.${{key}} to ${{${{variable}}}}")
  endif()
endfunction()
rock_require(CMAKE_C_COMPILER {cc} cc)
rock_require(CMAKE_CXX_COMPILER {cxx} cxx)
rock_require(CMAKE_SYSROOT {sysroot} sysroot)
"""


@dataclass(frozen=True)
class CrossEnv:
    tools: CrossTools
    root: Path
    prefix: Path
    programs: Path
    compilers: Path
    cmake_file: Path | None
    """The user's toolchain file."""
    commands: Mapping[str, tuple[str, ...]]
    """The real programs, by the names that a build calls them."""
    compiler_names: tuple[str, str]
    """Those of the wrappers of the C and C++ compilers."""

    def _real(self, name: str) -> str:
        return self.commands.get(name, ("",))[0]

    @property
    def tool_prefix(self) -> Path:
        return self.root / TOOL_PREFIX

    @property
    def meson_file(self) -> Path:
        return self.programs / "cross.ini"

    @property
    def _toolchain_file(self) -> Path:
        return self.programs / "toolchain.cmake"

    @property
    def _emulator(self) -> Path:
        return self.programs / "rock-emulator"

    @property
    def _pkg_config_for_build(self) -> Path:
        return self.programs / "pkg-config-for-build"

    @property
    def configure_arguments(self) -> list[str]:
        """Without `--build`, the outcome would depend on whether the kernel runs foreign code."""
        return [f"--build={platform.machine()}-linux-gnu", f"--host={self.tools.host}"]

    def variables(self, system_path: tuple[str, ...]) -> dict[str, str]:
        """These replace those of a native build."""
        for_build = search_paths(self.tool_prefix)
        # The prefix's programs are the host's, but its scripts, such as xml2-config, are wanted.
        path = [self.compilers, self.tool_prefix / "bin", self.programs, self.prefix / "bin"]
        python = [*for_build["PYTHONPATH"], *search_paths(self.prefix)["PYTHONPATH"]]
        return {
            "PATH": os.pathsep.join([*map(str, path), *system_path]),
            "PYTHONPATH": os.pathsep.join(python),
            "LD_LIBRARY_PATH": os.pathsep.join(library_folders(self.tool_prefix)),
            "ACLOCAL_PATH": f"{self.prefix}/share/aclocal:{self.tool_prefix}/share/aclocal",
            "CC_FOR_BUILD": FOR_BUILD["cc"],
            "CXX_FOR_BUILD": FOR_BUILD["c++"],
            "AR_FOR_BUILD": FOR_BUILD["ar"],
            "PKG_CONFIG": "pkg-config",
            "PKG_CONFIG_FOR_BUILD": str(self._pkg_config_for_build),
            "PKG_CONFIG_LIBDIR": str(self.programs / "pkgconfig"),
            "PKG_CONFIG_PATH_FOR_BUILD": os.pathsep.join(for_build["PKG_CONFIG_PATH"]),
            "CMAKE_TOOLCHAIN_FILE": str(self._toolchain_file),
            "ROCK_HOST": self.tools.host,
            "ROCK_TOOLS": str(self.tool_prefix),
            **({"ROCK_EMULATOR": self._emulator.name} if self.tools.emulator else {}),
        }

    def compiler_settings(
        self, for_build: bool, system_path: tuple[str, ...]
    ) -> tuple[str, list[str]]:
        """The first line of a compiler's wrapper, and the flags that it adds to a link."""
        if not for_build:
            # A cross linker ignores LD_LIBRARY_PATH when it looks for what a library needs.
            folders = library_folders(self.prefix)
            return "", [
                f for each in folders for f in (f"-L{each}", "-Xlinker", f"-rpath-link={each}")
            ]
        include = shlex.quote(f"{self.tool_prefix}/include")
        # GCC finds `as` and `ld` on PATH, where those names mean the host's.
        settings = f"PATH={os.pathsep.join(system_path)} C_INCLUDE_PATH={include}"
        folders = library_folders(self.tool_prefix)
        return f"export {settings} CPLUS_INCLUDE_PATH={include}", [f"-L{e}" for e in folders]

    def write_files(self) -> None:
        if self.tools.emulator:
            write_emulator(self._emulator, self.tools, self.prefix, library_folders(self.prefix))
        for name in ("gcc", "g++"):
            if not (link := self.compilers / f"{self.tools.host}-{name}").exists():
                link.symlink_to(name)
        own = 'env -u PKG_CONFIG_LIBDIR PKG_CONFIG_PATH="$PKG_CONFIG_PATH_FOR_BUILD"'
        program = shlex.quote(self._real("pkg-config") or "pkg-config")
        self._pkg_config_for_build.write_bytes(
            os.fsencode(f'#!/bin/sh\nexec {own} {program} "$@"\n')
        )
        self._pkg_config_for_build.chmod(0o755)
        self._copy_pkg_config_files()
        for file, text in ((self._toolchain_file, self._cmake()), (self.meson_file, self._meson())):
            file.write_bytes(os.fsencode(text))
            # Otherwise Ninja would configure again each time that rock writes them.
            os.utime(file, (SOURCE_DATE_EPOCH, SOURCE_DATE_EPOCH))

    def _copy_pkg_config_files(self) -> None:
        """`PKG_CONFIG_SYSROOT_DIR` would also put the sysroot before the paths of the prefix."""
        sysroot, folder = self.tools.sysroot, self.programs / "pkgconfig"
        folder.mkdir()
        start = os.fsencode(sysroot).replace(b" ", b"\\ ")
        for pattern in _PKG_CONFIG_FILES if sysroot else ():
            for file in (Path(sysroot, each) for each in sorted(glob(pattern, root_dir=sysroot))):
                if file.is_file():
                    text = _ABSOLUTE_PATH.sub(lambda found: found[1] + start, file.read_bytes())
                    (folder / file.name).write_bytes(text)

    def _cmake(self) -> str:
        tools = self.tools
        system = {
            "CMAKE_SYSTEM_NAME": "Windows" if tools.is_windows else "Linux",
            "CMAKE_SYSTEM_PROCESSOR": processor_of(tools.host),
            "CMAKE_FIND_ROOT_PATH_MODE_PROGRAM": "NEVER",
            **{f"CMAKE_FIND_ROOT_PATH_MODE_{k}": "ONLY" for k in ("LIBRARY", "INCLUDE", "PACKAGE")},
        }
        programs = {
            "CMAKE_C_COMPILER": self.compilers / "cc",
            "CMAKE_CXX_COMPILER": self.compilers / "c++",
            **({"CMAKE_RC_COMPILER": self.programs / "windres"} if tools.is_windows else {}),
            **({"CMAKE_CROSSCOMPILING_EMULATOR": self._emulator} if tools.emulator else {}),
        }
        # A path below a root is searched as it is, so the unit's folder admits prefix and source.
        roots = " ".join(_bracketed(each) for each in (str(self.root), tools.system_root) if each)
        return "\n".join(
            [
                *(f"set({name} {value})" for name, value in system.items()),
                self._include_user_file(),
                *(f"set({name} {_bracketed(value)})" for name, value in programs.items()),
                # Only Ninja's commands get the wrappers after CMake has seen the real compilers.
                'if(CMAKE_GENERATOR STREQUAL "Ninja")',
                *(f"  set({name} {_bracketed(value)})" for name, value in self._real_compilers()),
                "endif()",
                *(
                    f'set(CMAKE_{name.upper()} {_bracketed(self._real(name))} CACHE FILEPATH "")'
                    for name in ("ar", "nm", "objcopy", "objdump", "ranlib", "strip")
                    if self._real(name)
                ),
                f"list(INSERT CMAKE_FIND_ROOT_PATH 0 {roots})",
                # CMake looks for a program in each prefix itself, and before it looks on PATH.
                f"list(INSERT CMAKE_PREFIX_PATH 0 {_bracketed(self.tool_prefix / 'bin')})",
                f"list(APPEND CMAKE_IGNORE_PREFIX_PATH {_bracketed(self.tool_prefix)})\n",
            ]
        )

    def _real_compilers(self) -> Iterator[tuple[str, str]]:
        for language, name in (("C", "cc"), ("CXX", "c++")):
            if self._real(name):
                yield f"CMAKE_{language}_COMPILER", self._real(name)
            if f"--target={self.tools.host}" in self.commands.get(name, ()):
                yield f"CMAKE_{language}_COMPILER_TARGET", self.tools.host

    def _include_user_file(self) -> str:
        if not self.cmake_file:
            return ""
        paths = (self._real("cc"), self._real("c++"), self.tools.sysroot, self.compilers)
        cc, cxx, sysroot, wrappers = (_bracketed(p and os.path.realpath(p)) for p in paths)
        file = _bracketed(self.cmake_file)
        return _USER_FILE.format(file=file, cc=cc, cxx=cxx, sysroot=sysroot, wrappers=wrappers)

    def _meson(self) -> str:
        tools = self.tools
        # A cross compiler ignores LIBRARY_PATH, and Meson puts any other folder into the RPATH.
        libraries = [f"-B{each}/" for each in library_folders(self.prefix)]
        names = ("ar", "cmake", "objcopy", "pkg-config", "strip", *["windres"] * tools.is_windows)
        binaries = {
            "c": [self.compiler_names[0], *libraries],
            "cpp": [self.compiler_names[1], *libraries],
            **{name: [f"{self.programs}/{name}"] for name in names},
            **({"exe_wrapper": [str(self._emulator)]} if tools.emulator else {}),
        }
        machine = {
            "system": "windows" if tools.is_windows else "linux",
            "cpu_family": family_of(tools.host),
            "cpu": processor_of(tools.host),
            "endian": tools.endian,
        }
        return "\n".join(
            [
                "[binaries]",
                *(f"{k} = [{', '.join(map(_meson_string, v))}]" for k, v in binaries.items()),
                "[host_machine]",
                *(f"{name} = '{value}'" for name, value in machine.items()),
                "[properties]",
                "needs_exe_wrapper = true\n",
            ]
        )


def _bracketed(text: str | Path) -> str:
    return f"[====[{text}]====]"


def _meson_string(text: str) -> str:
    return f"'''{text}'''"
