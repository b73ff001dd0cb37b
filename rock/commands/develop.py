"""Edit a pinned source in the workspace, and turn the commits into patches.

The source is checked out in develop/NAME with a commit for each of its patches, and builds use that
folder. --done writes the commits back as patch files, and builds use the pin again.
"""

import os

import click

from rock.options.request import Request, name_argument, with_request
from rock.ui.output import print_json, remark
from tasks.pins.develop import Checkout
from tasks.pins.edit import PinName, pin_named
from tasks.pins.resolve import store_for


@click.command()
@name_argument
@click.option("--done", is_flag=True, help="Write the commits as patches, and go back to the pin.")
@with_request(planning=False)
def command(request: Request, name: str, done: bool) -> int:
    name, local = request.topology.resolve(name), store_for(request.topology.root)
    checkout = Checkout(request.file, request.topology, name, local)
    with local.in_use():
        return _finish(request, checkout) if done else _start(request, checkout)


def _start(request: Request, checkout: Checkout) -> int:
    conflict, name, folder = checkout.start(), checkout.name, os.path.relpath(checkout.path)
    if request.json:
        print_json({"name": name, "path": str(checkout.path), "conflict": conflict})
    else:
        print(f"{name} is built from {folder}; commit there, then run rock develop {name} --done")
    if conflict:
        remark(
            f"{conflict}\nerror: a patch does not apply, and its rejected parts are in .rej files"
        )
        remark(f"  hint: in {folder}, mend and `git add` the files, then `git am --continue`;")
        remark("        `git am --skip` drops the patch")
    return int(bool(conflict))


def _finish(request: Request, checkout: Checkout) -> int:
    # The current folder may be in the checkout, which is about to move.
    os.chdir(request.topology.root)
    before = pin_named(request.topology, PinName(checkout.name)).patches
    patches, written, kept = checkout.finish()
    dropped = [path for path in before if path not in patches]
    if request.json:
        result = {"patches": patches, "written": written, "dropped": dropped, "kept": str(kept)}
        print_json({"name": checkout.name, **result})
        return 0
    for path in written:
        print(f"wrote {path}")
    for path in dropped:
        print(f"{path} has no commit, so it is no longer applied")
    print(
        f"{checkout.name} is built from its pin; the checkout has moved to {os.path.relpath(kept)}"
    )
    return 0
