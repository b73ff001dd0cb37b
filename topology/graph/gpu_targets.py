"""GPU targets and their families."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from topology.errors import RockError
from topology.model.fields import Strings
from topology.names import fold, suggest

# As in TheRock: each series, and its members by kind of card.
_SERIES = {
    "gfx900": {"dgpu": "900"},
    "gfx906": {"dgpu": "906"},
    "gfx908": {"dcgpu": "908"},
    "gfx90a": {"dcgpu": "90a"},
    "gfx90c": {"igpu": "90c"},
    "gfx94X": {"all": "942", "dcgpu": "942"},
    "gfx950": {"all": "950", "dcgpu": "950"},
    "gfx101X": {"all": "1010 1011 1012", "dgpu": "1010 1011 1012"},
    "gfx103X": {
        "all": "1030 1031 1032 1033 1034 1035 1036",
        "dgpu": "1030 1031 1032 1034",
        "igpu": "1033 1035 1036",
    },
    "gfx110X": {"all": "1100 1101 1102 1103", "dgpu": "1100 1101 1102", "igpu": "1103"},
    "gfx115X": {"all": "1150 1151 1152 1153", "igpu": "1150 1151 1152 1153"},
    "gfx120X": {"all": "1200 1201"},
    "gfx125X": {"all": "1250", "dcgpu": "1250"},
}


def _built_in() -> dict[str, Strings]:
    families: dict[str, Strings] = {}
    for series, kinds in _SERIES.items():
        for kind, numbers in kinds.items():
            members = tuple(f"gfx{number}" for number in numbers.split())
            families[f"{series}-{kind}"] = members
            if kind != "all":
                families[f"{kind}-all"] = families.get(f"{kind}-all", ()) + members
    families["dgpu-all"] += families["gfx120X-all"]
    return families


FAMILIES = _built_in()
NATIVE = "native"
# The compute capabilities that nvcc takes. `a` and `f` add the features of one chip or family.
_NVIDIA = (
    "50 52 53 60 61 62 70 72 75 80 86 87 88 89 90 90a 100 100a 100f 101 101a 101f "
    "103 103a 103f 110 110a 110f 120 120a 120f 121 121a 121f"
)
TARGET = re.compile(r"[a-z][a-z0-9_:+-]*")


def card_of(target: str) -> str:
    """The card that runs a target's code: `gfx942` for `gfx942:xnack+`, `sm_90` for `sm_90a`."""
    return target.rstrip("af") if target.startswith("sm_") else target.partition(":")[0]


class Targets:
    """The built-in GPU families and a topology's own, which replace those of the same name."""

    def __init__(self, declared: Mapping[str, Strings]) -> None:
        named = {**FAMILIES, **declared}
        self._families = {
            fold(name): tuple(map(str.lower, members)) for name, members in named.items()
        }
        self.known = {member for members in self._families.values() for member in members}
        self.known |= {f"sm_{number}" for number in _NVIDIA.split()}
        self._spellings = {*named, *self.known}

    def expand(self, names: Iterable[str]) -> Strings:
        """Expand family names into targets, without duplicates."""
        return tuple(dict.fromkeys(target for name in names for target in self.members(name)))

    def members(self, name: str) -> Strings:
        """The targets of a family, or the one target that `name` is."""
        if fold(name) in self._families:
            return self._families[fold(name)]
        if name.lower() in self.known:
            return (name.lower(),)
        hint = suggest(name, self._spellings) + " (a new one goes in [gpu_families])"
        raise RockError(f'unknown GPU target "{name}"', hint)

    def match(self, patterns: Iterable[str], target: str) -> bool:
        """True if `target` matches any of the targets, families or globs in `patterns`."""
        return any(
            target in self._families.get(fold(each), ()) or fnmatchcase(target, each.lower())
            for each in patterns
        )

    def check(self, pattern: str) -> None:
        """Raise `RockError` unless the pattern is a known target, a family or a glob."""
        if not re.search(r"[*?[]", pattern):
            self.members(pattern)
