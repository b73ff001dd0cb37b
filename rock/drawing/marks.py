"""The sign and colours of each mark. The hues are from Okabe and Ito's colour-blind safe set."""

from typing import Literal, NamedTuple

Mark = Literal["added", "removed", "changed", "rebuilt", "retested"]


class MarkStyle(NamedTuple):
    sign: str
    line: str
    fill: str


MARKS: dict[Mark, MarkStyle] = {
    "added": MarkStyle("+", "#0072b2", "#cfe7f7"),
    "removed": MarkStyle("\N{MINUS SIGN}", "#d55e00", "#fadfca"),
    "changed": MarkStyle("\N{GREEK CAPITAL LETTER DELTA}", "#cc79a7", "#f5dcea"),
    "rebuilt": MarkStyle("\N{BLACK CIRCLE}", "#e69f00", "#fdebc0"),
    "retested": MarkStyle("\N{WHITE CIRCLE}", "#56b4e9", "#e2f2fc"),
}
PLAIN = MarkStyle("", "#7d8896", "#f6f8fa")
INK = "#1b222b"


def printable(text: str) -> str:
    """The text on one line, without control characters, which XML forbids and terminals obey."""
    return "".join(each if each.isprintable() else " " for each in text)
