"""Names match without regard to case, `-` and `_`."""

import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache

from topology.errors import RockError


@cache
def fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("-", "").replace("_", "")


def near(name: str, known: Iterable[str], cutoff: float = 0.6) -> list[str]:
    """The known names of which `name` may be a misspelling, most likely first."""
    import difflib

    folded = {fold(each): each for each in known}
    return [folded[each] for each in difflib.get_close_matches(fold(name), folded, 3, cutoff)]


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint for an unknown name: the similar names, or else the valid ones."""
    valid = sorted(known)
    if close := near(name, valid):
        return "did you mean " + " or ".join(f'"{each}"' for each in close) + "?"
    if not valid:
        return "none is declared"
    return "choose from " + ", ".join(valid[:12]) + (", ..." if len(valid) > 12 else "")


class Names:
    """Resolves names of one kind, such as artifacts. A canonical name wins over an alias."""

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

    def aliases(self) -> dict[str, list[str]]:
        """For each canonical name, the other spellings that match it."""
        found: dict[str, list[str]] = {}
        for spelling in sorted(self._spellings):
            if fold(spelling) not in self._own:
                for name in self.matches(spelling):
                    found.setdefault(name, []).append(spelling)
        return found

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
