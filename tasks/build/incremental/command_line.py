"""Reads a compile or link command for the files that it names, which no depfile lists."""

import os
import re
import shlex
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s"'\\])+""")
_LITERAL = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\$`])*\"""")
_SHELL_SYNTAX = re.compile(r"[;&|<>$`*?(]")
# These name a search path, whose effect shows in the depfile, or no input at all.
_IGNORED_WITH_VALUE = ("-o", "-MF", "-MT", "-MQ", "-I", "-isystem", "-iquote", "-idirafter", "-L")
_IGNORED = re.compile(r"-(I|D|L|l|isystem|iquote|idirafter|Wl,-rpath|f\w+-prefix-map)")


def simple_words(command: str) -> list[str] | None:
    """The words of a command that runs one program. None if the shell would do more."""
    command = command.removeprefix(": && ").removesuffix(" && :")
    words = list(map(_unquoted, _WORD.findall(command)))
    return None if None in words else [each for each in words if each]


@cache
def _unquoted(word: str) -> str | None:
    return None if _SHELL_SYNTAX.search(_LITERAL.sub("", word)) else "".join(shlex.split(word))


class NamedFiles:
    """Finds the files and folders of a unit that the arguments of its commands name."""

    def __init__(self, root: Path, build: Path) -> None:
        self._inside = f"{root}/"
        self._build = build
        self._of_word = cache(lambda word: tuple(self._named_by(word)))

    def of(self, arguments: list[str]) -> Iterator[str]:
        for previous, word in zip(["", *arguments], arguments, strict=False):
            if previous not in _IGNORED_WITH_VALUE and not _IGNORED.match(word):
                yield from self._of_word(word)

    def _named_by(self, word: str) -> Iterator[str]:
        for piece in filter(None, re.split("[,=@]", word)):
            if piece.startswith("-"):  # The value of -B or -T follows at once.
                piece = piece[piece.index("/") :] if self._inside in piece else piece[2:]
            path = os.path.normpath(self._build / piece)
            if piece and path.startswith(self._inside) and os.path.exists(path):
                yield piece
                # A response file and a map of C++ modules name further files.
                if word == f"@{piece}" or piece.endswith(".modmap"):
                    yield from self._in_file(path)

    def _in_file(self, path: str) -> Iterator[str]:
        words = _WORD.findall(os.fsdecode(Path(path).read_bytes()))
        for each in (word for word in words if not word.startswith("@")):
            yield from self.of(shlex.split(each))
        if any(word.startswith("@") for word in words):
            yield "."  # Any file of the build directory may matter.
