"""Converts between patch files and commits.

Each commit that came from a file names it in a trailer, which survives an amend or a rebase.
"""

import email.policy
import os
import re
from email.message import EmailMessage
from pathlib import Path

from tasks.sources.patch import normalised
from tasks.statcache.git import git

AUTHOR, AUTHOR_EMAIL = "rock", "rock@localhost"

_TRAILER = re.compile(rb"(?m)^\n?Rock-Patch: (.+)\n")
_DIFF = re.compile(rb"(?m)^(?:diff -|--- \S|Index: )")
_GIT_DIFF = re.compile(rb"(?m)^diff --git +\S")
_MISREAD = re.compile(
    rb"(?m)^(?=diff -|---|\+\+\+ |@@ -|Index: |From \S+ .*\d:\d\d|(From|Date|Subject):)"
)
"""Lines of a message that `git apply` or `git am` would take for a diff or for a mail's own."""


def as_mail(path: str, content: bytes) -> bytes:
    """A patch file of any kind, as one message for `git am`."""
    content = normalised(content)
    start = found.start() if (found := _DIFF.search(content)) else len(content)
    preamble, mail = content[:start].partition(b"\n---\n")[0], EmailMessage()
    headers = {"From": f"{AUTHOR} <{AUTHOR_EMAIL}>", "Subject": Path(path).stem}
    if re.match(rb"From:? ", preamble):
        text = preamble.decode(errors="replace")
        parsed = email.message_from_string(text, policy=email.policy.default)
        headers |= {k: str(parsed[k]) for k in ("From", "Date", "Subject") if parsed[k]}
        preamble = preamble.partition(b"\n\n")[2]
    # `git am` removes these, and would then take the trailer for the subject.
    if not re.sub(r"(?i)\[[^]]*PATCH[^]]*\]|re:|[:\s]", "", headers["Subject"]):
        headers["Subject"] = Path(path).stem
    for name, value in headers.items():
        mail[name] = value
    body = b"%s\n\nRock-Patch: %s\n---\n%s" % (preamble.strip(), path.encode(), content[start:])
    # In base64, neither line ends nor a "From" line in the diff can be taken for the mail's own.
    mail.set_content(body, "text", "plain", cte="base64")
    return b"From 0 Mon Sep 17 00:00:00 2001\n" + mail.as_bytes()


def from_commit(repository: Path, commit: str) -> tuple[str | None, bytes]:
    """The file that a commit came from, if any, and the commit as a patch."""
    options = ("--stdout", "--zero-commit", "--no-signature", "--no-stat", "--binary")
    patch = git(repository, "format-patch", *options, "-1", commit)
    # The message may quote a diff.
    quoted = len(_GIT_DIFF.findall(git(repository, "log", "-1", "--format=%b", commit)))
    start = [each.start() for each in _GIT_DIFF.finditer(patch)][quoted]
    paths = _TRAILER.findall(patch[:start])
    headers, gap, body = _TRAILER.sub(b"", patch[:start]).partition(b"\n\n")
    message = headers + gap + _MISREAD.sub(b"> ", body)
    return os.fsdecode(paths[0]) if paths else None, message + patch[start:]
