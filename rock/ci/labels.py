"""Parses a pull request's labels. Labels that are not rock's are ignored."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from topology.errors import RockError
from topology.graph.gpu_targets import Targets
from topology.model.artifacts import Topology
from topology.model.fields import Strings
from topology.names import fold, near

SKIP = "skip-ci"
ALL = "run-all"
_TEST = re.compile(r"(?is)tests?\s*:(.*)")


@dataclass
class Labels:
    skip: bool = False
    everything: bool = False
    tests: dict[str, str] = field(default_factory=dict)
    """The label that names each artifact."""
    targets: dict[str, Strings] = field(default_factory=dict)
    """The targets that each label stands for."""
    warnings: list[str] = field(default_factory=list)


def read_labels(topology: Topology, given: Iterable[str]) -> Labels:
    labels, families = Labels(), Targets(topology.document.gpu_families)
    for label in map(str.strip, given):
        try:
            if fold(label) == fold(SKIP):
                labels.skip = True
            elif fold(label) == fold(ALL):
                labels.everything = True
            elif test := _TEST.fullmatch(label):
                labels.tests[topology.resolve(test[1].strip())] = label
            elif close := _misspelt(label):
                raise RockError("it is not one of rock's", f'did you mean "{close}"?')
            else:
                labels.targets[label] = families.expand([label])
        except RockError as error:
            if _TEST.match(label) or _misspelt(label) or re.match(r"(?i)gfx-?\d", label):
                labels.warnings.append(
                    f'the label "{label}" does nothing: {error.message}; {error.hint}'
                )
    return labels


def _misspelt(label: str) -> str | None:
    swapped = "".join(reversed(re.split(r"[\W_]+", label)))
    close = near(label, (SKIP, ALL), cutoff=0.8) + near(swapped, (SKIP, ALL), cutoff=1)
    return next(iter(close), None)
