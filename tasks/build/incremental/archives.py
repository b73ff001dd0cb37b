"""Finds what each static library was made from. An archiver reads only the files it is given."""

import re
from collections.abc import Iterator, Mapping

from tasks.build.incremental.command_line import simple_words
from tasks.build.incremental.ninja import Deps
from tasks.build.reports import reported_archives
from tasks.recipes.build_env import BuildEnv

_ADDS_MEMBERS = re.compile(r"-?[cqrsDT]+")


def archiver_calls(env: BuildEnv, output: str, command: str) -> list[list[str]]:
    """The members of each call of `ar` or `ranlib`. Empty if the command does anything else."""
    removals = (["rm", "-f", output], [env.tools.commands["cmake"][0], "-E", "rm", "-f", output])
    calls: list[list[str]] = []
    for part in command.split(" && "):
        match simple_words(part):
            case words if words == [":"] or words in removals:
                pass
            case [program, archive] if archive == output and _is_wrapper(env, program, "ranlib"):
                calls.append([])
            case [program, letters, archive, *members] if (
                archive == output
                and _is_wrapper(env, program, "ar")
                and _ADDS_MEMBERS.fullmatch(letters)
                and not any(each.startswith(("-", "@")) for each in members)
            ):
                calls.append(members)
            case _:
                return []
    return calls


def finished_archives(env: BuildEnv, commands: Mapping[str, str]) -> Iterator[tuple[str, Deps]]:
    """The archives that nothing but their own command wrote. `commands` are those that ran."""
    for output, (count, mtime) in reported_archives(env).items():
        if len(calls := archiver_calls(env, output, commands.get(output, ""))) == count:
            yield output, Deps(mtime, [member for members in calls for member in members])


def _is_wrapper(env: BuildEnv, program: str, name: str) -> bool:
    return program in (name, env.program(name))
