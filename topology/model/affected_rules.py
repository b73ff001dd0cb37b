"""The table that says what files outside every source mean for `rock affected`."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

from topology.model.fields import Strings, Table, doc

EVERY = "*"


class Rule(Table, frozen=True):
    """What a change to some files selects, besides the artifacts that read them."""

    paths: Annotated[Strings, doc("Globs of the files.")]
    build: Annotated[Strings, doc('Artifacts to rebuild, with what follows. `"*"` is all.')] = ()
    test: Annotated[Strings, doc('Artifacts to test again. `"*"` is all.')] = ()


class Affected(Table, frozen=True):
    """What a change to a file that no artifact reads means."""

    ignore: Annotated[Strings, doc("Globs of files that affect nothing.")] = ()
    rules: Annotated[
        tuple[Rule, ...], doc("Tried in order, before `ignore`. A file takes the first match.")
    ] = ()


class Verdict(NamedTuple):
    """What a rule says of a path. The names are artifacts, or `EVERY`."""

    build: Strings
    test: Strings
    rule: str
    inferred: bool = False


def applying(rules: Iterable[Rule], path: str, folder: bool) -> tuple[list[Rule], bool]:
    """The rule that a file takes, or all that select for a file in a folder of unknown content.

    The flag says whether they leave no file for later rules.
    """
    from topology import globs

    found: list[Rule] = []
    for rule in rules:
        # A negation may leave out some of a folder.
        whole = not (folder and any(each.startswith("!") for each in rule.paths))
        if whole and globs.matches(rule.paths, f"{path}/" if folder else path):
            return [*found, rule], True
        if folder and (rule.build or rule.test):
            anchors = (f"{each}/".lstrip("/") for each in globs.anchors(rule.paths))
            if any(each.startswith(f"{path}/") or f"{path}/".startswith(each) for each in anchors):
                found.append(rule)
    return found, False
