"""Loads and validates a `Topology` from its files, and finds every problem in one pass."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from topology.errors import Diagnostic, Problem, Problems, RockError, TooManyProblems, TopologyError
from topology.loading.decode import validate
from topology.loading.overlays import MAX_BYTES, Layer, Raw, locate, parse
from topology.loading.plugins import resolve_plugins
from topology.loading.projects import is_built_elsewhere, projects_of
from topology.loading.references import overlay, resolve_references
from topology.model.artifacts import FORMAT_VERSION, Document, Source, SourceOverride, Topology

FILE = "BUILD_TOPOLOGY.toml"
LOCAL = "rock.local.toml"
OVERLAYS = ("rock.toml", LOCAL)
"""Merged over the topology in this order. The second is for one developer, and not committed."""

Read = Callable[[Path], bytes | None]
"""A file's content, or None if there is no such file. It may come from a commit."""


@dataclass(frozen=True)
class LoadResult:
    """The valid part of a topology, and the errors and warnings about the rest."""

    topology: Topology
    layers: list[Layer]
    diagnostics: list[Diagnostic]


def load(path: str | os.PathLike[str] = ".") -> Topology:
    """Load a topology file, or the one of the workspace around a folder.

    Raises `TopologyError` with every problem, or `RockError` if there is no file to read.
    """
    given = Path(path)
    return load_from(find(given) if given.is_dir() else given, read_disk)


def load_from(file: Path, read: Read) -> Topology:
    found = load_leniently(file, read)
    if errors := [each for each in found.diagnostics if not each.warning]:
        raise TopologyError(errors)
    return replace(found.topology, warnings=tuple(found.diagnostics))


def find(start: Path) -> Path:
    start = start.resolve()
    for folder in (start, *start.parents):
        for name in (FILE, OVERLAYS[0]):
            if (folder / name).is_file():
                return folder / name
    raise RockError(
        f"no {FILE} in {start} or above it", "name one with --topology, or run `rock init`"
    )


def files_of(file: Path) -> list[Path]:
    """The files that make up a topology, whether or not they exist."""
    file = file.parent.resolve() / file.name
    return [file, *(file.with_name(name) for name in OVERLAYS if name != file.name)]


def read_disk(file: Path) -> bytes | None:
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise RockError(f"cannot read {file}: {error.strerror}") from None


def load_leniently(file: Path, read: Read) -> LoadResult:
    from topology.loading.checks.tables import table_problems

    main, *overlays = files_of(file)
    if (content := read(main)) is None:
        raise RockError(f"there is no topology at {file}", "check the path, or run `rock init`")
    layers = [parse(main.name, content)]
    layers += [parse(each.name, text) for each in overlays if (text := read(each)) is not None]

    diagnostics: list[Diagnostic] = []
    tables: Raw = {}
    shared: Raw = {}
    for layer in layers:
        _refuse_newer_format(layer)
        with _collecting([layer], diagnostics) as invalid:
            layer.tables = validate(layer.tables, Document, invalid)
        diagnostics += locate(invalid, [layer])
        shared = tables if layer.file == LOCAL else {}
        tables = overlay(tables, layer)

    with _collecting(layers, diagnostics) as problems:
        resolve_references(tables, problems)
        resolve_plugins(tables, problems)
    document = msgspec.convert(tables, Document)
    topology = Topology(main.parent, document, overrides=_overrides(shared, document))
    if is_built_elsewhere(document):
        try:
            topology = replace(topology, projects=projects_of(document, main.parent, read))
        except TopologyError as error:
            # Most commands do not need the names of projects.
            diagnostics += (replace(each, warning=True) for each in error.diagnostics)
    with _collecting(layers, diagnostics, problems):
        for problem in table_problems(topology):
            problems.append(problem)
    if not any(layer.text.strip() for layer in layers):
        # A failed write can leave an empty file, and CI would then find nothing to do.
        problems.append(Problem((), "the file is empty", "declare an artifact, or run `rock init`"))
    # A value that was dropped as invalid would otherwise be reported again as missing.
    reported = {(each.file, each.line) for each in diagnostics if not each.warning}
    diagnostics += (d for d in locate(problems, layers) if (d.file, d.line) not in reported)
    order = {layer.file: index for index, layer in enumerate(layers)}
    diagnostics.sort(key=lambda each: (order.get(each.file, len(order)), each.line))
    return LoadResult(topology, layers, diagnostics)


def _overrides(shared: Raw, document: Document) -> dict[str, SourceOverride]:
    """The sources of the shared files that differ once the local file is merged."""
    sources = {
        name: msgspec.convert(table["source"], Source)
        for name, table in shared.get("artifacts", {}).items()
        if "source" in table and name in document.artifacts
    }
    return {
        name: SourceOverride(LOCAL, source)
        for name, source in sources.items()
        if source != document.artifacts[name].source
    }


@contextmanager
def _collecting(
    layers: list[Layer], earlier: list[Diagnostic], problems: Problems | None = None
) -> Iterator[Problems]:
    problems = Problems() if problems is None else problems
    try:
        yield problems
    except TooManyProblems:
        raise TopologyError([*earlier, *locate(problems, layers)]) from None


def _refuse_newer_format(layer: Layer) -> None:
    match layer.tables:
        case {"metadata": {"rock_format": int(version)}} if version > FORMAT_VERSION:
            message = f"the file is in format {version}, and this rock reads {FORMAT_VERSION}"
            problem = Problem(("metadata", "rock_format"), message, "upgrade rock")
            raise TopologyError(locate([problem], [layer]))
