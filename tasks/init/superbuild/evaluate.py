"""Has CMake configure a super-build, and reads from its trace what the super-build declares."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tasks.capture import capture
from tasks.host.toolchain import bundled
from tasks.init.superbuild.credentials import CallerVariables, definitions
from topology.errors import RockError

_RECORDER = Path(__file__).with_name("record.cmake")
# curl and git refuse these at once, so that `file(DOWNLOAD)` and `execute_process` fetch nothing.
_NO_NETWORK = {
    **dict.fromkeys(("http_proxy", "https_proxy", "ftp_proxy", "all_proxy"), "offline://offline"),
    "no_proxy": "",
    "NO_PROXY": "",
    "GIT_ALLOW_PROTOCOL": "none",
}
# Otherwise CMake 4 refuses a project that asks for an older version than this.
_OLD_PROJECTS = {"CMAKE_POLICY_VERSION_MINIMUM": "3.5"}
_BLOCKS = ("include", "add_subdirectory", "foreach", "if", "elseif", "cmake_language")


class Call(NamedTuple):
    """A command that CMake ran, with its variables expanded."""

    name: str
    arguments: list[str]
    file: str
    line: int


@dataclass
class Keywords:
    """The arguments of ExternalProject_Add or ExternalProject_Add_Step."""

    call: Call
    groups: dict[str, list[list[str]]]
    """By keyword. Each `COMMAND` after a `*_COMMAND` starts another list under that keyword."""

    def values(self, keyword: str) -> list[str]:
        return [value for group in self.groups.get(keyword, ()) for value in group if value]

    def value(self, keyword: str) -> str:
        return next(iter(self.values(keyword)), "")

    def is_on(self, keyword: str) -> bool:
        return not re.fullmatch(r"(?i)|0|off|no?|false|ignore|(.*-)?notfound", self.value(keyword))


@dataclass
class ExternalProject(Keywords):
    name: str
    folders: dict[str, str]
    """Absolute paths, by kind: SOURCE, BINARY, INSTALL, TMP, STAMP, DOWNLOAD and LOG."""
    steps: list[Keywords] = field(default_factory=list)

    def words(self) -> list[str]:
        """Every argument of the project and of its steps."""
        return [
            word for each in (self, *self.steps) for k in each.groups for word in each.values(k)
        ]


class CMake(NamedTuple):
    path: str
    version: tuple[int, ...]


@dataclass
class SuperBuild:
    source: Path
    scratch: Path
    """A temporary folder, which holds the build directory and the default install prefix."""
    variables: CallerVariables
    cmake: CMake
    projects: dict[str, ExternalProject] = field(default_factory=dict)
    depends: dict[str, list[str]] = field(default_factory=dict)
    """What each CMake target waits for. A project's step targets lead to the project."""
    aliases: dict[str, str] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    """The commands of the super-build's own files."""
    error: str = ""
    """CMake's message, if it failed. The projects from before the error are still known."""
    needs_newer_cmake: bool = False
    """True if it refuses the CMake that comes with rock."""

    @property
    def install_prefix(self) -> str:
        return str(self.scratch / "install")


def _cmake_at(path: str) -> CMake:
    said = capture([path, "--version"]).stdout.decode(errors="replace")
    return CMake(path, _version(said))


def _version(text: str) -> tuple[int, ...]:
    found = re.search(r"\d+(\.\d+)+", text)
    return tuple(map(int, found[0].split("."))) if found else ()


def evaluate(source: Path, arguments: Sequence[str], scratch: Path) -> SuperBuild:
    """Uses the CMake on `PATH`, as the user would, unless rock's own is newer."""
    variables = CallerVariables(source, scratch, definitions(arguments))
    own, *others = map(_cmake_at, filter(None, [bundled("cmake"), shutil.which("cmake")]))
    build = SuperBuild(source, scratch, variables, max([own, *others], key=lambda e: e.version))
    options = [
        *("-S", str(source), "-B", str(scratch / "build"), "-Wno-dev", "--no-warn-unused-cli"),
        f"-DCMAKE_INSTALL_PREFIX={build.install_prefix}",
        f"-DCMAKE_PROJECT_INCLUDE_BEFORE={_RECORDER}",
        "-DFETCHCONTENT_FULLY_DISCONNECTED=ON",
    ]
    error = _trace([*options, *arguments], build)
    if needed := re.search(r"CMake (\S+) or higher is required", error):
        newest = ".".join(map(str, build.cmake.version))
        raise RockError(
            f"the super-build needs CMake {needed[1]}, and the newest here is {newest}",
            "put a newer cmake on PATH",
        )
    folders: dict[str, dict[str, str]] = {}
    stack: list[Call] = []
    for depth, call in _traced_calls(build):
        if call.name == "rock_record":
            _add_record(build, folders, call, stack)
        elif Path(call.file) != _RECORDER and _is_own_file(call.file, source):
            stack[depth - 1 :] = [call]
            build.calls.append(call)
    build.error = variables.replaced(error)
    for call in build.calls:
        words = [word for each in call.arguments for word in each.split(";") if word]
        if call.name == "cmake_minimum_required" and words[1:]:
            build.needs_newer_cmake |= _version(words[1].partition("...")[0]) > own.version
        elif call.name == "add_dependencies" and words:
            build.depends.setdefault(words[0], []).extend(words[1:])
        elif call.name == "add_custom_target" and "DEPENDS" in words:
            build.depends.setdefault(words[0], []).extend(words[words.index("DEPENDS") + 1 :])
    return build


