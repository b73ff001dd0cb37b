"""Reads the arguments of a configure command as the keys of a `build` table."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, get_args

from tasks.init.superbuild.paths import BUILD, INSTALL, PREFIX, SOURCE
from topology.model.artifacts import BuildType

_CMAKE_FLAGS_WITH_VALUE = ("-D", "-C", "-G", "-S", "-B", "-A", "-T", "-U")
_LONG_FLAGS_WITH_VALUE = re.compile(
    r"--((install-)?prefix|toolchain|preset|\w+dir|buildtype|default-library|backend|wrap-mode)"
)
# rock sets these for every build.
_SET_BY_ROCK = re.compile(
    r"(CMAKE_(INSTALL_PREFIX|MAKE_PROGRAM|GENERATOR\w*|EXPORT_COMPILE_COMMANDS)|prefix|backend)=.*"
    r"|(CMAKE_INSTALL_LIBDIR|libdir)=(.*/)?lib/?"
)
# A super-build passes its own values of these on, whether or not they are set.
_UNSET_IF_EMPTY = re.compile(
    r"CMAKE_(\w+_(FLAGS|COMPILER|LAUNCHER)|BUILD_TYPE|CONFIGURATION_TYPES|TOOLCHAIN_FILE|OSX_\w+"
    r"|(PREFIX|MODULE)_PATH)"
)
_TOOLCHAIN = {
    **dict.fromkeys(("CMAKE_C_COMPILER", "CC"), "cc"),
    **dict.fromkeys(("CMAKE_CXX_COMPILER", "CXX"), "cxx"),
    **dict.fromkeys(("CMAKE_C_COMPILER_LAUNCHER", "CMAKE_CXX_COMPILER_LAUNCHER"), "launcher"),
}
SEARCH_PATH = re.compile(r"(?i)CMAKE_(PREFIX_PATH|INSTALL_RPATH)|(PKG_CONFIG_|LD_LIBRARY_)?PATH")
_MESON_BUILD_TYPES = {
    "release": "Release",
    "debug": "Debug",
    "debugoptimized": "RelWithDebInfo",
    "minsize": "MinSizeRel",
    "plain": "None",
}


@dataclass
class ConfigureArguments:
    """Paths are already rewritten with rock's variables."""

    options: dict[str, str] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
    """Of the CMake options that were given one."""
    others: list[str] = field(default_factory=list)
    directory: str | None = None
    """The folder with the build files."""

    def as_build_table(self, system: str) -> dict[str, Any] | None:
        """None if the build files are outside the source."""
        directory = self.directory or SOURCE
        if not directory.startswith(SOURCE):
            return None
        table: dict[str, Any] = {"system": system}
        if inside := os.path.normpath(directory).removeprefix(SOURCE).strip("/"):
            table["directory"] = inside
        options, args = {}, []
        for name, value in self.options.items():
            types = _MESON_BUILD_TYPES | {each.lower(): each for each in get_args(BuildType)}
            if name in ("CMAKE_BUILD_TYPE", "buildtype") and value.lower() in types:
                table |= {} if value.lower() == "release" else {"build_type": types[value.lower()]}
            elif name in _TOOLCHAIN and re.fullmatch(
                "s?ccache" if _TOOLCHAIN[name] == "launcher" else r"[^\s$]+", value
            ):
                table.setdefault("toolchain", {})[_TOOLCHAIN[name]] = value
            elif system == "cmake" and self._needs_type(name):
                args.append(f"-D{name}:{self.types.get(name, 'PATH')}={value}")
            else:
                options[name] = _typed(_under_destdir(value, system), system)
        args = [_under_destdir(each, system) for each in (*args, *self.others)]
        return table | {"options": options, "args": args}

    def _needs_type(self, name: str) -> bool:
        """CMake makes an untyped relative value absolute, where the project declares a path."""
        value, kind = self.options[name], self.types.get(name)
        if name.startswith("CMAKE_INSTALL_"):
            return False
        is_path = kind in ("PATH", "FILEPATH") or (kind and re.search(r"(?i)(dir|path)$", name))
        return value.startswith(INSTALL) or bool(is_path and re.match(r"[^/$]", value))

    def as_cmake_arguments(self) -> list[str]:
        typed = {name: f":{kind}" for name, kind in self.types.items() if self._needs_type(name)}
        definitions = (f"-D{name}{typed.get(name, '')}={v}" for name, v in self.options.items())
        return [*definitions, *self.others]


