"""The `-C` option. `rock --help` imports this module, so it imports nothing but click."""

import os

import click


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
