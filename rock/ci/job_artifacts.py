"""What one job leaves for the next: the plan, manifests, and the trees that no shared cache has.

Each job writes one folder, named like it, in `OUT`. CI carries `OUT` to the jobs that need it,
which move it to `IN`, so that none hands on what it was given.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from rock.ci.plan import Plan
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


def begin(workspace: Path, plan: Plan) -> None:
    """Nothing of an earlier plan may be taken for this one's."""
    for folder in (IN, OUT, REPORTS):
        remove(workspace / folder)
    write_atomically(workspace / OUT / PLAN / "plan.json", msgspec.json.encode(plan))


def receive(workspace: Path) -> Plan:
    for folder in sorted((workspace / OUT).glob("*")):
        remove(place := workspace / IN / folder.name)
        place.parent.mkdir(parents=True, exist_ok=True)
        folder.rename(place)
    try:
        return msgspec.json.decode((workspace / IN / PLAN / "plan.json").read_bytes(), type=Plan)
    except FileNotFoundError:
        hint = f"run `rock ci plan --save`, or bring {OUT} from the job that did"
        raise RockError("there is no saved plan", hint) from None
    except (msgspec.DecodeError, RecursionError) as error:
        hint = "plan and run with the same rock"
        raise RockError(f"the saved plan cannot be read: {error}", hint) from None


def manifests_in(paths: Iterable[Path]) -> Iterator[Path]:
    """Those that jobs handed on, or else the paths as they are."""
    for path in paths:
        yield from sorted(path.glob(f"*/{MANIFESTS}")) or [path]


def trees_in(*folders: Path) -> dict[str, Path]:
    return {file.name: file for folder in folders for file in folder.glob(f"*/{TREES}/*")}


def hand_on(workspace: Path, job: str, trees: dict[str, Path]) -> None:
    folder = workspace / OUT / job / TREES
    for digest, file in trees.items():
        folder.mkdir(parents=True, exist_ok=True)
        share(str(file), str(folder / digest))
