"""Where symbolic links lead, worked out from their texts, so that it holds for any commit."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping

from topology.affected.change import upwards
from topology.graph.units import walk

_MAX_HOPS = 40


def beneath(folder: str, ordered: list[str]) -> list[str]:
    """The paths of a sorted list that lie below a folder."""
    return ordered[bisect_left(ordered, f"{folder}/") : bisect_left(ordered, f"{folder}0")]


class Links:
    def __init__(self, texts: Mapping[str, str], ignored: Iterable[str] = ()) -> None:
        """A path may lead through an `ignored` link, but no source holds one."""
        self._texts = texts
        self._ordered = sorted(texts.keys() - ignored)

    def within(self, folder: str) -> list[str]:
        return self._ordered and beneath(folder, self._ordered)

    def resolve(self, path: str) -> tuple[str, list[str]]:
        """Where a path ends, whether or not anything is there, and the links on the way."""
        if not self._texts:
            return path, []
        here, ahead, passed = "", path.split("/")[::-1], list[str]()
        while ahead and len(passed) <= _MAX_HOPS:
            part = ahead.pop()
            if part == "..":
                here = here.rpartition("/")[0]
            elif (text := self._texts.get(f"{here}/{part}")) is not None:
                passed.append(f"{here}/{part}")
                here = "" if text.startswith("/") else here
                ahead += text.split("/")[::-1]
            elif part not in ("", "."):
                here = f"{here}/{part}"
        return (passed[-1] if ahead else here), passed

    def follow(self, paths: Iterable[str]) -> tuple[set[str], set[str]]:
        """All that is read by way of some paths: files and folders, and the links passed."""
        ends: set[str] = set()
        passed: set[str] = set()

        def onward(path: str) -> list[str]:
            end, links = self.resolve(path)
            ends.add(end)
            passed.update(links)
            return self.within(end)

        walk(paths, onward)
        return ends, passed

    def leading_to(self, paths: Iterable[str]) -> Iterator[str]:
        """The links by way of which any of these files or folders is read."""
        changed = set(paths)
        around = {each for path in changed for each in upwards(path)} if self._ordered else set()
        for link in self._ordered:
            ends, passed = self.follow([link])
            inside = (each in changed for end in ends for each in upwards(end))
            if not around.isdisjoint(ends | passed) or any(inside):
                yield link