def initial_cache(file: str, build: SuperBuild) -> dict[str, str] | None:
    """What a file for `cmake -C` sets, by `NAME:TYPE`. None if CMake cannot run it."""
    script = build.scratch / "initial-cache.cmake"
    script.write_text(
        "function(rock_record)\nendfunction()\nget_cmake_property(own CACHE_VARIABLES)\n"
        'include("${ROCK_CACHE_FILE}")\n'
        "get_cmake_property(names CACHE_VARIABLES)\nlist(REMOVE_ITEM names ${own})\n"
        'foreach(name IN LISTS names)\nget_property(type CACHE "${name}" PROPERTY TYPE)\n'
        'rock_record("${name}:${type}" "$CACHE{${name}}")\nendforeach()\n'
    )
    if _trace([f"-DROCK_CACHE_FILE={file}", "-P", str(script)], build):
        return None
    records = (call.arguments for _, call in _traced_calls(build) if call.name == "rock_record")
    return {each[0]: each[1] for each in records}


def cache_script(arguments: Sequence[str], build: SuperBuild) -> str:
    """A file for `cmake -C` that sets what CMAKE_CACHE_ARGS does.

    ExternalProject puts each value between quotes as it is, so CMake reads its quotes, backslashes
    and variables again. Words up to the next `-D` are items of a list. An untyped `-D` is ignored.
    """
    entries = re.split(r"(?:^|;)-D", ";".join(arguments).replace("${ROCK_ENV_", "\\${ROCK_ENV_"))
    typed = filter(None, (re.fullmatch(r"(?s)([^:;]+):([^=;]+)=(.*)", each) for each in entries))
    file = build.scratch / "cache-arguments.cmake"
    file.write_text("".join(f'set({e[1]} "{e[3]}" CACHE {e[2]} "" FORCE)\n' for e in typed))
    return str(file)


def _trace(arguments: list[str], build: SuperBuild) -> str:
    """Run CMake. Returns its errors if it fails."""
    scratch = build.scratch
    trace = ["--trace-expand", "--trace-format=json-v1", f"--trace-redirect={scratch}/trace"]
    (scratch / "trace").write_text("")
    done = capture(
        [build.cmake.path, *trace, *arguments], env=_OLD_PROJECTS | {**os.environ} | _NO_NETWORK
    )
    errors = done.stderr.decode(errors="replace")
    return errors[max(errors.find("CMake Error"), 0) :].strip() if done.returncode else ""


def _traced_calls(build: SuperBuild) -> Iterator[tuple[int, Call]]:
    """The calls of the last trace, without the values of the caller's variables."""
    with (build.scratch / "trace").open(encoding="utf-8", errors="replace") as trace:
        entries = [entry for entry in map(json.loads, trace) if "cmd" in entry]
    files = {entry["file"] for entry in entries} - {str(_RECORDER)}
    own = (Path(e) for e in sorted(files) if _is_own_file(e, build.source) and os.path.isfile(e))
    build.variables.learn({file: file.read_text(errors="replace") for file in own})
    for entry in entries:
        arguments = list(map(build.variables.replaced, entry["args"]))
        call = Call(entry["cmd"].lower(), arguments, entry["file"], entry["line"])
        yield entry["global_frame"], call


def _is_own_file(file: str, source: Path) -> bool:
    """False for CMake's modules, installed packages and what CMake writes to try a compiler."""
    installed = re.search(r"/(share|lib(32|64)?)/([^/]+/)?cmake", file.removeprefix(str(source)))
    return "/CMakeFiles/" not in file and not installed


def _add_record(
    build: SuperBuild, folders: dict[str, dict[str, str]], record: Call, stack: list[Call]
) -> None:
    kind, name, text, extra = record.arguments
    # Of a helper function's calls, blame the outermost that names the project.
    callers = (each for each in stack if name in each.arguments and each.name not in _BLOCKS)
    call = next(callers, stack[-1] if stack else record)
    if kind == "folder":
        folders.setdefault(name, {})[text] = extra
    elif kind == "created":
        with suppress(OSError):
            os.rmdir(text)
    elif kind == "alias":
        build.aliases[text] = name
    elif kind == "depends":
        _add_depends(build, name, Keywords(call, _groups(build, text, extra)))
    elif kind == "project":
        project = ExternalProject(call, _groups(build, text, extra), name, folders[name])
        build.projects[name] = project
        _add_depends(build, name, project)
    elif name in build.projects:
        build.projects[name].steps.append(step := Keywords(call, _groups(build, text, extra)))
        _add_depends(build, name, step)


def _add_depends(build: SuperBuild, name: str, keywords: Keywords) -> None:
    """A generator expression may have given a list."""
    names = ";".join(keywords.values("DEPENDS")).split(";")
    build.depends.setdefault(name, []).extend(filter(None, names))


def _groups(build: SuperBuild, text: str, generated: str) -> dict[str, list[list[str]]]:
    """Decode what `record.cmake` has recorded."""
    if os.path.exists(generated):
        text = build.variables.replaced(Path(generated).read_text(errors="replace"))
    groups: dict[str, list[list[str]]] = {}
    current = ""
    for keyword, *values in (each.split("\x1f") for each in text.split("\x1e")[1:]):
        if keyword == "COMMAND":
            current = current if current.endswith("COMMAND") else keyword
            groups.setdefault(current, []).append(values)
        else:
            groups.setdefault(current := keyword, [[]])[-1].extend(values)
    return groups
