"""The packages of rock's own environment that it lends to builds and suites."""

from collections.abc import Iterable
from functools import cache
from importlib import metadata

from packaging.requirements import Requirement


@cache
def with_requirements(name: str) -> frozenset[str]:
    required = map(Requirement, metadata.requires(name) or ())
    needed = (e.name for e in required if not e.marker or e.marker.evaluate({"extra": ""}))
    return frozenset([name]).union(*map(with_requirements, needed))


def package_files(names: Iterable[str]) -> list[str]:
    """Their top folders and modules."""
    return sorted({each for name in names for each in _tops(name)})


@cache
def _tops(name: str) -> set[str]:
    package = metadata.distribution(name)
    tops = {each.parts[0] for each in package.files or ()} - {"..", "__pycache__"}
    return {str(package.locate_file(top)) for top in tops}