def joined(words: Iterable[str], system: str) -> Iterator[str]:
    """Each flag with its value as one word: `-D A=1` as `-DA=1`, `--prefix P` as `--prefix=P`."""
    rest = filter(None, words)
    for word in rest:
        if word in _CMAKE_FLAGS_WITH_VALUE and system != "autotools":
            word += next(rest, "")
        elif _LONG_FLAGS_WITH_VALUE.fullmatch(word):
            word += "=" + next(rest, "")
        yield word


def definition(name: str, value: str) -> str:
    """A `-D` that gives exactly this value. CMake strips trailing space, then single quotes."""
    is_altered = value != value.rstrip() or re.fullmatch(r"(?s)'.*'", value)
    return f"-D{name}='{value}'" if is_altered else f"-D{name}={value}"


def parse(
    words: Iterable[str], system: str, rewrite: Callable[[str], str | None]
) -> ConfigureArguments:
    """`words` are `joined`. `rewrite` returns None for a word that cannot be carried over."""
    parsed = ConfigureArguments()
    for word in words:
        name, value = _definition(word, system)
        if name in _TOOLCHAIN and os.path.isabs(value) and os.path.isfile(value):
            word = word.replace(value, value := os.path.basename(value))
        if name in _TOOLCHAIN and value in ("cc", "c++"):
            continue
        if _SET_BY_ROCK.fullmatch(f"{name}={value}") or re.match(r"-[GATB]|--install-prefix", word):
            continue
        if (portable := rewrite(word)) is None:
            continue
        if name:
            parsed.options[name] = without_prefix(name, _definition(portable, system)[1])
            parsed.types.pop(name, None)
            if not parsed.options[name] and (_UNSET_IF_EMPTY.fullmatch(name) or value):
                del parsed.options[name]
            elif typed := re.match(r"-D[^=:]+:(\w+)=", word):
                parsed.types[name] = typed[1]
        elif system == "autotools" or (word.startswith("-") and not word.startswith("-S")):
            parsed.others.append(portable)
        elif not portable.startswith(BUILD) and os.path.isabs(word.removeprefix("-S")):
            parsed.directory = parsed.directory or portable.removeprefix("-S")
    return parsed


def _definition(word: str, system: str) -> tuple[str, str]:
    """The name and value that a word sets, if it is an option of the recipe."""
    forms = [r"-D([^=:]+)(?::\w*)?=(.*)"] if system == "cmake" else [r"--(prefix|libdir)=(.*)"]
    if system == "meson":
        forms += [r"-D([^=]+)=(.*)", r"--(buildtype|backend)=(.*)"]
    elif system == "autotools":
        forms += [r"([A-Z][A-Z_\d]*)=(.*)"]
    found = next(filter(None, (re.fullmatch(form, word, re.DOTALL) for form in forms)), None)
    return (found[1], found[2]) if found else ("", "")


def without_prefix(name: str, value: str) -> str:
    """rock has every build search the prefix, and gives what it installs a relative RPATH."""
    if not SEARCH_PATH.fullmatch(name):
        return value
    usual = ("", "/bin", "/lib", "/lib64", "/lib/pkgconfig", "/lib64/pkgconfig", "/share/pkgconfig")
    known = {"", f"${name}", *(PREFIX + each for each in usual)}
    separator = ";" if name.upper().startswith("CMAKE") else ":"
    return separator.join(each for each in value.split(separator) if each.rstrip("/") not in known)


def _under_destdir(text: str, system: str) -> str:
    """Recipes install through DESTDIR, so an install folder is given relative to the prefix."""
    if system == "autotools":
        return text.replace(INSTALL, "${prefix}")
    return text.replace(f"{INSTALL}/", "").replace(INSTALL, ".")


def _typed(value: str, system: str) -> bool | str | list[str]:
    booleans = {"cmake": ("OFF", "ON"), "meson": ("false", "true")}.get(system, ())
    if value in booleans:
        return bool(booleans.index(value))
    return value.split(";") if system == "cmake" and ";" in value else value
