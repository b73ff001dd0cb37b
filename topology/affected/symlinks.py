"""Resolves symlinks from their target strings, without the disk, so it works for any commit."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping

from topology.affected.change import upwards
from topology.graph.units import walk

_MAX_HOPS = 40


def beneath(folder: str, ordered: list[str]) -> list[str]:
    """The paths of a sorted list that lie below a folder."""
    return ordered[bisect_left(ordered, f"{folder}/") : bisect_left(ordered, f"{folder}0")]


class Links:
    def __init__(self, targets: Mapping[str, str], ignored: Iterable[str] = ()) -> None:
        """A path may lead through an `ignored` link, but such a link is not part of a source."""
        self._targets = targets
        self._ordered = sorted(targets.keys() - ignored)

    def within(self, folder: str) -> list[str]:
        return self._ordered and beneath(folder, self._ordered)

    def resolve(self, path: str) -> tuple[str, list[str]]:
        """The real path, which need not exist, and the links that were traversed."""
        if not self._targets:
            return path, []
        here, ahead, traversed = "", path.split("/")[::-1], list[str]()
        while ahead and len(traversed) <= _MAX_HOPS:
            part = ahead.pop()
            if part == "..":
                here = here.rpartition("/")[0]
            elif (text := self._targets.get(f"{here}/{part}")) is not None:
                traversed.append(f"{here}/{part}")
                here = "" if text.startswith("/") else here
                ahead += text.split("/")[::-1]
            elif part not in ("", "."):
                here = f"{here}/{part}"
        return (traversed[-1] if ahead else here), traversed

    def follow(self, paths: Iterable[str]) -> tuple[set[str], set[str]]:
        """The files and folders reachable from `paths` through links, and the links traversed."""
        ends: set[str] = set()
        traversed: set[str] = set()

        def onward(path: str) -> list[str]:
            end, links = self.resolve(path)
            ends.add(end)
            traversed.update(links)
            return self.within(end)

        walk(paths, onward)
        return ends, traversed

    def leading_to(self, paths: Iterable[str]) -> Iterator[str]:
        """The links that lead to any of these files or folders."""
        changed = set(paths)
        around = {each for path in changed for each in upwards(path)} if self._ordered else set()
        for link in self._ordered:
            ends, traversed = self.follow([link])
            inside = (each in changed for end in ends for each in upwards(end))
            if not around.isdisjoint(ends | traversed) or any(inside):
                yield link
