"""Writes drafted artifacts as TOML, laid out as a person would write it."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from topology.names import fold

_WIDTH = 100
_KEY_ORDER = ("type", "opt_in", "source", "artifact_deps", "provides", "inputs", "build", "tests")


@dataclass
class DraftArtifact:
    name: str
    table: dict[str, Any]
    """Its keys, as in the topology. Empty strings stay; empty lists and tables are left out."""
    notes: list[str] = field(default_factory=list)
    """What the user must check. These are printed, and written as comments."""
    comments: list[str] = field(default_factory=list)
    """Written as comments only."""


@dataclass
class Draft:
    header: str
    artifacts: list[DraftArtifact]
    notes: list[str] = field(default_factory=list)
    """What the user must check, where that concerns no one artifact."""


def unique_name(short: str, long: str, taken: set[str]) -> str:
    """A valid artifact name from `short`, or else from `long`, or else with a number added."""
    short, long = (
        re.sub(r"[^\w.+]+", "-", each).strip("-._") or "project" for each in (short, long)
    )
    name, number = (long if fold(short) in taken else short), 1
    while fold(name) in taken:
        name = f"{long}-{(number := number + 1)}"
    taken.add(fold(name))
    return name


def as_toml(draft: Draft) -> str:
    sections = [list(_comments([draft.header, *draft.notes]))]
    for each in draft.artifacts:
        table = {key: each.table[key] for key in sorted(each.table, key=_KEY_ORDER.index)}
        comments = _comments([*each.notes, *each.comments])
        sections.append([f"[artifacts.{_key(each.name)}]", *_lines("", table), *comments])
    return "\n".join("\n".join(lines) + "\n" for lines in sections)


def _comments(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        printable = "".join(each if each.isprintable() else " " for each in text)
        lines = textwrap.wrap(printable, _WIDTH - 2, break_on_hyphens=False, break_long_words=False)
        yield from (f"# {line}" for line in lines)


def _lines(prefix: str, table: dict[str, Any]) -> Iterator[str]:
    """A table or list goes on one line if it fits, and otherwise takes a line per item."""
    for key, value in table.items():
        name = prefix + _key(key)
        line = f"{name} = {inline(value)}"
        too_long = len(line) > _WIDTH or "\n" in line
        if value in ([], {}):
            continue
        if isinstance(value, dict) and (name in ("build", "tests") or too_long):
            yield from _lines(f"{name}.", value)
        elif isinstance(value, list) and too_long:
            yield from (f"{name} = [", *(f"    {inline(each)}," for each in value), "]")
        else:
            yield line


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else inline(key)


def inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(k)} = {inline(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    if isinstance(value, str) and re.search(r'["\n]', value) and "'''" not in value:
        quote = "'''" if re.search(r"['\n]", value) else "'"
        if value.replace("\n", "").isprintable() and value[0] != "\n":
            return quote + value + quote
    # JSON's strings are TOML's, but for one control character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
