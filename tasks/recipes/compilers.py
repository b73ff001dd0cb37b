"""Which compiler a unit has for each language, under which name, and where its wrapper is."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tasks.host.toolchain import FORTRAN, is_compiler
from topology.model.artifacts import Build

NVCC, HIPCC = "nvcc", "hipcc"
VARIABLES = {"C": "CC", "CXX": "CXX", "Fortran": "FC", "HIP": "HIPCXX", "CUDA": "CUDACXX"}
"""The variable that names the compiler of each of CMake's languages."""
_LIKE_CXX = ("CXX", "OBJCXX", "HIP", "CUDA")
_LIKE_C = ("C", "OBJC", "ASM")


class Compiler(NamedTuple):
    wrapper: Path
    command: tuple[str, ...]
    language: str

    def flags(self, build: Build) -> tuple[str, ...]:
        return () if self.language == "Fortran" else build.flags(self.language in _LIKE_CXX)


class UnitToolchain:
    def __init__(
        self, folder: Path, commands: Mapping[str, tuple[str, ...]], options: Mapping[str, str]
    ) -> None:
        """`folder` is first on `PATH`. `options` are those that name a compiler."""
        self.commands = commands
        on_path = {
            name: Compiler(folder / name, command, _language_of(name))
            for name, command in commands.items()
            if is_compiler(name) or name in (NVCC, HIPCC)
        }
        self.languages: dict[str, Compiler] = {}
        """The compiler of each language that has one."""
        self.own_names: set[Path] = set()
        """The wrappers that stand for `cc` and `c++` under the real program's name."""
        for language, name in (("C", "cc"), ("CXX", "c++")):
            if not (compiler := on_path.get(name)):
                continue
            own = folder / os.path.basename(compiler.command[0])
            is_plain = all(word.startswith("-") for word in compiler.command[1:])
            if is_plain and own.name not in ("cc", "c++") and own not in self.own_names:
                self.own_names.add(own)
                compiler = on_path[own.name] = compiler._replace(wrapper=own)
            self.languages[language] = compiler
        for compiler in on_path.values():
            if compiler.language in ("Fortran", "CUDA"):
                self.languages.setdefault(compiler.language, compiler)
        if (cxx := self.languages.get("CXX")) and "clang" in os.path.basename(cxx.command[0]):
            self.languages["HIP"] = cxx
        for language in (*_LIKE_C, *_LIKE_CXX, "Fortran"):
            program = options.get(f"CMAKE_{language}_COMPILER", "")
            command = (program,) if os.path.isabs(program) else commands.get(_name(program))
            if command:
                wrapper = folder.with_name(f"language-{language}") / _name(command[0])
                self.languages[language] = Compiler(wrapper, command, language)
        self.wrapped = list(dict.fromkeys([*self.languages.values(), *on_path.values()]))

    def find(self, program: str) -> Compiler | None:
        """By the path of the program or of its wrapper, or by the wrapper's name."""
        return next(
            (e for e in self.wrapped if program in (e.command[0], str(e.wrapper), e.wrapper.name)),
            None,
        )


def _name(program: str) -> str:
    return os.path.basename(program)


def _language_of(name: str) -> str:
    if FORTRAN.fullmatch(name):
        return "Fortran"
    return {NVCC: "CUDA", HIPCC: "HIP"}.get(name, "CXX" if "++" in name else "C")
