"""Applies a patch file to a folder."""

import os
from pathlib import Path

from tasks.statcache.git import GitError, git
from tasks.steps.step import StepFailed


def normalised(content: bytes) -> bytes:
    text = content.removeprefix(b"\xef\xbb\xbf")
    # A patch whose own lines end in CRLF was converted by an editor or a checkout.
    if text.count(b"\r\n") == text.count(b"\n"):
        text = text.replace(b"\r\n", b"\n")
    # Some editors drop the last newline. A file without one is marked in the patch itself.
    return text.removesuffix(b"\n") + b"\n"


def apply(name: str, content: bytes, folder: Path) -> None:
    text = normalised(content)
    try:
        # In a repository, git would use its settings, and skip files outside the current folder.
        git(folder, f"--git-dir={os.devnull}", "apply", "--whitespace=nowarn", "-p1", stdin=text)
    except GitError as error:
        raise StepFailed(
            f"the patch {name} does not apply",
            "make it again against the pristine source, with paths from the source's folder",
            excerpt=error.stderr,
        ) from None
