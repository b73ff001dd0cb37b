"""A version stamp: what a build may learn from git about its source's commit.

`recipes/shell/git.sh` answers a project's questions from it. Projects ask for the nearest tag of a
*series*, which is the text before a tag's first digit, such as `v` or `soname-`.
"""

import re
from collections.abc import Callable
from functools import cache

STAMP_VARIABLES = ("ROCK_VERSION", "ROCK_COMMIT", "ROCK_TAGS", "ROCK_ANNOTATED_TAGS")
_MOST_SERIES = 8
"""Each one costs a walk through the history. Those with the newest tags are described."""


def stamp_of(git: Callable[..., bytes], commit: str) -> dict[str, str]:
    """The stamp's variables. `git` runs git in the repository, and takes `accept`."""

    @cache
    def ask(*arguments: str) -> str:
        return git(*arguments, accept=(0, 1, 128)).decode(errors="replace").strip()

    if not (commit := ask("rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}")):
        return {"ROCK_VERSION": "unknown"}
    columns = "--format=%(objecttype) %(refname:strip=2)"
    listed = ask("for-each-ref", f"--merged={commit}", "--sort=-creatordate", columns, "refs/tags")
    tags = re.findall(r"(?m)^(\w+) ([^0-9\n]*)", listed)

    def nearest(series: list[str], *options: str) -> str:
        """Words of the form `SERIES:DESCRIPTION`, the first of them for all series together."""
        names = list(dict.fromkeys(series))

        def describe(name: str | None) -> str:
            if name is None or len(names) == 1:
                return ask("describe", "--long", "--abbrev=12", *options, commit)
            if name not in names[:_MOST_SERIES]:
                return ""
            matches = (f"--match={name}", f"--match={name}[0-9]*")
            return ask("describe", "--long", "--abbrev=12", *options, *matches, commit)

        words = (f"{name}:{describe(name)}" for name in sorted(names))
        return " ".join([f"*:{describe(None)}", *words]) if names else ""

    return {
        "ROCK_VERSION": ask("describe", "--tags", "--always", "--abbrev=12", commit),
        "ROCK_COMMIT": commit,
        "ROCK_TAGS": nearest([series for _, series in tags], "--tags"),
        "ROCK_ANNOTATED_TAGS": nearest([series for kind, series in tags if kind == "tag"]),
    }
