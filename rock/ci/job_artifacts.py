"""The files that pass between jobs: the plan, manifests, and trees that the remote cache lacks.

Each job writes one folder, named like it, in `OUT`. CI carries `OUT` to the jobs that need it,
which move it to `IN`, so that no job uploads its inputs again.
"""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from rock.ci.plan import CiPlan, SelectedJobs
from tasks.cache.store import TREES as STORED_TREES
from tasks.cache.store import Store
from tasks.fs.files import remove, share
from tasks.fs.state_file import write_atomically
from topology.errors import RockError

FOLDER = ".rock/ci"
IN, OUT, REPORTS, EARLIER = (f"{FOLDER}/{each}" for each in ("in", "out", "reports", "earlier"))
HISTORY = f"{FOLDER}/history.json"
PLAN = "plan"
"""The planning job."""
MANIFESTS, TREES = "manifests", "trees"
TIMINGS = "timings"
SELECTED = "selected.json"

Stored = TypeVar("Stored")


def manifest(side: str, job: str, number: int) -> str:
    return f"{side}/{job}/{MANIFESTS}/{number}.json"


def timings(side: str, job: str, number: int) -> str:
    return f"{side}/{job}/{TIMINGS}/{number}.json"


def begin(workspace: Path, plan: CiPlan) -> None:
    """Save the plan, after removing every file of an earlier plan."""
    for folder in (IN, OUT, REPORTS):
        remove(workspace / folder)
    write(workspace / OUT / PLAN / "plan.json", plan)


def receive(workspace: Path, rerun: str | None = None) -> CiPlan:
    """The saved plan, with the jobs of each selector whose outputs are here, but for `rerun`."""
    for folder in sorted((workspace / OUT).glob("*")):
        remove(target := workspace / IN / folder.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        folder.rename(target)
    plan = read(workspace / IN / PLAN / "plan.json", CiPlan)
    for selector in plan.selectors():
        if selector != rerun and (file := workspace / IN / selector / SELECTED).exists():
            selected = read(file, SelectedJobs)
            jobs = (*(job for job in plan.jobs if job.selector != selector), *selected.jobs)
            plan = replace(plan, jobs=jobs, spared=plan.spared + selected.spared)
    return plan


def write(file: Path, stored: msgspec.Struct) -> None:
    write_atomically(file, msgspec.json.encode(stored))


def read(file: Path, kind: type[Stored]) -> Stored:
    try:
        return msgspec.json.decode(file.read_bytes(), type=kind)
    except FileNotFoundError:
        hint = f"run `rock ci plan --save`, or bring {OUT} from the job that did"
        raise RockError("there is no saved plan", hint) from None
    except (msgspec.DecodeError, RecursionError) as error:
        hint = "plan and run with the same rock"
        raise RockError(f"the saved plan cannot be read: {error}", hint) from None


def require_outputs(workspace: Path, job: str, needs: Iterable[str]) -> None:
    for need in needs:
        if not (workspace / IN / need).is_dir():
            hint = f"run that first, or bring {OUT} from where it ran"
            raise RockError(f"{job} needs the outputs of {need}", hint)


def manifests_in(paths: Iterable[Path]) -> Iterator[Path]:
    """The manifest folders of the jobs under each path, or else the path itself."""
    for path in paths:
        yield from sorted(path.glob(f"*/{MANIFESTS}")) or [path]


def trees_in(*folders: Path) -> dict[str, Path]:
    return {file.name: file for folder in folders for file in folder.glob(f"*/{TREES}/*")}


def import_trees(workspace: Path, store: Store) -> None:
    for digest, file in trees_in(workspace / IN).items():
        if not store.has_sound_tree(digest):
            with store.arriving(STORED_TREES, digest) as partial:
                shutil.copyfile(file, partial)


def export_trees(workspace: Path, job: str, trees: dict[str, Path]) -> None:
    folder = workspace / OUT / job / TREES
    for digest, file in trees.items():
        folder.mkdir(parents=True, exist_ok=True)
        share(str(file), str(folder / digest))
