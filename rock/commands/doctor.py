"""Check that this machine can build the stack, and say what to install."""

import tempfile
from pathlib import Path

import click

from rock.options.request import Request, only_option, with_request
from rock.session.running import require_linux
from rock.ui.output import print_json
from topology.graph.selection import select


@click.command()
@only_option
@with_request(planning=False)
def command(request: Request, only: tuple[str, ...]) -> int:
    require_linux()
    from tasks.cache import store
    from tasks.doctor import health
    from tasks.statcache.cache import StatCache

    selection = select(request.topology, request.choices, only or None)
    # A temporary stat cache, so that the checks use no cached value and write nothing.
    with tempfile.TemporaryDirectory() as scratch:
        findings, install = health.run_checks(
            request.topology, selection, store.default_folder(), StatCache(Path(scratch))
        )
    if request.json:
        print_json({"checks": [each._asdict() for each in findings], "install": install})
    else:
        for each, following in zip(findings, [*findings[1:], None], strict=True):
            print(f"{each.status:<8} {each.check:<10} {each.message}")
            if each.hint and not (following and following.hint == each.hint):
                print(f"{'':<20}hint: {each.hint}")
        if install:
            print(f"\nTo install what is missing:\n  {install}")
    return int(any(each.status == "error" for each in findings))
