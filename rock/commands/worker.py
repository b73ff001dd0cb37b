"""Compile and test for those who give --cluster ADDRESS.

Whoever can reach the scheduler at ADDRESS can run any command here, as you. The worker offers the
GPUs that it finds, or those that ROCK_GPUS lists, and runs until it is interrupted or the
scheduler goes.
"""

import asyncio
import logging
import re
import sys
from pathlib import Path
from typing import Any

import click

from rock.ui.terminal import Terminal
from tasks.cluster import settings
from tasks.host import resources
from topology.errors import RockError
from topology.model.fields import SIZE, size_in_bytes


def _size(_context: Any, _option: Any, value: str | None) -> int | None:
    if value is not None and not (re.match(SIZE, value) and size_in_bytes(value)):
        raise click.BadParameter('write a size such as "64G"')
    return None if value is None else size_in_bytes(value)


def _without_traceback(record: logging.LogRecord) -> bool:
    """Dask logs several when its scheduler goes. Those of rock's own faults go to the client."""
    record.exc_info = None
    return True


@click.command()
@click.argument("address")
@click.option(
    "-j",
    "--jobs",
    metavar="N",
    type=click.IntRange(1, 4096),
    help="Compilers at once, in all steps together. Default: by cores and memory.",
)
@click.option("--memory", metavar="SIZE", callback=_size, help="For all steps. Default: all of it.")
@click.option(
    "--directory",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where it builds. Default: a folder beside its store.",
)
@click.option("--name", metavar="NAME", help="What runs call it. Default: after the host.")
def command(
    address: str, jobs: int | None, memory: int | None, directory: Path | None, name: str | None
) -> None:
    if sys.platform != "linux":
        raise RockError("rock builds on Linux only")
    address = settings.scheduler_address(address)
    settings.load_dask()
    from tasks.cluster.worker import Plugin, serve

    for handler in logging.getLogger("distributed").handlers:
        handler.addFilter(_without_traceback)
    terminal = Terminal(sys.stdout)
    jobs, memory = jobs or resources.default_jobs(), memory or resources.memory()
    asyncio.run(serve(address, name, Plugin(directory, jobs, memory, terminal), terminal))
