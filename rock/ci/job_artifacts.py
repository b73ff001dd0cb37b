"""The files that pass between jobs: the plan, manifests, and trees that the remote cache lacks.

Each job writes one folder, named like it, in `OUT`. CI carries `OUT` to the jobs that need it,
which move it to `IN`, so that no job uploads its inputs again.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from rock.ci.plan import CiPlan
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


def manifest(side: str, job: str, number: int) -> str:
    return f"{side}/{job}/{MANIFESTS}/{number}.json"


def timings(side: str, number: int) -> str:
    """The plan's files are numbered like its profiles."""
    return f"{side}/{PLAN}/{TIMINGS}/{number}.json"


def begin(workspace: Path, plan: CiPlan) -> None:
    """Save the plan, after removing every file of an earlier plan."""
    for folder in (IN, OUT, REPORTS):
        remove(workspace / folder)
    write_atomically(workspace / OUT / PLAN / "plan.json", msgspec.json.encode(plan))


def receive(workspace: Path) -> CiPlan:
    for folder in sorted((workspace / OUT).glob("*")):
        remove(target := workspace / IN / folder.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        folder.rename(target)
    try:
        return msgspec.json.decode((workspace / IN / PLAN / "plan.json").read_bytes(), type=CiPlan)
    except FileNotFoundError:
        hint = f"run `rock ci plan --save`, or bring {OUT} from the job that did"
        raise RockError("there is no saved plan", hint) from None
    except (msgspec.DecodeError, RecursionError) as error:
        hint = "plan and run with the same rock"
        raise RockError(f"the saved plan cannot be read: {error}", hint) from None


def manifests_in(paths: Iterable[Path]) -> Iterator[Path]:
    """The manifest folders of the jobs under each path, or else the path itself."""
    for path in paths:
        yield from sorted(path.glob(f"*/{MANIFESTS}")) or [path]


def trees_in(*folders: Path) -> dict[str, Path]:
    return {file.name: file for folder in folders for file in folder.glob(f"*/{TREES}/*")}


def export_trees(workspace: Path, job: str, trees: dict[str, Path]) -> None:
    folder = workspace / OUT / job / TREES
    for digest, file in trees.items():
        folder.mkdir(parents=True, exist_ok=True)
        share(str(file), str(folder / digest))
