"""Build or test again on every save, until interrupted.

Takes the options of `rock build` or `rock test`. For example: rock watch test --only greet
"""

import os
import signal
from typing import Any

import click

from rock.invocation import Invocation
from rock.options.request import Request
from rock.session import preload
from rock.session.plan_cache import stat_own_code
from rock.session.running import require_linux
from rock.ui.output import remark
from tasks.statcache.stat_set import StatSet
from topology.errors import RockError

_COMMANDS = ("build", "test")


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("words", metavar="[build | test] [OPTIONS]", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def command(context: click.Context, words: tuple[str, ...]) -> Any:
    require_linux()
    from tasks.watch.watcher import Watcher

    arguments = ["build", *words] if not words or words[0].startswith("-") else list(words)
    if arguments[0] not in _COMMANDS:
        raise click.UsageError(f'it runs build or test, not "{arguments[0]}"')
    root, folder = context.find_root(), os.getcwd()
    assert isinstance(root.command, click.Group)
    watched = root.command.get_command(root, arguments[0])
    assert watched
    # Parsing reports bad options now, and enters the folder of `-C`.
    options = watched.make_context(arguments[0], arguments[1:], root).params
    if options["affected"]:
        raise RockError("watch does not go with --affected", "it finds what a save reaches itself")
    file = Request(options["topology_file"], None, (), (), None, False).file

    own_code = StatSet(since=None)
    stat_own_code(own_code)
    preload.modules_for(arguments[0])
    watcher = Watcher(file, own_code.freeze(), remark)
    remark(f"watching {file.parent}; Ctrl-C stops")
    checker = watcher.fork_runs()

    os.chdir(folder)
    try:
        invocation = Invocation(arguments, folder, checker)
        return root.command.main(arguments, "rock", standalone_mode=False, obj=invocation)
    finally:
        # It is too late to cancel this run.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
