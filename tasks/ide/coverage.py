"""Makes one coverage report from the counts that suites have left, with gcovr.

A compiler writes a `.gcno` file for each object, which the unit's compile info keeps. A program
writes a `.gcda` file for each, below `GCOV_PREFIX`. gcov needs the two side by side.
"""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tasks.build.compile_info import COVERAGE_NOTES
from tasks.build.request import RequestFactory
from tasks.cache.archive import Damaged
from tasks.cache.results import Result
from tasks.cache.store import Store
from tasks.capture import capture
from tasks.fs.files import empty_folder, entries
from tasks.fs.synced_dir import SyncedDir
from tasks.sources.scan import SOURCE
from tasks.steps.step import StepFailed
from tasks.workspace.paths import STATE, view_path
from tasks.workspace.workspace import Workspace
from topology.errors import RockError
from topology.graph.flags import COVERAGE_FLAG
from topology.graph.units import Selection, Unit

_COUNTS = ".gcda"


def instrumented_units(selection: Selection) -> list[Unit]:
    """Raises unless a report can be made."""
    units = [u for u in selection.units if COVERAGE_FLAG in selection.table(u).build.cflags]
    if not units:
        raise RockError(
            f"the profile {selection.choices.profile_name} builds nothing with coverage",
            "give --profile one that has coverage = true",
        )
    if not find_spec("gcovr"):
        raise RockError("rock coverage needs gcovr", "pip install 'rock-build[coverage]'")
    return units


@dataclass(frozen=True)
class CoverageReport:
    workspace: Workspace
    results: Mapping[Unit, Result]
    requests: RequestFactory
    store: Store
    output: Path

    def write(self, units: Sequence[Unit], count_folders: Sequence[Path]) -> dict[str, Any]:
        """Write `index.html` and `cobertura.xml`, and give gcovr's summary."""
        empty_folder(self.output)
        with self.store.scratch() as scratch:
            parts = [
                word
                for index, unit in enumerate(units)
                for file in self._measure(unit, count_folders, scratch / str(index))
                for word in ("--add-tracefile", str(file))
            ]
            if not parts:
                raise StepFailed("nothing that was built with coverage has C or C++ code")
            self._gcovr(
                *parts,
                *(word for pattern in self._filters() for word in ("--filter", pattern)),
                *("--html-details", str(self.output / "index.html")),
                *("--cobertura", str(self.output / "cobertura.xml")),
                *("--json-summary", str(scratch / "summary.json")),
            )
            summary: dict[str, Any] = json.loads((scratch / "summary.json").read_bytes())
        return summary

    def _measure(self, unit: Unit, count_folders: Iterable[Path], folder: Path) -> Iterator[Path]:
        """Yields the unit's trace file, if it has code. An object that never ran counts too."""
        result, notes = self.results[unit], folder / "notes"
        if not result.compile_info:
            return
        try:
            with self.store.open_tree(result.compile_info) as reader:
                wanted = {p: e for p, e in reader.manifest.items() if p.endswith(COVERAGE_NOTES)}
                SyncedDir(notes).sync(wanted, reader.extract)
        except Damaged as error:
            hint = "run rock clean and rock cache gc --max-size 0K, to have it built again"
            raise StepFailed(f"the coverage notes of {unit} are lost: {error}", hint) from None
        env = self.requests.build_env(unit)
        homes = [each.lstrip("/") for each in env.paths.names]
        for index, top in enumerate(each / home for each in count_folders for home in homes):
            for path, _ in entries(top):
                note = path.removesuffix(_COUNTS) + COVERAGE_NOTES
                if note in wanted:
                    (folder / str(index) / path).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(top / path, folder / str(index) / path)
                    os.link(notes / note, folder / str(index) / note)
        if wanted:
            gcov = shlex.join(_gcov_for(env.tools.commands.get("cc", ("cc",))[0]))
            trace = folder / "trace.json"
            self._gcovr(
                *("--gcov-executable", gcov, "--filter", ".*", "--json", str(trace), str(folder)),
                # A `#line` may name a missing file, which gcovr then takes to be beside the counts.
                *("--gcov-ignore-errors", "source_not_found", "--exclude", re.escape(f"{folder}/")),
            )
            self._name_originals(trace)
            yield trace

    def _name_originals(self, trace: Path) -> None:
        """The lines of a dependency's header count for its source, to which the view links."""
        root, document = self.workspace.root, json.loads(trace.read_bytes())
        for each in document["files"]:
            each["file"] = os.path.relpath((root / each["file"]).resolve(), root)
        document["files"] = [each for each in document["files"] if (root / each["file"]).is_file()]
        trace.write_text(json.dumps(document))

    def _filters(self) -> Iterator[str]:
        """Sources only: not generated code, nor the headers of the host."""
        workspace = self.workspace
        yield re.escape(f"{workspace.root}/") + f"(?!{re.escape(STATE)}/)"
        for unit in workspace.selection.units:
            yield re.escape(f"{(workspace.root / view_path(unit.name) / SOURCE).resolve()}/")

    def _gcovr(self, *arguments: str) -> None:
        root = self.workspace.root
        command = [sys.executable, "-I", "-m", "gcovr", "--root", str(root)]
        command += ["--merge-mode-functions", "separate", "--gcov-object-directory", str(root)]
        done = capture([*command, *arguments], cwd=root, timeout=None)
        if done.returncode:
            raise StepFailed("gcovr failed", excerpt=done.stderr.decode(errors="replace")[-4000:])


def _gcov_for(compiler: str) -> list[str]:
    """Each version of a compiler has a format of its own, so this is the tool beside it."""
    folder, name = os.path.split(os.path.realpath(compiler))
    if "clang" in name:
        return [f"{folder}/llvm-cov", "gcov"]
    return [f"{folder}/{name.replace('gcc', 'gcov')}" if "gcc" in name else "gcov"]
