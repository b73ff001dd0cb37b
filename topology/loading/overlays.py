"""The files of a topology: parsing each, merging them, and finding a problem's line in them."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import tomli

from topology.errors import Diagnostic, KeyPath, Problem, TopologyError
from topology.loading.positions import Positions, Span, scan
from topology.urls import has_secret_url, hide_in_urls

Raw = dict[str, Any]

MAX_BYTES = 8 << 20
MAX_DEPTH = 32
_EXCERPT_WIDTH = 160
_KEY_PART = r"""(?:\.[ \t]*(?:[\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*)"""


@dataclass
class Layer:
    """One parsed file."""

    file: str
    text: str
    tables: Raw
    spellings: dict[KeyPath, KeyPath] = field(default_factory=dict)
    """This file's spelling of each table that an earlier file named differently."""

    @cached_property
    def positions(self) -> Positions:
        return scan(self.text)

    @cached_property
    def line_ends(self) -> list[int]:
        return [each.start() for each in re.finditer("\n", self.text)]

    def find(self, problem: Problem) -> tuple[int, Span]:
        path = self.spellings.get(problem.path[:2], problem.path[:2]) + problem.path[2:]
        return self.positions.find(path, problem.value)


def parse(file: str, content: bytes) -> Layer:
    def refuse(line: int, message: str, hint: str) -> TopologyError:
        return TopologyError([Diagnostic(file, line, message, hint)])

    if len(content) > MAX_BYTES:
        raise refuse(1, f"the file is over {MAX_BYTES >> 20} MiB", "is this a topology?")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise refuse(line, "the file is not UTF-8", "save it as UTF-8, as TOML asks") from None
    too_deep = refuse(1, f"values are nested over {MAX_DEPTH} deep", "is this a topology?")
    # tomli's time is quadratic in the parts of a dotted key, so check their number first.
    if any(key.count(".") >= MAX_DEPTH for key in re.findall(f"{_KEY_PART}+", text)):
        raise too_deep
    try:
        tables = tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        excerpt = _excerpt(text, (error.pos, error.pos + 1))
        message = f"not valid TOML: {error.msg}"
        hint = _about_character(text[error.pos : error.pos + 1])
        raise TopologyError(
            [Diagnostic(file, error.lineno, message, hint, excerpt=excerpt)]
        ) from None
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise refuse(1, f"not valid TOML: {error}", "shorten the number") from None
    if _deeper_than(MAX_DEPTH, tables):
        raise too_deep
    return Layer(file, text, tables)


def _about_character(character: str) -> str:
    """A hint about a look-alike or invisible character, as editors and web pages insert."""
    if character == "\r":
        return "save the file with LF or CRLF line ends"
    if character.isascii():
        return ""
    name = unicodedata.name(character, "character").lower()
    return f"that is the {name} (U+{ord(character):04X}); outside quotes, type plain ASCII"


def _deeper_than(limit: int, tables: Raw) -> bool:
    level: list[Any] = [tables]
    for _ in range(limit):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        level = [child for some in children for child in some if isinstance(child, dict | list)]
    return bool(level)


ORIGIN_KEYS = frozenset({"path", "git", "url", "mirror", "pypi"})


def merge(base: Raw, over: Raw, of_sources: bool = False) -> Raw:
    """Tables merge key by key and other values replace, as does a source with a new origin."""
    merged = dict(base)
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            new_origin = (of_sources or key == "source") and not ORIGIN_KEYS.isdisjoint(value)
            merged[key] = value if new_origin else merge(base[key], value, key == "nested")
        else:
            merged[key] = value
    return merged


def locate(problems: Iterable[Problem], layers: Sequence[Layer]) -> list[Diagnostic]:
    """Find each problem's line, in the last file that sets its key."""
    diagnostics = []
    for problem in problems:
        layer = max(reversed(layers), key=lambda each: each.find(problem)[0])
        span = layer.find(problem)[1]
        line = bisect_left(layer.line_ends, span[0]) + 1
        excerpt = _excerpt(layer.text, span)
        diagnostics.append(
            Diagnostic(layer.file, line, problem.message, problem.hint, problem.warning, excerpt)
        )
    return diagnostics


def _excerpt(text: str, span: Span) -> str:
    if has_secret_url(text):
        span = (len(hide_in_urls(text[: span[0]])), len(hide_in_urls(text[: span[1]])))
        text = hide_in_urls(text)
    start = max(text.rfind("\n", 0, span[0]) + 1, span[0] - _EXCERPT_WIDTH // 2)
    line = text[start : start + _EXCERPT_WIDTH].partition("\n")[0].rstrip()
    line = "".join(each if each.isprintable() else " " for each in line)
    column = span[0] - start
    return f"{line}\n{' ' * column}{'^' * max(1, min(span[1] - span[0], len(line) - column))}"
