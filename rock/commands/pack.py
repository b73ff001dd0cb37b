"""Split built artifacts into archives, or merge them into one relocatable folder."""

from pathlib import Path
from typing import Any

import click

from rock.options.changes import Scope, with_scope
from rock.options.request import Request, with_request
from rock.session.running import RunOptions, running, with_run_options
from rock.ui.output import counted
from tasks.fs.sizes import size_text
from tasks.pack.packer import Packer, PackResult
from tasks.steps.events import Note
from tasks.workspace.paths import STATE

_FOLDER: dict[str, Any] = {
    "metavar": "DIR",
    "type": click.Path(path_type=Path, file_okay=False, resolve_path=True),
}


@click.command()
@with_scope
@click.option("-o", "--output", **_FOLDER, help="Where archives go. Default: .rock/archives.")
@click.option(
    "--compression", type=click.Choice(["zst", "xz"], case_sensitive=False), help="Default: zst."
)
@click.option("--force", is_flag=True, help="Replace archives in DIR whose contents differ.")
@click.option("--flatten", **_FOLDER, help="Create this one folder instead of archives.")
@click.option("--allow-incremental", is_flag=True, help="Also pack what no clean build made.")
@with_run_options
@with_request(planning=False)
def command(
    request: Request,
    options: RunOptions,
    scope: Scope,
    output: Path | None,
    compression: str | None,
    force: bool,
    flatten: Path | None,
    allow_incremental: bool,
) -> int:
    if flatten and (output or compression or force):
        raise click.UsageError("--flatten cannot be used with -o, --compression or --force")
    with running(request, options, scope.names(request), clean=not allow_incremental) as run:
        session = run.session
        packer = Packer(
            session.workspace, session.installed, session.store, session.jobs.count, flatten
        )
        run.begin()
        run.perform(session.build_steps())
        if session.failed:
            return run.report()
        folder = flatten or output or session.topology.root / STATE / "archives"
        if flatten:
            result = packer.flatten(folder)
        else:
            result = packer.pack(folder, compression or "zst", replace=force or not output)
        for warning in result.warnings:
            run.terminal(Note(warning, warning=True))
        document = _as_json(result, folder)
        code = run.report(**document)
    if not request.json:
        for each in document["archives"]:
            print(f"{size_text(each['bytes']):>10}  {each['file']}")
        made = "one tree" if flatten else counted(len(result.archives), "archive")
        print(f"{made} in {folder}")
    return code


def _as_json(result: PackResult, folder: Path) -> dict[str, Any]:
    archives = [
        {
            **each.package.unit.as_json(),
            "component": each.component,
            "file": each.name,
            "bytes": (folder / each.name).stat().st_size,
            "sha256": checksum,
        }
        for each, checksum in result.archives
    ]
    return {
        "folder": str(folder),
        "archives": archives,
        "unclaimed": [
            unit.as_json() | {"paths": paths} for unit, paths in result.unclaimed.items()
        ],
        "warnings": result.warnings,
    }
