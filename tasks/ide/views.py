"""Keeps a view of each artifact's files in `.rock/files/NAME`, and the compilation database.

A built program names a workspace file by its own path, and any other file by its path in a view:
a pinned source, generated code, split DWARF or a dependency's header. No build reads a view.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from tasks.build import compile_info
from tasks.build.compile_info import COMMANDS, SPLIT_DWARF, UNIT, store_compile_info
from tasks.build.diagnostics import original_folder
from tasks.build.execute import LocalExecutor
from tasks.build.lookup import ResultFinder
from tasks.build.request import RequestFactory
from tasks.build.source_copies import CODE_SUFFIXES
from tasks.build.trees import MissingTree
from tasks.cache.archive import Damaged
from tasks.fs import manifests, state_file
from tasks.fs.digests import digest_value
from tasks.fs.files import remove
from tasks.fs.manifests import FILE, LINK, Entry, Manifest
from tasks.fs.synced_dir import Supply, SyncedDir
from tasks.ide.database import EntryWriter
from tasks.keys.key import Kind
from tasks.sources.scan import SOURCE, WORKSPACE
from tasks.sources.snapshot import SourceChanged
from tasks.steps.events import Emit, Note, StepId
from tasks.steps.step import Context, Control, Replan
from tasks.workspace.paths import DATABASE, IDE, file_name, view_path
from topology.errors import RockError
from topology.graph.units import Unit

_READ_ONLY = 0o444
_VERSION = 2
"""Raise this when the same build gives another view, or other entries of the database."""


class Views:
    def __init__(
        self, finder: ResultFinder, requests: RequestFactory, executor: LocalExecutor, emit: Emit
    ) -> None:
        self._workspace = finder.workspace
        self._scanner = finder.scanner
        self._installed = finder.installed
        self._requests = requests
        self._executor = executor
        self._emit = emit
        self._states = self._workspace.paths.root / "views"
        self._sources = cache(self._open_sources)
        self._origins = cache(self._find_origins)

    def update(self, units: Iterable[Unit], thorough: bool = False) -> None:
        """Update the views of some units, and then the database. The first of each name counts.

        The build directory stands in for a unit that has no result. A `thorough` update undoes
        edits, and compiles a unit again if no cache has its compile commands.
        """
        chosen: dict[str, Unit] = {}
        for unit in units:
            chosen.setdefault(unit.name, unit)
        changed = thorough
        for unit in chosen.values():
            try:
                changed |= self._update(unit, thorough)
            except (RockError, OSError, Damaged, MissingTree, Replan, SourceChanged) as error:
                self._emit(Note(f"{view_path(unit.name)} is out of date: {error}", warning=True))
        if changed and (self._workspace.root / IDE).is_dir():
            self._write_database()

    def count_entries(self) -> int:
        return len(self._entries())

    def exists(self, unit: Unit) -> bool:
        return self._state_file(unit.name).exists()

    def _update(self, unit: Unit, thorough: bool) -> bool:
        selection, view = self._workspace.selection, self._view(unit)
        inputs, result = self._scanner.inputs(unit), self._installed.results.get(unit)
        info = result.compile_info if result else self._from_build_directory(unit)
        source_parts = [inputs.parts.get(kind.part()) for kind in (Kind.PIN, Kind.PATCHES)]
        prefix = [
            (self._installed.reference(each), repr(selection.table(each).source))
            for each in selection.prefix(unit)
        ]
        table = selection.table(unit)
        stamp = digest_value(
            [_VERSION, str(view), info, source_parts, prefix, repr(table), inputs.tools.commands]
        )
        state = state_file.load(self._state_file(unit.name))
        is_there = SyncedDir(view).holds(stamp) if thorough else view.is_dir()
        if state and state[0] == stamp and is_there:
            return False
        if info and not self._executor.store.has_tree(info):
            if not thorough:
                raise RockError("no cache has its compile commands any more", "run rock ide")
            request = self._requests.repeat(unit, "no cache has its commands", self._context(unit))
            self._executor.build_tree(request, self._context(unit))
            info = self._from_build_directory(unit)
        entries = self._write_view(unit, info, stamp)
        state_file.save(self._state_file(unit.name), (stamp, list(map(json.dumps, entries))))
        return True

    def _write_view(self, unit: Unit, info: str, stamp: str) -> list[dict[str, object]]:
        view, originals = self._view(unit), self._originals(unit)
        files, supply_source = self._sources(unit)
        manifest = {p: e for p, e in files.items() if p.partition("/")[0] not in originals}
        links, origins = self._prefix(unit)
        with self._executor.store.scratch() as scratch:
            unpacked, generated = scratch / "files", dict[str, Entry]()
            commands = self._unpack(info, unpacked, view, originals) if info else []
            if info:
                generated = {p: e for p, e in manifests.scan(unpacked).items() if e.kind == FILE}
            if SOURCE in originals:
                generated = {p: e for p, e in generated.items() if not p.startswith(f"{SOURCE}/")}
                links[SOURCE] = Entry(LINK, value=str(originals[SOURCE]))

            def supply(destinations: Mapping[str, str]) -> None:
                supply_source({p: to for p, to in destinations.items() if p not in generated})
                for path in destinations.keys() & generated.keys():
                    Path(destinations[path]).write_bytes((unpacked / path).read_bytes())

            read_only = {
                path: entry._replace(mode=_READ_ONLY) if entry.kind == FILE else entry
                for path, entry in (manifest | generated).items()
            }
            SyncedDir(view, save_edits=True).sync(read_only | links, supply, label=stamp)
        remove(header_maps := self._states / "headers" / view.name)
        writer = EntryWriter(
            self._requests.build_env(unit),
            view,
            originals,
            frozenset(generated),
            origins,
            header_maps,
        )
        return [entry for command in commands for entry in writer.entries(command)]

    def _unpack(
        self, info: str, folder: Path, view: Path, originals: Mapping[str, Path]
    ) -> list[compile_info.CompileCommand]:
        """Leaves the generated code in `folder`, with this workspace's paths in it."""
        with self._executor.store.open_tree(info) as reader:
            wanted = {p: e for p, e in reader.manifest.items() if p.endswith(CODE_SUFFIXES)}
            as_stored = {
                p: e for p, e in reader.manifest.items() if p == COMMANDS or p.endswith(SPLIT_DWARF)
            }
            SyncedDir(folder).sync(wanted | as_stored, reader.extract)
        commands = compile_info.read_commands(folder / COMMANDS)
        remove(folder / COMMANDS)
        places = {**{f"{UNIT}/{top}": path for top, path in originals.items()}, UNIT: view}
        for file in (folder / path for path, entry in wanted.items() if entry.kind == FILE):
            content = file.read_bytes()
            for placeholder, path in places.items():
                content = content.replace(placeholder.encode(), os.fsencode(path))
            file.write_bytes(content)
        return commands

    def _prefix(self, unit: Unit) -> tuple[Manifest, dict[str, str]]:
        """A link for each file of the prefix, and the source that each header is a copy of."""
        links: Manifest = {}
        origins: dict[str, str] = {}
        for member in self._workspace.selection.prefix(unit):
            tree, found = self._installed.tree(member), self._origins(member)
            origins |= found
            for path, entry in tree.manifest.items():
                if entry.kind == FILE:
                    entry = Entry(LINK, value=found.get(path, f"{tree.path}/{path}"))
                if entry.kind == LINK:
                    links[f"prefix/{path}"] = entry
        return links, origins

    def _find_origins(self, unit: Unit) -> dict[str, str]:
        """The source with the same name and content as each installed header, if just one fits."""
        candidates: dict[tuple[str, str], list[str]] = {}
        for path, entry in self._sources(unit)[0].items():
            if entry.kind == FILE:
                candidates.setdefault((os.path.basename(path), entry.value), []).append(path)
        origins, originals = {}, self._originals(unit)
        for path, entry in self._installed.tree(unit).manifest.items():
            is_header = path.endswith(CODE_SUFFIXES) or "include" in path.split("/")
            same = candidates.get((os.path.basename(path), entry.value)) if is_header else None
            if source := _closest(path, same or []):
                top, _, rest = source.partition("/")
                origins[path] = f"{originals.get(top) or self._view(unit) / top}/{rest}"
        return origins

    def _entries(self) -> list[str]:
        names = sorted(self._workspace.topology.artifacts)
        states = filter(None, (state_file.load(self._state_file(name)) for name in names))
        return [entry for _, entries in states for entry in entries]

    def _write_database(self) -> None:
        content = ("[\n" + ",\n".join(self._entries()) + "\n]\n").encode()
        file = self._workspace.root / IDE / DATABASE
        # An editor indexes again when the file is written.
        if not file.exists() or file.read_bytes() != content:
            state_file.write_atomically(file, content)

    def _from_build_directory(self, unit: Unit) -> str:
        return store_compile_info(
            self._requests.build_env(unit), self._sources(unit)[0], self._executor.store
        )

    def _open_sources(self, unit: Unit) -> tuple[Manifest, Supply]:
        sources = self._requests.source_files(unit, self._context(unit))
        return sources.open(self._executor.store)

    def _originals(self, unit: Unit) -> dict[str, Path]:
        env, root = self._requests.build_env(unit), self._workspace.root
        found = {top: original_folder(env, root, top) for top in (WORKSPACE, SOURCE)}
        return {top: folder for top, folder in found.items() if folder}

    def _view(self, unit: Unit) -> Path:
        return self._workspace.root / view_path(unit.name)

    def _state_file(self, name: str) -> Path:
        return self._states / "commands" / file_name(name)

    def _context(self, unit: Unit) -> Context:
        """This is no step of the run, so only its notes are shown."""
        return Context(
            StepId(unit, "view"),
            lambda event: self._emit(event) if isinstance(event, Note) else None,
            Control(),
        )


def _closest(path: str, candidates: list[str]) -> str | None:
    """The one candidate that shares the most trailing folders with a path."""

    def shared(other: str) -> Iterator[bool]:
        return (a == b for a, b in zip(path.split("/")[::-1], other.split("/")[::-1], strict=False))

    scores = {each: [*shared(each), False].index(False) for each in candidates}
    best = [each for each, score in scores.items() if score == max(scores.values())]
    return best[0] if len(best) == 1 else None
