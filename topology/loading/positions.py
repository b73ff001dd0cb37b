"""Finds the position of a key or string in TOML text, which tomli does not record.

The text has already parsed, so this scanner needs no error handling.
It runs only when there is something to report.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import tomli

from topology.errors import KeyPath

Span = tuple[int, int]

_TOKEN = re.compile(
    r'''\#[^\n]*
      | """(?:[^"\\]|\\.|"(?!""))*"{3,5}
      | \'\'\'.*?\'{3,5}
      | "(?:[^"\\\n]|\\.)*"
      | '[^'\n]*'
      | [][{}=,.\n]
      | [^][{}=,.\s\#"']+''',
    re.VERBOSE | re.DOTALL,
)


@dataclass
class Positions:
    keys: dict[KeyPath, Span] = field(default_factory=dict)
    strings: dict[tuple[KeyPath, str], Span] = field(default_factory=dict)

    def find(self, path: KeyPath, value: str | None) -> tuple[int, Span]:
        """How many parts of `path` were found, and the span of the last of them."""
        if value is not None and (path, value) in self.strings:
            return len(path) + 1, self.strings[path, value]
        while path and path not in self.keys:
            path = path[:-1]
        return len(path), self.keys.get(path, (0, 0))


def scan(text: str) -> Positions:
    return _Scanner(text).document()


def _unquoted(token: str) -> str:
    return str(tomli.loads(f"x = {token}")["x"]) if token[0] in "\"'" else token


class _Scanner:
    def __init__(self, text: str) -> None:
        self._tokens: Iterator[re.Match[str]] = (
            token for token in _TOKEN.finditer(text + "\n") if not token[0].startswith("#")
        )
        self._found = Positions()

    def document(self) -> Positions:
        table: KeyPath = ()
        for token in self._tokens:
            if token[0] == "[":
                table = self._key((), next(self._tokens), until="]")
            elif token[0] not in "]\n":
                self._value(self._key(table, token, until="="), until="\n")
        return self._found

    def _key(self, path: KeyPath, token: re.Match[str], until: str) -> KeyPath:
        while token[0] != until:
            if token[0] not in "[.":
                path = (*path, _unquoted(token[0]))
                self._found.keys.setdefault(path, token.span())
            token = next(self._tokens)
        return path

    def _value(self, path: KeyPath, until: str) -> str:
        """Read up to one of the characters of `until`, and return that character."""
        while (token := next(self._tokens))[0] not in until:
            if token[0] == "[":
                self._value(path, until="]")
            elif token[0] == "{":
                self._inline_table(path)
            elif token[0][0] in "\"'":
                self._found.strings.setdefault((path, _unquoted(token[0])), token.span())
        return token[0]

    def _inline_table(self, path: KeyPath) -> None:
        while (token := next(self._tokens))[0] != "}":
            if token[0] != "\n" and self._value(self._key(path, token, "="), until=",}") == "}":
                return
