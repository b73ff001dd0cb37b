"""The entry points that `loader = rock` in `doit.cfg` names.

doit loads every installed backend in every project, including one with its own `tasks.py`. So
this module imports rock's other packages only when it is used.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rock.shadowing import prefer_own_packages

if TYPE_CHECKING:
    from tasks.engine.session import Session


def loader() -> object:
    prefer_own_packages()
    from tasks.engine.doit_workspace import WorkspaceLoader

    return WorkspaceLoader(_open_session)


def backend(name: str, **options: Any) -> object:
    from tasks.engine.doit_backend import RecordBackend

    return RecordBackend(name, **options)


@contextmanager
def _open_session(options: Mapping[str, Any]) -> "Iterator[Session]":
    from rock.options.request import Request
    from rock.session.running import RunOptions, cache_address, running
    from rock.signals import end_on_signals

    end_on_signals()
    targets = tuple(filter(None, options["target"].split(",")))
    request = Request(None, options["profile"] or None, targets, (), None, json=False)
    run_options = RunOptions(
        options["jobs"] or None,
        keep_going=True,  # doit stops after a failure, unless it is given --continue.
        remote_cache=cache_address(os.getenv("ROCK_REMOTE_CACHE")),
    )
    with running(request, run_options, None, lock=False, stream=sys.stderr) as run:
        yield run.session
