"""Draw the graph of artifacts.

The format follows the suffix of -o: .txt, .dot, .mmd, .json, .svg or .html.
"""

from pathlib import Path
from typing import get_args

import click

from rock.drawing import dot, mermaid
from rock.drawing.focus import Focus
from rock.drawing.marked_graph import MarkedGraph, affected_by, diff_against, unmarked
from rock.drawing.picture import Grouping, Picture
from rock.drawing.tree import tree
from rock.options import formats
from rock.options.changes import Range, with_range
from rock.options.request import Request, names_option, only_option, with_request
from rock.ui.output import json_text, remark

_SUFFIXES = {
    "tree": (".txt",),
    "dot": (".dot", ".gv"),
    "mermaid": (".mmd", ".mermaid"),
    "json": (".json",),
    "svg": (".svg",),
    "html": (".html", ".htm"),
}
_GROUPING = click.Choice(get_args(Grouping), case_sensitive=False)


@click.command()
@only_option
@names_option("--dependents", help="These artifacts, and what needs them.")
@click.option("--between", nargs=2, metavar="A B", help="Every path from one to the other.")
@click.option("--depth", type=click.IntRange(0), metavar="N", help="Go at most N edges out.")
@click.option("--implied", is_flag=True, help="Also draw the edges that others imply.")
@click.option("--cluster", type=_GROUPING, help="Frame the artifacts of each.")
@click.option("--collapse", type=_GROUPING, help="Draw one box for each.")
@click.option("--affected", is_flag=True, help="Mark what a change reaches.")
@with_range
@click.option("--diff", metavar="REF", help="Mark what differs since the branch left REF.")
@formats.options(_SUFFIXES)
@with_request(planning=True)
def command(
    request: Request,
    only: tuple[str, ...],
    dependents: tuple[str, ...],
    between: tuple[str, str] | None,
    depth: int | None,
    implied: bool,
    cluster: Grouping | None,
    collapse: Grouping | None,
    affected: bool,
    change: Range,
    diff: str | None,
    form: str | None,
    output: Path | None,
) -> None:
    form = formats.choose(_SUFFIXES, form, output, request.json)
    if between and depth is not None and not (only or dependents):
        raise click.UsageError("--depth does not apply to --between")
    full = _graph(request, affected, change, diff)
    focus = Focus(full.resolve(only), full.resolve(dependents), full.resolve(between or ()), depth)
    picture = focus.apply(full.picture)
    for grouping in (cluster, collapse):
        if grouping and not any(picture.clusters(grouping)):
            remark(f"note: none of these artifacts is in a {grouping}")

    if form == "html":
        from rock.drawing.page import page
        from rock.drawing.panel import panel_data

        title = full.topology.root.name
        text = page(title, picture, panel_data(request, full), implied, cluster, collapse)
    else:
        picture = picture.collapsed(collapse) if collapse else picture
        if form == "tree":
            text = tree(picture, focus, implied, cluster, formats.in_colour(output))
        else:
            text = _drawing(form, picture, implied, cluster)
    formats.write(text, output)


def _graph(request: Request, affected: bool, change: Range, diff: str | None) -> MarkedGraph:
    if diff is None:
        return affected_by(request, change) if affected or change else unmarked(request)
    if affected or change:
        raise click.UsageError("--diff and --affected mark different things; give one of them")
    if not diff:
        raise click.UsageError("--diff cannot be empty")
    return diff_against(request, diff)


def _drawing(form: str, picture: Picture, implied: bool, cluster: Grouping | None) -> str:
    if form == "json":
        return json_text(picture.as_json())
    if form == "dot":
        return dot.dot(picture, implied, cluster)
    if form == "svg":
        from rock.drawing.svg import svg

        return svg(picture, implied, cluster)
    text = mermaid.mermaid(picture, implied, cluster)
    if not mermaid.fits(text):
        remark("warning: this is more than Mermaid draws by default; try --collapse or --only")
    return text
