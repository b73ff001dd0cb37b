"""Finds the version in a tag or file name, to compare it or to put another in its place."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_PRERELEASE = r"[-._]?(?:alpha|beta|pre|dev|rc)[-._]?\d*|[ab]\d+"
_ENDING = rf"(?:{_PRERELEASE}|\.post\d+|[a-z](?![a-z\d]))*"
# In order: 1.2.3, then 1_2_3, then a plain number that is not the end of a word.
_FORMS = (r"\d+(?:\.\d+)+", r"(?<![a-uw-z\d])\d+(?:[-_]\d+)+", r"(?<![a-uw-z\d])\d+")


class Versioned(NamedTuple):
    before: str
    version: str
    after: str

    @property
    def is_prerelease(self) -> bool:
        return bool(re.search(_PRERELEASE, self.version, re.IGNORECASE))

    @property
    def order(self) -> tuple[object, ...]:
        numbers, ending = re.findall(r"^(\d+(?:[-._]\d+)*)(.*)", self.version)[0]
        padded = re.sub(r"\d+", lambda number: number[0].zfill(20), ending)
        return [int(each) for each in re.split("[-._]", numbers)], not self.is_prerelease, padded


def split(name: str) -> Versioned | None:
    for form in _FORMS:
        if found := re.search(form + _ENDING, name, re.IGNORECASE):
            return Versioned(name[: found.start()], found[0], name[found.end() :])
    return None


def sdist_name(file: str) -> str:
    """A file of the Python index as PEP 625 would name it: `foo_bar-1.0.tar.gz`."""
    found = re.fullmatch(r"(.+)-(\d[^-]*)\.(?:tar\.\w+|tgz|zip)", file)
    if not found:
        return file.lower()
    return f"{re.sub(r'[-_.]+', '_', found[1])}-{found[2]}.tar.gz".lower()


def same(version: str, other: str) -> bool:
    """True for `v1.2` and `1_2`."""
    return _dotted(version) == _dotted(other)


def newer(current: str, names: Iterable[str]) -> list[Versioned]:
    """The releases that are named like `current` and come after it, newest first."""
    if not (old := split(current)):
        return []
    found = {
        each
        for each in filter(None, map(split, names))
        if (each.before.lower(), each.after) == (old.before.lower(), old.after)
        and each.order > old.order
        and not each.is_prerelease
    }
    return sorted(found, key=lambda each: each.order, reverse=True)


def substitute(url: str, old: str, new: str) -> str:
    """Change a version in a URL's path: as 1.2.3, as 1_2_3, and in a folder named for 1.2."""
    old, new = _dotted(old), _dotted(new)
    host, path = re.findall(r"(?s)^(\w+://[^/]*|)(.*)", url)[0]
    forms = {old.replace(".", mark): new.replace(".", mark) for mark in "-_."}
    series = [".".join(each.split(".")[:2]) for each in (old, new)]
    pattern = "|".join([*map(re.escape, forms), re.escape(series[0]) + "(?=/)"])
    exact = rf"(?<!\d)(?<!\d\.)(?:{pattern})(?!\.?\d)"
    return str(host + re.sub(exact, lambda found: forms.get(found[0], series[1]), path))


def _dotted(version: str) -> str:
    return re.sub(r"(?<=\d)[-_](?=\d)", ".", re.sub(r"^[vV](?=\d)", "", version))
