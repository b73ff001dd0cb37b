"""Runs rock's own `main` in a fork of the test process, which saves importing it each time."""

import importlib
import os
import signal
import sys
import tempfile
import time
import traceback
from functools import cache

from rock.session.preload import modules_for
from support.workspace import Run


@cache
def _preload():
    modules_for("test")
    for name in ("rock.cli", "rock.commands.build", "rock.main"):
        importlib.import_module(name)


def forked_rock(workspace, *arguments, kill=None, before=lambda: None):
    """`kill` is a signal and the seconds after which to send it. `before` runs in the child."""
    _preload()
    workspace.save()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        pid = os.fork()
        if not pid:
            os._exit(_child(workspace, [*map(str, arguments), "--json"], out, err, before))
        if kill:
            time.sleep(kill[1])
            os.kill(pid, kill[0])
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        out.seek(0)
        err.seek(0)
        run = Run(code, out.read(), err.read())
    assert kill or not run.crashed, run.stderr
    return run


def _child(workspace, arguments, out, err, before):
    try:
        from rock.main import main

        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.chdir(workspace.root)
        os.environ.clear()
        os.environ.update(workspace.env)
        sys.argv, sys.stdout, sys.stderr = ["rock", *arguments], out, err
        before()
        main()
        return 0
    except SystemExit as exit:
        return exit.code
    except BaseException:
        traceback.print_exc(file=err)
        return 70
    finally:
        out.flush()
        err.flush()
