"""`--format` and `-o`, for the commands that have several output formats."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import click

from rock.options.request import Command
from tasks.fs.user_file import write_whole
from topology.errors import RockError

Suffixes = Mapping[str, tuple[str, ...]]
"""Each format, the default first, with the file name suffixes that select it."""


def options(suffixes: Suffixes) -> Callable[[Command], Command]:
    form = click.option(
        "--format",
        "form",
        type=click.Choice(list(suffixes), case_sensitive=False),
        help=f"Default: by the suffix of -o, or {next(iter(suffixes))}.",
    )
    output = click.option(
        "-o",
        "--output",
        type=click.Path(dir_okay=False, path_type=Path),
        callback=lambda _context, _option, path: None if path == Path("-") else path,
        help="Write to FILE, not to stdout.",
    )
    return lambda command: form(output(command))


def choose(suffixes: Suffixes, form: str | None, output: Path | None, as_json: bool) -> str:
    if as_json and (output or form not in (None, "json")):
        raise RockError("--json prints JSON on stdout", "leave it out to use --format or -o")
    if as_json or form or not output:
        return "json" if as_json else form or next(iter(suffixes))
    endings = {ending: name for name, some in suffixes.items() for ending in some}
    if matching := [ending for ending in endings if output.name.lower().endswith(ending)]:
        return endings[max(matching, key=len)]
    raise RockError(
        f'the name "{output.name}" does not tell the format',
        f"end it in one of {', '.join(endings)}, or give --format",
    )


def in_colour(output: Path | None) -> bool:
    return not output and sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def write(text: str, output: Path | None) -> None:
    """Write UTF-8 whatever the locale, since all these formats are defined in it."""
    content = text.encode(errors="backslashreplace")
    if output:
        write_whole(output, content)
    else:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
