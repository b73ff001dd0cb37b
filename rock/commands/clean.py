"""Remove build directories and trees from the workspace. The store keeps its results."""

import sys
from pathlib import Path

import click

from rock.options.request import Request, names_option, with_request
from rock.ui.output import counted, print_json
from rock.ui.terminal import Terminal
from tasks.fs.files import remove
from tasks.process.commands import end_processes
from tasks.workspace.paths import WorkspacePaths


@click.command()
@names_option("--only", help="Only these artifacts, in all variants and for all targets.")
@with_request(planning=False)
def command(request: Request, only: tuple[str, ...]) -> None:
    layout = WorkspacePaths(request.file.parent)
    names = [request.topology.resolve(name) for name in only]
    with layout.locked(Terminal(sys.stderr)):
        artifacts = map(layout.artifact, names) if only else (layout.root / "units").glob("*")
        units = sorted(unit for artifact in artifacts for unit in artifact.glob("*"))
        twins = (layout.worker / unit.relative_to(layout.root) for unit in units)
        for unit in [*filter(Path.is_dir, twins), *units]:
            if (unit / "running").exists():
                end_processes(unit)
            # Its records go first, so that what a kill leaves behind is trusted by nothing.
            for path in sorted(unit.iterdir(), key=lambda each: each.is_dir()):
                remove(path)
            remove(unit)
        if not only:
            remove(layout.root / "observed")
            remove(layout.root / "null")
    if request.json:
        print_json({"removed": list(map(str, units))})
    else:
        print(f"removed {counted(len(units), 'unit')} from {layout.root.parent}")
