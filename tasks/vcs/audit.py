"""Compares the topology with the files of its checkout, for `rock check`."""

from collections.abc import Iterator
from pathlib import Path

from tasks.vcs.impact import checkout_of, side_of
from tasks.vcs.trees import GITLINK, WorkingTree, files_in, is_repository, working_tree_of
from topology import globs
from topology.affected.change import is_within, joined, shown
from topology.affected.diff import Revision
from topology.errors import Diagnostic, KeyPath, Problem
from topology.graph.options import BuildOptions
from topology.graph.units import Node
from topology.loading.checks.tables import tables_of
from topology.loading.projects import is_built_elsewhere
from topology.model.artifacts import Topology, variants_of
from topology.model.fields import Strings


def undeclared_edges(topology: Topology) -> list[Problem]:
    if not is_built_elsewhere(topology.document):
        return []
    checkout = checkout_of(topology, working_tree_of(topology.root))
    return list(checkout.subprojects.undeclared()) if checkout else []


def unowned_files(file: Path, topology: Topology, choices: BuildOptions) -> Iterator[Diagnostic]:
    """Tracked files of the workspace that nothing reads, in any variant and on any platform."""
    tree = working_tree_of(topology.root)
    tables = {
        Node(name, variant): table
        for name, artifact in topology.artifacts.items()
        for variant, table in variants_of(artifact).items()
    }
    side = side_of(file, Revision(topology, choices, tables, {}), tree)
    hint = "a change to it selects everything; name it in inputs, or in [affected] ignore"
    for path, folder in _tracked(tree):
        if is_within(path, side.root) and not side.has_owner(path, folder):
            name = shown(path, side.root)
            yield Diagnostic(name, 1, f"nobody owns {name}", hint, warning=True)


def unmatched_globs(topology: Topology) -> Iterator[Problem]:
    """Globs that match no file on disk."""
    root = str(topology.root)
    listed: dict[str, list[str]] = {}
    seen = set()
    for key_path, patterns in _globs(topology):
        for pattern in patterns:
            plain = (pattern.removeprefix("!"),)
            anchors = globs.anchors(plain)
            for anchor in anchors - listed.keys():
                start = joined(root, anchor)
                start += "/." if Path(start).is_dir() else ""
                listed[anchor] = [shown(joined(root, each), root) for each in files_in(start)]
            found = (globs.matches(plain, path) for each in anchors for path in listed[each])
            if anchors and (key_path[:2], pattern) not in seen and not any(found):
                hint = "fix or remove it; globs follow the rules of .gitignore"
                yield Problem(key_path, f'"{pattern}" matches no file', hint, pattern, warning=True)
            seen.add((key_path[:2], pattern))


def _globs(topology: Topology) -> Iterator[tuple[KeyPath, Strings]]:
    for name, artifact in topology.artifacts.items():
        for key_path, table in tables_of(name, artifact):
            yield (*key_path, "inputs"), table.inputs
            for suite, each in table.tests.items():
                yield (*key_path, "tests", suite, "inputs"), each.inputs
    affected = topology.document.affected
    yield ("affected", "ignore"), affected.ignore
    for rule in affected.rules:
        yield ("affected", "rules"), rule.paths


def _tracked(tree: WorkingTree) -> Iterator[tuple[str, bool]]:
    """Each path, and whether it is a submodule that is not checked out."""
    if not is_repository(tree.top):
        yield from ((path, False) for path in tree.files)
        return
    for _, mode, _, path in tree.index:
        if mode == GITLINK and is_repository(path):
            yield from _tracked(WorkingTree(Path(path)))
        else:
            yield path, mode == GITLINK
