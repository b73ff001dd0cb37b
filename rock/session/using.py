"""For the commands that use one built artifact: build it, and find its folder."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from rock.options.request import Request
from rock.session.keep_current import prepare_for_debugger
from rock.session.running import RunOptions, running
from tasks.build.prefixes import TrackedPrefixes
from tasks.engine.checks import check
from tasks.fs.files import remove
from tasks.fs.locks import locked
from tasks.ide.debuggers import debugger_command
from tasks.recipes.prefix import search_paths
from tasks.steps.step import StepFailed
from tasks.test.emulation import Emulation, find_emulator
from tasks.workspace.workspace import Workspace
from topology.errors import RockError
from topology.graph.units import Selection, Unit


def the_unit(selection: Selection) -> tuple[Unit, str | None]:
    """The one unit that was asked for, and the target of its runtime closure."""
    choices = [(unit, target) for unit in selection.roots for target in selection.run_targets(unit)]
    if not choices:
        name, target, reason = selection.left_out[-1]
        raise RockError(f"{name} is left out for {target or 'no target'}: {reason}")
    if len(choices) > 1:
        targets = ", ".join(str(target) for _, target in choices)
        raise RockError(f"{choices[0][0].name} is built for {targets}", "choose one with --target")
    return choices[0]


def built_prefix(
    request: Request, options: RunOptions, name: str, *, track: bool = False, views: bool = False
) -> Path:
    """The folder with an artifact and its runtime closure, brought up to date.

    With `track`, later runs keep it current. `views` makes the files that a debugger will open.
    """
    with running(request, options, [name], stream=sys.stderr) as run:
        session = run.session
        unit, target = the_unit(session.selection)
        check(session)
        run.perform(session.build_steps())
        if session.failed:
            raise StepFailed(f"{unit} cannot be used, since the build failed")
        prefix = session.installed.run_prefix(unit, target)
        _provide_emulation(session.workspace, unit, prefix)
        if track:
            TrackedPrefixes(session.workspace, session.installed).track(prefix, unit, target)
        if views:
            prepare_for_debugger(session)
        mark_in_use(session.workspace.folder(unit))
        return prefix


def _emulation_folder(prefix: Path) -> Path:
    return prefix.with_name(f"{prefix.name}-emulation")


def _provide_emulation(workspace: Workspace, unit: Unit, prefix: Path) -> None:
    """Write the scripts that start the programs of a cross build."""
    table, folder = workspace.selection.table(unit), _emulation_folder(prefix)
    remove(folder)
    if table.build.toolchain.emulator and (
        cross := find_emulator(table, workspace.root, workspace.stat_cache)
    ):
        Emulation(cross, folder, prefix, None).write_scripts()


def run_in_prefix(
    request: Request, options: RunOptions, name: str, command: Sequence[str]
) -> NoReturn:
    for_debugger = partial(debugger_command, command, request.file.parent, [name])
    prefix = built_prefix(request, options, name, views=bool(for_debugger()))
    become(for_debugger() or command, environment_in(prefix))


def mark_in_use(unit_folder: Path) -> None:
    """Keep `rock clean` out of a folder while this process, or a program that it becomes, lives."""
    with locked(unit_folder, shared=True) as lock:
        os.set_inheritable(os.dup(lock), True)


def environment_in(prefix: Path) -> dict[str, str]:
    """The caller's environment, with the prefix first. Libraries are found through RUNPATHs."""
    environment = dict(os.environ, ROCK_PREFIX=str(prefix), PYTHONDONTWRITEBYTECODE="1")
    for name, folders in search_paths(prefix).items():
        environment[name] = os.pathsep.join([*folders, *filter(None, [os.environ.get(name)])])
    if _emulation_folder(prefix).is_dir():
        environment["PATH"] = f"{_emulation_folder(prefix)}{os.pathsep}{environment['PATH']}"
    return environment


def become(arguments: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    sys.stdout.flush()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvpe(arguments[0], list(arguments), environment)
    except OSError as error:
        failure = RockError(f"cannot run {arguments[0]}: {error.strerror}")
        failure.exit_code = 127 if isinstance(error, FileNotFoundError) else 126
        raise failure from None
