"""How a command was started, and from where. `rock --help` imports it, so it stays light."""

import os

import click

from tasks.statcache.checker import StatChecker


class Invocation:
    """It travels as click's context object, not as process state."""

    def __init__(self, arguments: list[str], folder: str, checker: StatChecker) -> None:
        """`folder` is the working folder before any `-C`."""
        self.arguments = arguments
        self.folder = folder
        self.checker = checker


def _change_folder(_context: click.Context, _option: click.Parameter, folder: str | None) -> None:
    if folder is not None:
        os.chdir(folder)


folder_option = click.option(
    "-C",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    callback=_change_folder,
    expose_value=False,
    is_eager=True,
    help="Run as if started in DIR.",
)
