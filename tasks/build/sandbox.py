"""Shows a build only its own folder, its tools and the system, with no network.

This finds undeclared reads. It is no defence against a build that means harm.
"""

import os
import re
import shutil
import sys
from pathlib import Path

from tasks.capture import capture
from tasks.host.errors import HostError
from tasks.observe.commands import why_unavailable
from tasks.observe.program import compiled_observer
from tasks.recipes.build_env import BuildEnv
from tasks.sources.scan import WORKSPACE

_SYSTEM = ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys")
_PATH = re.compile(r"[^\s'\"`‘’:;,()<>]*/[^\s'\"`‘’:;,()<>]+")  # noqa: RUF001
_NO_NETWORK = re.compile(r"resolve host|name resolution|Network is unreachable|Connection refused")


def find_bubblewrap() -> str:
    """Raises `HostError` unless it is installed and may be used here."""
    if not (program := shutil.which("bwrap")):
        raise HostError("--sandbox needs bubblewrap", "install the package bubblewrap")
    trial = [program, "--unshare-net", "--ro-bind", "/", "/", "true"]
    done = capture(trial)
    if done.returncode:
        raise HostError(
            f"bubblewrap cannot run here: {done.stderr.decode(errors='replace').strip()}",
            "allow user namespaces, or build without --sandbox",
        )
    return program


def confined(
    bubblewrap: str, env: BuildEnv, workspace: Path | None, folder: Path, jobserver: str | None
) -> list[str]:
    """What to put before a command's arguments."""
    arguments = [bubblewrap, "--dev", "/dev", "--tmpfs", "/tmp"]
    arguments += ("--bind", "/proc", "/proc", "--unshare-net")
    for each in _SYSTEM:
        arguments += ("--ro-bind-try", each, each)
    if workspace:
        arguments += ("--tmpfs", str(workspace))
    for each in sorted(_installations(env, workspace)):
        arguments += ("--ro-bind-try", each, each)
    arguments += ("--bind", str(env.root), str(env.root))
    if jobserver:
        arguments += ("--bind", jobserver, jobserver)
    if env.paths.alias:
        arguments += ("--symlink", str(env.root), str(env.paths.alias))
    return [
        *arguments,
        "--ro-bind",
        str(env.prefix),
        str(env.prefix),
        "--chdir",
        str(folder),
        "--",
    ]


def _installations(env: BuildEnv, workspace: Path | None) -> set[str]:
    """Each tool with what is installed beside it, unless that would show the workspace or home."""
    private = [Path.home(), *([workspace] if workspace else [])]
    shown = {
        sys.prefix,
        sys.base_prefix,
        *([] if why_unavailable() else [str(compiled_observer())]),
    }
    shown.update(filter(os.path.isabs, env.tools.variables.values()))
    if env.cross and env.cross.tools.system_root:
        shown.add(env.cross.tools.system_root)
    for command in env.tools.commands.values():
        for program in (Path(command[0]), Path(command[0]).resolve()):
            top = program.parent.parent if program.parent.name == "bin" else program
            shown.add(str(program if any(p.is_relative_to(top) for p in private) else top))
    return {each for each in shown if not any(Path(each).is_relative_to(s) for s in _SYSTEM)}


def what_to_declare(error: str, env: BuildEnv, workspace: Path | None, sandboxed: bool) -> str:
    """A hint, if an error names a file that exists but that the build was not shown."""
    copy = env.root / WORKSPACE
    for word in _PATH.findall(error):
        for base in (env.build, env.project):
            path = Path(os.path.normpath(base / word))
            if workspace and path.is_relative_to(copy) and not path.exists():
                if (workspace / path.relative_to(copy)).exists():
                    relative = path.relative_to(copy)
                    return f'the build sees only declared files: add "{relative}" to its inputs'
            elif sandboxed and path.exists() and not path.is_relative_to(env.root):
                if workspace and path.is_relative_to(workspace):
                    relative = path.relative_to(workspace)
                    return f'add "{relative}" to its inputs, and read it below $ROCK_WORKSPACE'
                shown = (*_SYSTEM, "/dev", "/proc", *_installations(env, workspace))
                if not any(map(path.is_relative_to, shown)):
                    return f"the sandbox hides {path}: make it an input, a tool or an artifact"
    if sandboxed and _NO_NETWORK.search(error):
        return "the sandbox has no network: declare what it downloads as an artifact with a source"
    return ""
