"""The `[affected]` table: what a change to a file outside every source selects."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

from topology import globs
from topology.model.fields import Strings, Table, doc

EVERY = "*"


class PathRule(Table, frozen=True):
    """What a change to some files selects, besides the artifacts that read them."""

    paths: Annotated[Strings, doc("Globs of the files.")]
    build: Annotated[
        Strings, doc('Artifacts to rebuild, with their dependents. `"*"` is all.')
    ] = ()
    test: Annotated[Strings, doc('Artifacts to test again. `"*"` is all.')] = ()


class Affected(Table, frozen=True):
    """Rules for changes to files that no artifact reads."""

    ignore: Annotated[Strings, doc("Globs of files that affect nothing.")] = ()
    rules: Annotated[
        tuple[PathRule, ...], doc("Tried in order, before `ignore`. A file takes the first match.")
    ] = ()


class RuleMatch(NamedTuple):
    """What a rule selects for a path. The names are artifacts, or `EVERY`."""

    build: Strings
    test: Strings
    rule: str
    inferred: bool = False


def matching_rules(
    rules: Iterable[PathRule], path: str, folder: bool
) -> tuple[list[PathRule], bool]:
    """The first rule that matches a file, or every rule that may match a file in a folder.

    The flag is true if the last rule covers the path completely, so that later rules cannot apply.
    """
    found: list[PathRule] = []
    for rule in rules:
        # A negated glob may exclude part of a folder.
        covers_all = not (folder and any(each.startswith("!") for each in rule.paths))
        if covers_all and globs.matches(rule.paths, f"{path}/" if folder else path):
            return [*found, rule], True
        if folder and (rule.build or rule.test):
            anchors = (f"{each}/".lstrip("/") for each in globs.anchors(rule.paths))
            if any(each.startswith(f"{path}/") or f"{path}/".startswith(each) for each in anchors):
                found.append(rule)
    return found, False
