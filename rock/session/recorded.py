"""Makes every run of a command the last run of `rock report`, even one without steps."""

import functools
from typing import Any

from rock.options.request import Command, Request
from rock.session.running import command_line, require_linux
from tasks.workspace.history import recording
from tasks.workspace.paths import WorkspacePaths
from topology.model.artifacts import DEFAULT


def recorded(function: Command) -> Command:
    """Goes below `with_request`. A dry run is not recorded."""

    @functools.wraps(function)
    def with_record(request: Request, **values: Any) -> Any:
        require_linux()
        if values.get("dry_run") or not request.file.is_file():
            return function(request=request, **values)
        paths = WorkspacePaths(request.file.parent)
        with recording(paths, command_line(), request.profile or DEFAULT):
            return function(request=request, **values)

    return with_record
