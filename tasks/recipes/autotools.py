"""A `configure` script and make, run out of tree unless `build.in_source` is set."""

import os
import re

from tasks.fs.files import entries
from tasks.recipes.base import (
    OPTIMISATION,
    Command,
    Recipe,
    Regeneration,
    option_text,
    unused_option,
)
from tasks.recipes.build_env import BuildEnv
from tasks.workspace.paths import INSTALL_PREFIX
from topology.model.artifacts import Option

_UNRECOGNIZED = re.compile(r"(?m)^configure: WARNING: unrecognized options: (.*)")
_NOT_FOUND = re.compile(r"(?im)^.*(?:no such file|no rule to make|not found|can(?:no|')t ).*")
_REFUSES_BUILD_DIR = re.compile(
    r"(?i)no makefile found|out.of.(?:tree|source)|\bin.(?:tree|source)|(?:source|top.level) dir"
)


class Autotools(Recipe):
    rebuilds_in_place = True

    def regeneration(self, env: BuildEnv) -> Regeneration | None:
        """No mtime says whether shipped files are current, so the kind of source decides."""
        chosen, source = env.table.build.autoreconf, env.table.source
        command = Command(["autoreconf", "--force", "--install"], env.project)
        if chosen is not None:
            return Regeneration(command) if chosen else None
        if not (env.project / "configure").exists():
            return Regeneration(command)
        if not any((env.project / name).exists() for name in ("configure.ac", "configure.in")):
            return None
        if source and source.pinned:
            return Regeneration(command) if _outdates_generated_files(env.patched) else None
        return Regeneration(
            command,
            "autoreconf replaced its configure and Makefile.in, so edits of those have no effect; "
            "set build.autoreconf to true to accept that, or to false to use them",
            "autoreconf failed, so edits of configure.ac and Makefile.am have no effect; "
            "see the log, or set build.autoreconf to false to accept that",
        )

    def configure(self, env: BuildEnv) -> list[Command]:
        build = env.table.build
        script = os.path.join(os.path.relpath(env.project, env.working_dir), "configure")
        arguments = [
            *([] if os.access(env.project / "configure", os.X_OK) else ["/bin/sh"]),
            *(script, f"--prefix={INSTALL_PREFIX}", f"--libdir={INSTALL_PREFIX}/lib"),
            *(env.cross.configure_arguments if env.cross else ()),
            *(_argument(env, name, value) for name, value in build.options.items()),
            *map(env.expand, build.args),
        ]
        flags = OPTIMISATION[build.build_type or "None"]
        return [Command(arguments, variables={"CFLAGS": flags, "CXXFLAGS": flags})]

    def compile(self, env: BuildEnv) -> list[Command]:
        return [Command([env.program("make"), *env.table.build.goals])]

    def install(self, env: BuildEnv, skip_unchanged: bool) -> list[Command]:
        # Install rules are seldom safe in parallel.
        return [Command([env.program("make"), "-j1", "install", f"DESTDIR={env.destination}"])]

    def configure_warnings(self, env: BuildEnv, output: str) -> list[str]:
        names = dict.fromkeys(", ".join(_UNRECOGNIZED.findall(output)).replace(",", "").split())
        return [unused_option(name, ()) for name in names]

    def failure_hint(self, env: BuildEnv, error: str) -> str:
        if env.table.build.in_source:
            return ""
        if _REFUSES_BUILD_DIR.search(error) or _misses_a_source(env, error):
            return "if the project builds only in its source, set build.in_source = true"
        return ""


def _misses_a_source(env: BuildEnv, error: str) -> bool:
    """True if a command could not find a file by a relative path, and the source has that file."""
    words = re.findall(r"[\w.+/-]+", "\n".join(_NOT_FOUND.findall(error)))
    wanted = {"/" + re.sub(r"^(\.\.?/)+", "", each) for each in words if re.search(r"[./]", each)}
    return any(f"/{path}".endswith(tuple(wanted)) for path, _ in entries(env.project))


def _outdates_generated_files(patched: tuple[str, ...]) -> bool:
    """True if patches change an input of autoreconf, and not the file that is made from it."""
    names = set(map(os.path.basename, patched))
    if "configure" not in names and any(name.endswith((".ac", ".m4")) for name in names):
        return True
    return any(path.endswith(".am") and f"{path[:-3]}.in" not in patched for path in patched)


def _argument(env: BuildEnv, name: str, value: Option) -> str:
    """`CFLAGS` is a variable, and `enable-foo` an option."""
    text = option_text(env, value, ("no", "yes"), " ")
    if name.isupper() or "_cv_" in name:
        return f"{name}={text}"
    return f"--{name.lstrip('-')}" + ("" if value is True else f"={text}")
