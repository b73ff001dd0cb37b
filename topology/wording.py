"""Phrases that messages share."""

from collections.abc import Iterable


def few(items: Iterable[object], shown: int = 3) -> str:
    """The first items, and how many are left out: "a, b, c and 2 more"."""
    texts = list(map(str, items))
    more = f" and {len(texts) - shown} more" if texts[shown:] else ""
    return ", ".join(texts[:shown]) + more
