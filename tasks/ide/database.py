"""Turns a unit's compile commands into entries of `compile_commands.json`, in the user's paths."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tasks.build.compile_info import UNIT, CompileCommand
from tasks.fs.digests import digest_bytes
from tasks.fs.state_file import write_atomically
from tasks.ide import header_map
from tasks.recipes.build_env import BuildEnv

_SEARCH = re.compile(r"(-I|-isystem|-iquote|-idirafter)(.*)", re.DOTALL)
_INCLUDE = re.compile(r"(-include|-imacros)([./].*|)", re.DOTALL)
# These name files that only the build directory has, or that only the real compiler can read.
_DROPPED = re.compile(
    r"-f(file|debug|macro)-prefix-map=.*|-fmodule-mapper=.*|-fdeps-format=.*|-fmodules-ts"
    r"|@.*\.modmap|-cuid=.*|-MM?D|-MP|-Wp,-MM?D,.*",
    re.DOTALL,
)
_DROPPED_WITH_VALUE = ("-o", "-MF", "-MT", "-MQ", "-include-pch")
_DIRECTIVE_OR_COMMENT = re.compile(r"(?m)^[ \t]*#.*|//.*|/\*(?s:.*?)\*/")
_INCLUDED_SOURCE = re.compile(r'(?m)^[ \t]*# *include *["<](.+\.(?:c|C|cc|cpp|cxx|cu|hip))[">]')
_IN_UNIT = re.compile(rf"{UNIT}(/\w+)?")


@dataclass(frozen=True)
class EntryWriter:
    env: BuildEnv
    view: Path
    originals: Mapping[str, Path]
    """The user's folder for each folder of the unit that is a copy of one."""
    generated: frozenset[str]
    """The files that the build made, by path in the unit's folder."""
    origins: Mapping[str, str]
    """The source file that each header of the prefix is a copy of, by path in the prefix."""
    header_maps: Path
    _searches: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def entries(self, command: CompileCommand) -> list[dict[str, Any]]:
        """The command of a unity build is given to each source that its file includes."""
        entry = self._entry(command)
        return [
            entry | {"file": file, "arguments": _replaced(entry["arguments"], entry["file"], file)}
            for file in self._unity_sources(command) or [entry["file"]]
        ]

    def _unity_sources(self, command: CompileCommand) -> list[str]:
        """Empty unless the file is generated, and has nothing but directives and comments."""
        if command.file.removeprefix(f"{UNIT}/") not in self.generated:
            return []
        text = os.fsdecode(Path(self.local(command.file)).read_bytes())
        if _DIRECTIVE_OR_COMMENT.sub("", text).strip():
            return []
        sources = []
        for name in _INCLUDED_SOURCE.findall(text):
            folders = (os.path.dirname(command.file), command.directory)
            paths = (self.local(os.path.normpath(os.path.join(each, name))) for each in folders)
            sources += [path for path in paths if os.path.isfile(path)][:1]
        return sources

    def _entry(self, command: CompileCommand) -> dict[str, Any]:
        program, *words = command.arguments
        wrapped = self.env.toolchain.find(program.replace(UNIT, str(self.env.root)))
        declared = wrapped.flags(self.env.table.build) if wrapped else ()
        flags = [self.env.expand(each).replace(str(self.env.root), UNIT) for each in declared]
        compiler = [self.local(program)]
        if wrapped:
            compiler = [self.local(e.replace(str(self.env.root), UNIT)) for e in wrapped.command]
        file = self.local(command.file)
        arguments = [
            *compiler,
            *self._arguments(words + flags, command),
            # The build has this one from C_INCLUDE_PATH.
            *self._search("-isystem", f"{UNIT}/prefix/include"),
            *self._generated_beside(command.file),
            # The project may have chosen its warnings for GCC.
            "-Wno-unknown-warning-option",
        ]
        folder = self.local(command.directory)
        directory = folder if os.path.isdir(folder) else str(self.view)
        return {"directory": directory, "file": file, "arguments": arguments}

    def local(self, text: str) -> str:
        """Replace the paths in the unit's folder by the user's own, or else by the view's."""
        if (inside := text.removeprefix(f"{UNIT}/")) in self.generated:
            return f"{self.view}/{inside}"

        def folder(match: re.Match[str]) -> str:
            top = (match[1] or "")[1:]
            return str(self.originals.get(top) or self.view / top)

        return _IN_UNIT.sub(folder, text)

    def _arguments(self, words: list[str], command: CompileCommand) -> Iterator[str]:
        def absolute(path: str) -> str:
            return os.path.normpath(os.path.join(command.directory, path))

        # CMake includes a precompiled header through -Xclang.
        text = re.sub(r"-Xclang\0(-include(?:-pch)?)\0-Xclang\0", "\\1\0", "\0".join(words))
        remaining = iter(text.split("\0"))
        for word in remaining:
            if word in _DROPPED_WITH_VALUE:
                next(remaining, None)
            elif option := _SEARCH.fullmatch(word):
                yield from self._search(option[1], absolute(option[2] or next(remaining, "")))
            elif option := _INCLUDE.fullmatch(word):
                name = option[2] or next(remaining, "")
                yield from (option[1], self.local(absolute(name)) if name[:1] in "./" else name)
            elif word[:1] != "-" and absolute(word) == command.file:
                yield self.local(command.file)
            elif not _DROPPED.fullmatch(word):
                yield self.local(word)

    def _search(self, option: str, folder: str) -> list[str]:
        if (option, folder) not in self._searches:
            self._searches[option, folder] = list(self._search_options(option, folder))
        return self._searches[option, folder]

    def _search_options(self, option: str, folder: str) -> Iterator[str]:
        inside = folder.removeprefix(f"{UNIT}/")
        top, _, rest = inside.partition("/")
        if top == "prefix":
            below = f"{rest}/" if rest else ""
            targets = {p[len(below) :]: to for p, to in self.origins.items() if p.startswith(below)}
            if targets:
                content = header_map.encode(targets)
                file = self.header_maps / f"{digest_bytes(content)[:16]}.hmap"
                write_atomically(file, content)
                yield option + str(file)
            # A header in a source folder may include a generated one that is installed beside it.
            for each in sorted(self._mixed_folders):
                if each.startswith(below):
                    yield f"-idirafter{self.view}/prefix/{each}"
        yield option + self.local(folder)
        if top in self.originals and (self.view / inside).is_dir():
            yield option + str(self.view / inside)

    def _generated_beside(self, file: str) -> list[str]:
        """A build in the source copy may have generated headers in a source's own folder."""
        folder = os.path.dirname(file).removeprefix(f"{UNIT}/")
        if folder.partition("/")[0] in self.originals and (self.view / folder).is_dir():
            return [f"-iquote{self.view / folder}"]
        return []

    @cached_property
    def _mixed_folders(self) -> set[str]:
        """The prefix's folders whose files do not all come from one folder of a source."""
        sources: dict[str, set[str]] = {os.path.dirname(path): set() for path in self.origins}
        for folder, found in sources.items():
            for each in os.scandir(self.view / "prefix" / folder):
                if each.is_file():
                    found.add(os.path.dirname(self.origins.get(f"{folder}/{each.name}", "")))
        return {folder for folder, found in sources.items() if len(found) > 1}


def _replaced(words: list[str], old: str, new: str) -> list[str]:
    return [new if word == old else word for word in words]
