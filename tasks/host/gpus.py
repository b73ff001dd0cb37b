"""The GPUs that this process may use, and the variables that expose some of them to a child."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from tasks.capture import ProgramTimedOut, capture
from topology.errors import RockError
from topology.graph.gpu_targets import card_of

KFD_NODES = "sys/class/kfd/kfd/topology/nodes"
_QUERY = ("--query-gpu=index,uuid,compute_cap", "--format=csv,noheader")
_TIMEOUT_SECONDS = 30
_CARD = re.compile(r"[a-z][a-z0-9_]*(:[a-z]+[+-])*")


class Gpu(NamedTuple):
    target: str
    """Such as `gfx942` or `sm_90`."""
    number: int
    """The index among the vendor's cards, including those that a variable hides."""
    uuid: str = ""

    @property
    def is_nvidia(self) -> bool:
        return self.target.startswith("sm_")


@cache
def of_this_machine() -> tuple[Gpu, ...]:
    return tuple(find(os.environ))


def find(environment: Mapping[str, str], root: Path = Path("/")) -> list[Gpu]:
    """`ROCK_GPUS` replaces detection. The `*_VISIBLE_DEVICES` variables apply in both cases."""
    if (listed := environment.get("ROCK_GPUS")) is None:
        amd, nvidia = list(_amd(root)), list(_nvidia(environment))
    else:
        targets = [each for each in re.split(r"[,\s]+", listed.lower()) if each not in ("", "none")]
        amd, nvidia = [], []
        for target in targets:
            if not _CARD.fullmatch(target):
                hint = 'give the target of each card, as in "gfx942,gfx942", or "none"'
                raise RockError(f'ROCK_GPUS cannot hold "{target}"', hint)
            cards = nvidia if target.startswith("sm_") else amd
            cards.append(Gpu(card_of(target), len(cards)))
    rocr, cuda = environment.get("ROCR_VISIBLE_DEVICES"), environment.get("CUDA_VISIBLE_DEVICES")
    hip = environment.get("HIP_VISIBLE_DEVICES", cuda)
    # HIP's indices refer to the cards that ROCr exposes. But schedulers put the same list in both
    # variables, and then it applies only once.
    return _visible(_visible(amd, rocr), None if hip == rocr else hip) + _visible(nvidia, cuda)


def _visible(cards: list[Gpu], chosen: str | None) -> list[Gpu]:
    """As in the runtimes, a list ends at its first entry that names no card."""

    def named(word: str) -> Gpu | None:
        if word.isdecimal():
            return dict(enumerate(cards)).get(int(word[:9]))
        matching = [each for each in cards if each.uuid.lower().startswith(word)]
        return matching[0] if word.startswith("gpu-") and len(matching) == 1 else None

    if chosen is None:
        return cards
    found = takewhile(bool, (named(word.strip()) for word in chosen.lower().split(",")))
    return list(dict.fromkeys(filter(None, found)))


def _amd(root: Path) -> Iterator[Gpu]:
    number = 0
    for node in sorted((root / KFD_NODES).glob("[0-9]*"), key=lambda each: int(each.name)):
        try:
            text = (node / "properties").read_text(errors="replace")
        except OSError:
            continue  # The kernel refuses this for a card that the process's cgroup may not use.
        properties = {k: int(v) for k, v in re.findall(r"(?m)^(\w+) (\d{1,20})$", text)}
        version = properties.get("gfx_target_version", 0)  # It is 0 for a CPU.
        devices = ("dev/kfd", f"dev/dri/renderD{properties.get('drm_render_minor')}")
        if version and all(os.access(root / each, os.R_OK | os.W_OK) for each in devices):
            target = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
            unique = properties.get("unique_id")
            yield Gpu(target, number, f"GPU-{unique:016x}" if unique else "")
            number += 1


def _nvidia(environment: Mapping[str, str]) -> Iterator[Gpu]:
    if not (program := shutil.which("nvidia-smi", path=environment.get("PATH"))):
        return
    try:
        done = capture([program, *_QUERY], timeout=_TIMEOUT_SECONDS)
    except (OSError, ProgramTimedOut):
        return
    rows = re.findall(r"(?m)^(\d+), (\S+), (\d+)\.(\d+)$", os.fsdecode(done.stdout))
    yield from (Gpu(f"sm_{major}{minor}", int(index), uuid) for index, uuid, major, minor in rows)


def visibility_variables(gpus: Sequence[Gpu]) -> dict[str, str]:
    """The variables under which a program sees these cards and no others."""
    amd = [each for each in gpus if not each.is_nvidia]
    nvidia = [each.uuid or str(each.number) for each in gpus if each.is_nvidia]
    # AMD cards are given by index, since the partitions of one card can share an id.
    variables = {
        "ROCR_VISIBLE_DEVICES": ",".join(str(each.number) for each in amd),
        "CUDA_VISIBLE_DEVICES": ",".join(nvidia),
    }
    if amd:
        variables["HIP_VISIBLE_DEVICES"] = ",".join(map(str, range(len(amd))))
    return variables
