"""Runs the suites of a cross build under the profile's emulator."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from tasks.fs.digests import digest_value
from tasks.fs.files import empty_folder
from tasks.host import emulator
from tasks.host.cross import EMULATOR, CrossTools
from tasks.host.toolchain import Tools, find_tools
from tasks.recipes.prefix import library_folders
from tasks.statcache.cache import StatCache
from tasks.steps.step import StepFailed
from topology.model.artifacts import Artifact, Build

# The compilers' fingerprints cover the C and C++ libraries that programs load.
_IN_KEY = ("host", EMULATOR, "emulator arguments", "sysroot", "cc", "c++")
# CMake adds the emulator only to a test whose command is a target. This adds it to the others.
_ADD_TEST = """\
function(add_test)
  set(code "")
  math(EXPR last "${{ARGC}} - 1")
  foreach(index RANGE ${{last}})
    string(APPEND code " \\"\\${{ARGV${{index}}}}\\"")
    if(index EQUAL 0)
      get_filename_component(program "${{ARGV1}}" ABSOLUTE BASE_DIR "${{CMAKE_CURRENT_LIST_DIR}}")
      if(EXISTS "${{program}}" AND NOT IS_DIRECTORY "${{program}}")
        file(READ "${{program}}" header LIMIT {size} HEX)
        if(header MATCHES "{windows}" OR (header MATCHES "{elf}" AND NOT header MATCHES "{native}"))
          set(ARGV1 "${{program}}")
          string(APPEND code [====[ [===[{script}]===]]====])
        endif()
      endif()
    endif()
  endforeach()
  cmake_language(EVAL CODE "_add_test(${{code}})")
endfunction()
"""


def _tools(table: Artifact, root: Path, stat_cache: StatCache) -> Tools | None:
    chain = table.build.toolchain
    if not chain.host:
        return None
    return find_tools(Artifact(build=Build(toolchain=chain)), root, stat_cache, "script")


def emulator_parts(table: Artifact, root: Path, stat_cache: StatCache) -> dict[str, str]:
    """What a cross build adds to the key of a suite."""
    if not (tools := _tools(table, root, stat_cache)):
        return {}
    return {"the emulated host": digest_value([tools.fingerprint.get(each) for each in _IN_KEY])}


def find_emulator(table: Artifact, root: Path, stat_cache: StatCache) -> CrossTools | None:
    """None for a native build. Under `--from`, nothing has checked this machine's tools yet."""
    tools = _tools(table, root, stat_cache)
    cross = tools.cross if tools else None
    if cross and not (cross.emulator and cross.system_root):
        raise StepFailed(
            f"this machine cannot run programs for {cross.host}",
            "install the profile's emulator, and its compiler or sysroot for the C library",
        )
    return cross


@dataclass(frozen=True)
class Emulation:
    """The scripts through which one shard starts the host's programs."""

    cross: CrossTools
    folder: Path
    """First on the suite's `PATH`."""
    prefix: Path
    build_prefix: Path | None
    """For a suite of the build tree, whose programs have no final RUNPATH: the build's prefix."""

    @property
    def script(self) -> Path:
        return self.folder / "rock-emulator"

    def write_scripts(self) -> None:
        """Each program in the prefix's `bin` can then be run by its name, without `.exe` too."""
        empty_folder(self.folder)
        libraries = library_folders(self.build_prefix) if self.build_prefix else []
        emulator.write_emulator(
            self.script, self.cross, self.build_prefix or self.prefix, libraries
        )
        for program in filter(emulator.needs_emulator, self.prefix.glob("bin/*")):
            line = f'exec {shlex.join([str(self.script), str(program)])} "$@"'
            for name in {program.name, program.name.removesuffix(".exe")}:
                emulator.write_script(self.folder / name, line)

    def variables(self, path: str) -> dict[str, str]:
        return {
            "PATH": f"{self.folder}{os.pathsep}{path}",
            "ROCK_HOST": self.cross.host,
            "ROCK_EMULATOR": self.script.name,
        }

    def command(self, program: Path) -> list[str]:
        return [*([str(self.script)] if emulator.needs_emulator(program) else []), str(program)]

    @property
    def ctest_preamble(self) -> str:
        return _ADD_TEST.format(
            size=emulator.HEADER_BYTES,
            windows=emulator.WINDOWS_HEADER,
            elf=emulator.ELF_HEADER,
            native=emulator.native_header(),
            script=self.script,
        )
