"""Run builds and tests for clients that give --cluster ADDRESS.

Whoever can reach the scheduler at ADDRESS can run any command here, as you. The worker offers the
GPUs that it finds, or those that ROCK_GPUS lists, and runs until it is interrupted or the
scheduler ends.
"""

import asyncio
import logging
import re
import sys
from pathlib import Path
from typing import Any

import click

from rock.session.running import require_linux
from rock.ui.terminal import Terminal
from tasks.cluster import settings
from tasks.host import resources
from topology.model.fields import SIZE, size_in_bytes


def _size(_context: Any, _option: Any, value: str | None) -> int | None:
    if value is not None and not (re.match(SIZE, value) and size_in_bytes(value)):
        raise click.BadParameter('write a size such as "64G"')
    return None if value is None else size_in_bytes(value)


def _without_traceback(record: logging.LogRecord) -> bool:
    """Dask logs several tracebacks when its scheduler ends. rock's own are sent to the client."""
    record.exc_info = None
    return True


@click.command()
@click.argument("address")
@click.option(
    "-j",
    "--jobs",
    metavar="N",
    type=click.IntRange(1, 4096),
    help="Parallel jobs, shared by all steps. Default: by cores and memory.",
)
@click.option(
    "--memory", metavar="SIZE", callback=_size, help="Memory for all steps. Default: all."
)
@click.option(
    "--directory",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to build in. Default: one beside the store.",
)
@click.option("--name", metavar="NAME", help="Its name in logs. Default: from the host name.")
def command(
    address: str, jobs: int | None, memory: int | None, directory: Path | None, name: str | None
) -> None:
    require_linux()
    address = settings.scheduler_address(address)
    settings.load_dask()
    from tasks.cluster.worker import RockPlugin, serve

    for handler in logging.getLogger("distributed").handlers:
        handler.addFilter(_without_traceback)
    terminal = Terminal(sys.stdout)
    jobs, memory = jobs or resources.default_jobs(), memory or resources.memory()
    asyncio.run(serve(address, name, RockPlugin(directory, jobs, memory, terminal), terminal))
