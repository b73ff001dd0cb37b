"""Show, verify or trim the local store of results."""

import re
from collections.abc import Callable
from typing import Any

import click

from rock.options.request import Request, with_request
from rock.session.running import remote_option
from rock.ui.output import counted, print_json
from tasks.cache import gc
from tasks.cache.store import Store, default_folder
from tasks.fs.sizes import size_text
from tasks.secret import Secret
from topology.model.fields import DURATION, SIZE, seconds, size_in_bytes

command = click.Group()


def _quantity(pattern: str, like: str, read: Callable[[str], float]) -> Callable[..., Any]:
    def convert(_context: Any, _option: Any, text: str | None) -> float | None:
        if text is None or text == "0":
            return None if text is None else 0
        if not re.match(pattern, text):
            raise click.BadParameter(f'"{text}" is not {like}')
        return read(text)

    return convert


def _totals(objects: list[gc.StoredObject]) -> dict[str, int]:
    return {"objects": len(objects), "bytes": sum(each.size for each in objects)}


def _describe(totals: dict[str, int]) -> str:
    return f"{size_text(totals['bytes'])} in {counted(totals['objects'], 'object')}"


@command.command()
@remote_option
@with_request(planning=False)
def status(request: Request, remote_cache: Secret | None) -> None:
    """Show the store's folder and contents, and whether the remote cache is reachable."""
    folder, bound = default_folder(), gc.bound()
    store = Store(folder, remote_cache)
    objects = list(gc.contents(store))
    sections = {
        name: _totals([each for each in objects if each.section == name])
        for name in dict.fromkeys(each.section for each in objects)
    }
    remote = store.remote and {
        "url": store.remote.url,
        "reachable": store.remote.is_up(),
        "reason": store.remote.failure or store.remote.denial,
    }
    if request.json:
        local = {"folder": str(folder), **_totals(objects), "max_bytes": bound}
        return print_json(local | {"sections": sections, "remote": remote})
    print(f"store: {folder}")
    print(f"holds: {_describe(_totals(objects))}, of at most {size_text(bound)}")
    for name, totals in sections.items():
        print(f"  {name}: {_describe(totals)}")
    if not remote:
        return print("remote cache: none")
    return print(f"remote cache: {remote['url']} ({remote['reason'] or 'it answers'})")


@command.command()
@with_request(planning=False)
def verify(request: Request) -> int:
    """Check every byte of the store, and remove what is damaged."""
    store = Store(default_folder())
    objects, damaged = list(gc.contents(store)), []
    for each in objects:
        if damage := gc.find_damage(each):
            gc.discard(store, each)
            damaged.append({"path": str(each.path), "reason": damage})
    if request.json:
        print_json({"checked": _totals(objects), "damaged": damaged})
    else:
        for found in damaged:
            print(f"removed {found['path']}: {found['reason']}")
        print(f"checked {_describe(_totals(objects))}: {len(damaged) or 'none'} damaged")
    return 1 if damaged else 0


@command.command("gc")
@click.option(
    "--max-size",
    metavar="SIZE",
    callback=_quantity(SIZE, 'a size such as "20G"', size_in_bytes),
    help=f"Keep at most this much. Default: ${gc.BOUND_VARIABLE}, or {gc.DEFAULT_BOUND}.",
)
@click.option(
    "--max-age",
    metavar="TIME",
    callback=_quantity(DURATION, 'a duration such as "30d" or "12h"', seconds),
    help="Also remove what has not been used for this long.",
)
@click.option("-n", "--dry-run", is_flag=True, help="Only show how much would be removed.")
@with_request(planning=False)
def gc_command(
    request: Request, max_size: int | None, max_age: float | None, dry_run: bool
) -> None:
    """Remove the least recently used objects, except those that running builds use."""
    limit = gc.bound() if max_size is None else max_size
    removed, kept = map(_totals, gc.collect(Store(default_folder()), limit, max_age, dry_run))
    if request.json:
        return print_json({"removed": removed, "kept": kept})
    busy = ", which running builds use" if kept["bytes"] > limit else ""
    verb = "would remove" if dry_run else "removed"
    return print(f"{verb} {_describe(removed)}, leaving {_describe(kept)}{busy}")
