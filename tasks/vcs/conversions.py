"""Finds the edits that `git diff` hides, because git converts a file before it compares it.

Build keys hash the bytes on disk. So a file has changed if it differs from what a checkout writes.
"""

import filecmp
import os
import tempfile
from collections.abc import Container, Iterator
from pathlib import Path

from tasks.statcache.git import git, paths_in
from tasks.vcs.trees import IndexEntry, WorkingTree

_REWRITING_ATTRIBUTES = ("filter", "ident", "working-tree-encoding")
_ATTRIBUTES = (*_REWRITING_ATTRIBUTES, "text", "eol", "crlf")
_LINE_END_SETTINGS = ("config", "--get-regexp", r"^core\.(autocrlf|eol)$")


def hidden_edits(tree: WorkingTree, known: Container[str]) -> Iterator[str]:
    """The tracked files, other than the `known` ones, that a checkout would write differently."""
    files = [each for each in tree.index if each.mode.startswith("100") and each.path not in known]
    attributes = _attributes(tree.top, files)
    # Unlike rock's other questions to git, this needs the user's settings, which wrote the files.
    settings = git(tree.top, *_LINE_END_SETTINGS, accept=(0, 1), transfer=True).lower().split()
    if not settings:
        files = [each for each in files if each.path in attributes]
    # Git LFS loses nothing, so git sees every edit. Its checkout could also start a download.
    files = [each for each in files if attributes.get(each.path, {}).get("filter") != "lfs"]
    files = [each for each in files if os.path.isfile(each.path)]
    if not files:
        return
    blobs = "".join(f"{each.blob}\n" for each in files).encode()
    sizes = git(tree.top, "cat-file", "--batch-check=%(objectsize)", stdin=blobs).splitlines()
    crlf_by_default = not {b"false", b"input", b"lf", b"native"}.issuperset(settings[1::2])
    converted = []
    for file, size in zip(files, sizes, strict=True):
        own = attributes.get(file.path, {})
        if crlf_by_default or own.get("eol") == "crlf" or own.keys() & _REWRITING_ATTRIBUTES:
            converted.append(file)
        # Staging this file can only remove carriage returns, so its size shows a hidden edit.
        elif b"%d" % os.path.getsize(file.path) != size:
            yield file.path
    yield from _unlike_checkout(tree.top, converted) if converted else ()


def _unlike_checkout(top: Path, files: list[IndexEntry]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        options = ("--force", f"--prefix={folder}/", "-z", "--stdin")
        git(top, "checkout-index", *options, stdin=_names(top, files), transfer=True)
        for path in (each.path for each in files):
            if not filecmp.cmp(path, folder + path.removeprefix(str(top)), shallow=False):
                yield path


def _names(top: Path, files: list[IndexEntry]) -> bytes:
    inside = f"{top}/"
    return os.fsencode("".join(f"{each.path.removeprefix(inside)}\0" for each in files))


def _attributes(top: Path, files: list[IndexEntry]) -> dict[str, dict[str, str]]:
    """The conversion attributes of each file that has any."""
    fields = paths_in(git(top, "check-attr", "--all", "-z", "--stdin", stdin=_names(top, files)))
    found: dict[str, dict[str, str]] = {}
    for name, attribute, value in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        if attribute in _ATTRIBUTES and value != "unset":
            found.setdefault(f"{top}/{name}", {})[attribute] = value
    return found
