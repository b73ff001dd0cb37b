"""Plain output: the one JSON document, remarks on stderr, and errors."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tasks.fs.os_errors import describe_os_error, limit_behind
from tasks.secret import hide
from topology.errors import Diagnostic, RockError, TopologyError

JSON_VERSION = 1


def json_text(document: Mapping[str, Any]) -> str:
    return json.dumps({"version": JSON_VERSION, **document}, indent=2) + "\n"


def print_json(document: Mapping[str, Any]) -> None:
    sys.stdout.write(json_text(document))


def remark(text: str) -> None:
    print(hide(text), file=sys.stderr)


def diagnostics_as_json(diagnostics: Iterable[Diagnostic]) -> list[dict[str, Any]]:
    return [
        {
            "file": each.file,
            "line": each.line,
            "message": hide(each.message),
            "hint": hide(each.hint),
        }
        for each in diagnostics
    ]


def report_error(error: Exception, as_json: bool) -> int:
    """Print the error that ended a command, and return the exit code. A bug is raised again."""
    if isinstance(error, OSError):
        code, error = 1, RockError(describe_os_error(error, _written_folders()))
    elif isinstance(error, RockError):
        code = error.exit_code
    elif limit := limit_behind(error):
        code, error = 1, RockError(limit)
    else:
        raise error
    if isinstance(error, TopologyError):
        remark(str(error))
        errors = diagnostics_as_json(error.diagnostics)
    else:
        remark(f"error: {error}")
        texts = {"message": hide(error.message), "hint": hide(error.hint)}
        errors = [{"file": None, "line": None, **texts}]
    if as_json:
        print_json({"errors": errors})
    return code


def _written_folders() -> Iterator[Path]:
    import tempfile

    from tasks.cache.store import default_folder

    yield from (Path.cwd(), default_folder(), Path(tempfile.gettempdir()))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
