"""The paths by which commands know a folder.

One whose path holds spaces or quotes, which libtool and make split, gets a plain name too.
"""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from tasks.fs.digests import digest_value
from tasks.steps.step import StepFailed

_PLAIN = re.compile(r"[\w/.+@-]+")


def alias_for(folder: Path) -> Path | None:
    """A link to the folder, created if it is absent. None if the folder's own path is plain."""
    if _PLAIN.fullmatch(str(folder)):
        return None
    links = Path(f"/tmp/rock-{os.getuid()}")
    links.mkdir(mode=0o700, exist_ok=True)
    status = links.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise StepFailed(
            f"{links} is not a folder of yours alone, and this workspace's path needs a link there",
            "remove it, or move the workspace to a path without spaces or punctuation",
        )
    link = links / digest_value(os.fsencode(folder).hex())[:24]
    with suppress(FileExistsError):
        link.symlink_to(folder)
    return link


class PathMap:
    """The names of a unit's folder, and texts rewritten from one to another."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.alias = alias_for(root)
        self.names = tuple(str(each) for each in (root, self.alias) if each)

    def with_root_as(self, name: str, text: str) -> str:
        for each in self.names:
            text = text.replace(each, name)
        return text

    def by_alias(self, text: str) -> str:
        return text.replace(str(self._root), str(self.alias or self._root))
