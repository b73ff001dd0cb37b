"""Which artifacts a run covers: `--only`, narrowed by `--affected`."""

from dataclasses import dataclass

import click

from rock.options.changes import Range, affected, with_range
from rock.options.request import Command, Request, gathered, only_option
from rock.ui.output import remark


@dataclass(frozen=True)
class Scope:
    only: tuple[str, ...]
    affected: bool
    change: Range

    def names(self, request: Request, *, testing: bool = False) -> list[str] | None:
        """The selected artifacts. None means those of the profile."""
        if self.change and not self.affected:
            raise click.UsageError("--base, --head and --files go with --affected")
        if not self.affected:
            return list(self.only) or None
        from topology.graph.selection import select

        impact = affected(request, self.change)
        reached = impact.test if testing else impact.build
        selection = select(request.topology, request.choices, self.only or None)
        # `--only` builds what its artifacts need, but does not test it.
        nodes = [u.node for u in selection.roots] if testing and self.only else selection.tables
        allowed = {node.name for node in nodes}
        if outside := [name for name in reached if name not in allowed]:
            chooser = "--only" if self.only else f"profile {request.choices.profile_name}"
            remark(f"note: affected, but not chosen by {chooser}: {', '.join(outside)}")
        return [name for name in reached if name in allowed]


def with_scope(function: Command) -> Command:
    """Passes the command a `Scope` as `scope`."""
    flag = click.option("--affected", is_flag=True, help="Only what the change reaches.")
    return gathered(function, Scope, "scope", only_option, flag, with_range)
