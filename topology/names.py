"""Names match without regard to case, `-` and `_`."""

import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache

from topology.errors import RockError


@cache
def fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("-", "").replace("_", "")


def near(name: str, known: Iterable[str], cutoff: float = 0.6) -> list[str]:
    """The known names that `name` may be a slip for, likeliest first."""
    import difflib

    folded = {fold(each): each for each in known}
    return [folded[each] for each in difflib.get_close_matches(fold(name), folded, 3, cutoff)]


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint for an unknown name: the near ones, or else the choice."""
    choice = sorted(known)
    if close := near(name, choice):
        return "did you mean " + " or ".join(f'"{each}"' for each in close) + "?"
    if not choice:
        return "none is declared"
    return "choose from " + ", ".join(choice[:12]) + (", ..." if len(choice) > 12 else "")


class Names:
    """The names of one kind of thing. A thing's own name wins over another's alias."""

    def __init__(
        self, kind: str, names: Iterable[str], aliases: Mapping[str, Iterable[str]] | None = None
    ) -> None:
        self._kind = kind
        self._spellings = set(names)
        self._own = {fold(name): name for name in sorted(self._spellings)}
        self._aliased: dict[str, set[str]] = {}
        for name, others in (aliases or {}).items():
            for alias in others:
                self._aliased.setdefault(fold(alias), set()).add(name)
                self._spellings.add(alias)

    def matches(self, name: str) -> list[str]:
        folded = fold(name)
        if folded in self._own:
            return [self._own[folded]]
        return sorted(self._aliased.get(folded, ()))

    def resolve(self, name: str) -> str:
        match self.matches(name):
            case [one]:
                return one
            case []:
                raise RockError(f'unknown {self._kind} "{name}"', suggest(name, self._spellings))
            case several:
                raise RockError(
                    f'ambiguous {self._kind} "{name}"', "name one of " + ", ".join(several)
                )
