"""What the page of a change says about it: what was compared, and why each artifact is marked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rock.drawing.picture import Picture
from topology.affected.change import Reason
from topology.model.artifacts import split_edge

_MAX_FILES = 2000
_Link = tuple[str, Reason]


@dataclass(frozen=True)
class ChangeSummary:
    result: str
    """The outcome in one sentence."""
    compared: str
    """The base and the head, in words."""
    files: Sequence[str]
    reasons: Mapping[str, Reason]
    unmarked: str
    """What to say of an artifact without a mark."""
    notes: Sequence[str] = ()

    def as_json(self, picture: Picture) -> dict[str, Any]:
        chains = _Chains()
        marked = [
            (name, box.mark, chains.add((name, self.reasons[name])))
            for name, box in picture.boxes.items()
            if box.mark
        ]
        return {
            "result": self.result,
            "compared": self.compared,
            "files": self.files[:_MAX_FILES],
            "fileCount": len(self.files),
            "notes": self.notes,
            "marked": marked,
            "unmarked": self.unmarked,
            "links": chains.links,
        }


class _Chains:
    """Chains of reasons that share their links. Written out in full, they grow quadratically."""

    def __init__(self) -> None:
        self.links: list[dict[str, Any]] = []
        self._index: dict[tuple[str, int], int] = {}

    def add(self, link: _Link | None) -> int | None:
        """Add the chain that ends in `link`, and return the index of that link."""
        new = []
        while link and (link[0], id(link[1])) not in self._index:
            new.append(link)
            link = link[1].after
        previous = self._index[link[0], id(link[1])] if link else None
        for node, reason in reversed(new):
            artifact, variant = split_edge(node)
            self.links.append(
                {
                    "artifact": artifact,
                    "variant": variant,
                    "text": reason.text,
                    "file": reason.file,
                    "inferred": reason.inferred,
                    "previous": previous,
                }
            )
            previous = self._index[node, id(reason)] = len(self.links) - 1
        return previous
