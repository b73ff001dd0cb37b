"""Reports the names in a list that do not resolve."""

from collections.abc import Callable, Iterable, Iterator

from topology.errors import KeyPath, Problem, RockError
from topology.graph.options import PLATFORMS
from topology.names import suggest


def unknown_names(
    path: KeyPath, names: Iterable[str], resolve: Callable[[str], object], subject: str = ""
) -> Iterator[Problem]:
    """`resolve` raises `RockError` for an unknown name. `subject` starts each message."""
    for name in names:
        try:
            resolve(name)
        except RockError as error:
            value = None if name == path[-1] else name
            yield Problem(path, subject + error.message, error.hint, value)


def unknown_platforms(
    path: KeyPath, names: Iterable[str], warning: bool = False
) -> Iterator[Problem]:
    for name in (each for each in names if each.lower() not in PLATFORMS):
        yield Problem(path, f'unknown platform "{name}"', suggest(name, PLATFORMS), name, warning)
