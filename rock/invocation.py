"""How one command was started. It travels as click's context object, not as process state."""

from tasks.statcache.checker import StatChecker


class Invocation:
    def __init__(self, arguments: list[str], folder: str, checker: StatChecker) -> None:
        """`folder` is the working folder before any `-C`."""
        self.arguments = arguments
        self.folder = folder
        self.checker = checker
