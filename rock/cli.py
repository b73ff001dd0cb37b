"""The command line: finds the commands, and turns every error into a message and an exit code.

Each module of `rock.commands` is one command, named like the module. It defines `command`, and
the first line of its docstring is its entry in `rock --help`, which imports none of them.
"""

import importlib
import io
import os
import sys
from typing import Any

import click

from rock.invocation import Invocation, folder_option
from rock.signals import INTERRUPTED
from tasks.statcache.checker import StatChecker

_COMMANDS = os.path.join(os.path.dirname(__file__), "commands")


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        files = os.listdir(_COMMANDS)
        return sorted(name[:-3] for name in files if name.endswith(".py") and name[0] != "_")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"rock.commands.{cmd_name}")
        command: click.Command = module.command
        command.name, command.help = cmd_name, module.__doc__
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.list_commands(ctx) and not ctx.resilient_parsing:
            from topology.names import suggest

            ctx.fail(f'unknown command "{args[0]}"; {suggest(args[0], self.list_commands(ctx))}')
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = []
        for name in self.list_commands(ctx):
            with open(os.path.join(_COMMANDS, f"{name}.py"), encoding="utf-8") as source:
                rows.append((name, source.readline().strip('"\n')))
        with formatter.section("Commands"):
            formatter.write_dl(rows)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rock-build")
@folder_option
def rock() -> None:
    """Build, test and ship a stack of CMake, Meson and autotools projects."""


def run(arguments: list[str], checker: StatChecker | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        invocation = Invocation(arguments, os.getcwd(), checker or StatChecker())
        return int(rock.main(arguments, "rock", standalone_mode=False, obj=invocation) or 0)
    except click.ClickException as error:
        from tasks.secret import hide

        error.show(text := io.StringIO())
        sys.stderr.write(hide(text.getvalue()))
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        from rock.ui.output import report_error

        own = arguments[: arguments.index("--")] if "--" in arguments else arguments
        return report_error(error, as_json="--json" in own)
