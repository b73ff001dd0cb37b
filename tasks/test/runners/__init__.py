"""One module for each test runner.

To add a runner NAME:

1. Write `NAME.py` here, with a subclass of `base.Runner`, and set `RUNNER` to that class.
2. Add NAME to `RUNNERS` in `topology/model/suites.py`, with the keys of a suite that it reads.
"""

from importlib import import_module

from tasks.test.runners.base import Runner


def runner_class(name: str) -> type[Runner]:
    runner: type[Runner] = import_module(f"{__name__}.{name}").RUNNER
    return runner
