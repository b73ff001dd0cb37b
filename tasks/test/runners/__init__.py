"""One module for each of rock's own test runners. docs/how-to/plugins.md shows how to add one."""

from tasks.test.runners.base import Runner
from topology.model.plugins import RUNNERS


def runner_class(name: str) -> type[Runner]:
    runner: type[Runner] = RUNNERS.load(name)
    return runner
