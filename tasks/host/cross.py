"""Finds the compilers, system libraries and emulator for the host of a cross build."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from glob import glob
from pathlib import Path

from tasks.capture import capture
from tasks.fs.digests import digest_file, digest_value
from tasks.fs.files import entries
from tasks.host.errors import HostError
from tasks.statcache.cache import StatCache
from tasks.statcache.stat_set import StatSet
from topology.model.artifacts import Toolchain
from topology.model.machines import family_of, platform_of

EMULATOR = "emulator"
"""The emulator's name among the tools."""
FOR_BUILD = {"cc": "cc-for-build", "c++": "c++-for-build", "ar": "ar-for-build"}
"""The names of the build machine's own tools, while the plain names mean the host's."""
_BINUTILS = ("ar", "as", "ld", "nm", "objcopy", "objdump", "ranlib", "strip")
_WINDOWS_BINUTILS = ("dlltool", "windres")


@dataclass(frozen=True)
class CrossTools:
    host: str
    emulator: tuple[str, ...]
    """Empty if the profile names none."""
    sysroot: str
    """Empty if the profile names none."""
    system_root: str
    """The folder with the host's C library: the sysroot, or else the compiler's own."""
    compiler_libraries: str
    """The folder of the compiler's runtime libraries."""
    loader: str
    """The host's dynamic loader. Empty if there is none."""
    endian: str

    @property
    def is_windows(self) -> bool:
        return platform_of(self.host) == "windows"


def programs_for(chain: Toolchain, root: Path) -> dict[str, list[str]]:
    """The command to look for, by the name that a build calls it."""
    assert chain.host
    # The other programs of a GCC toolchain are named like its C compiler, and lie beside it.
    named = re.fullmatch(r"(.+-)gcc(-[\w.]+)?", chain.cc or "")
    start, end = named.groups("") if named else (f"{chain.host}-", "")
    cc = chain.cc or f"{start}gcc"
    is_clang = re.fullmatch(r"(.*clang)(-[\d.]+)?", cc)
    cxx = chain.cxx or ("{}++{}".format(*is_clang.groups("")) if is_clang else f"{start}g++{end}")

    def compiler(program: str) -> list[str]:
        target = [f"--target={chain.host}"] if "clang" in os.path.basename(program) else []
        return [program, *target, *([f"--sysroot={_sysroot(chain, root)}"] * bool(chain.sysroot))]

    binutils = _BINUTILS + (_WINDOWS_BINUTILS if platform_of(chain.host) == "windows" else ())
    return {
        **dict.fromkeys(("cc", "gcc"), compiler(cc)),
        **dict.fromkeys(("c++", "g++"), compiler(cxx)),
        **{name: [f"{start}{name}"] for name in binutils},
        **({EMULATOR: list(chain.emulator)} if chain.emulator else {}),
    }


def _sysroot(chain: Toolchain, root: Path) -> str:
    return os.path.normpath(root / chain.sysroot) if chain.sysroot else ""


def inspect_toolchain(
    chain: Toolchain,
    root: Path,
    commands: Mapping[str, tuple[str, ...]],
    fingerprint: Mapping[str, str],
    stat_cache: StatCache,
) -> tuple[CrossTools, dict[str, str]]:
    """Ask the compilers where the libraries are. Also gives more parts of the fingerprint."""
    assert chain.host
    sysroot, parts = _sysroot(chain, root), {"host": chain.host}
    if sysroot:
        parts["sysroot"] = stat_cache.remembered(("sysroot", sysroot), partial(_digest, sysroot))
    if chain.emulator[1:]:
        parts["emulator arguments"] = digest_value(chain.emulator[1:])
    if chain.cmake_file:
        parts["CMake file"] = chain.cmake_file
    compilers = [commands[name] for name in ("cc", "c++") if name in commands]
    question = ("cross compiler", chain.host, compilers, dict(fingerprint), parts)
    facts = stat_cache.remembered(question, partial(_ask_compilers, chain.host, sysroot, compilers))
    return CrossTools(chain.host, commands.get(EMULATOR, ()), sysroot, *facts), parts


def _digest(sysroot: str, stats: StatSet) -> str:
    """Of every file, since a build can also depend on a header's being absent."""
    if not stats.stat(sysroot) or not os.path.isdir(sysroot):
        raise HostError(f"the sysroot {sysroot} is not a folder", "correct toolchain.sysroot")
    contents = {}
    for name, _ in entries(Path(sysroot)):
        path = f"{sysroot}/{name}"
        if os.path.islink(path):
            contents[name] = f"link to {os.readlink(path)}"
        elif stats.stat(path) and os.path.isfile(path) and os.access(path, os.R_OK):
            contents[name] = digest_file(path)
    return digest_value(contents)


def _ask_compilers(
    host: str, sysroot: str, compilers: list[tuple[str, ...]], _: StatSet
) -> tuple[str, str, str, str]:
    """Gives the last four fields of `CrossTools`."""

    def ask(compiler: tuple[str, ...], *arguments: str) -> str:
        environment = {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}
        return os.fsdecode(capture([*compiler, *arguments], env=environment).stdout).strip()

    def folder_of(library: str) -> str:
        path = ask(compilers[0], f"-print-file-name={library}") if compilers else ""
        return os.path.realpath(os.path.dirname(path)) if os.path.isabs(path) else ""

    for compiler in compilers:
        actual = ask(compiler, "-dumpmachine") or "an unknown machine"
        if (family_of(actual), platform_of(actual)) != (family_of(host), platform_of(host)):
            raise HostError(
                f"{compiler[0]} compiles for {actual}, and the profile's host is {host}",
                f"name a compiler for {host} in toolchain.cc and cxx, or leave those out",
            )
    # /usr/lib/TRIPLE, Debian's folder for the libraries of other architectures, is no root.
    root = sysroot or re.sub(r"(/usr)?/lib\w*$", "", folder_of("libm.a"))
    loaders = sorted(glob("lib*/ld-*.so*", root_dir=root)) if root else []
    macros = ask(compilers[0], "-dM", "-E", "-x", "c", os.devnull) if compilers else ""
    endian = "big" if "__BYTE_ORDER__ __ORDER_BIG_ENDIAN__" in macros else "little"
    return root, folder_of("libgcc.a"), f"{root}/{loaders[0]}" if loaders else "", endian
