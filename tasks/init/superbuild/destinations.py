"""Tells where a project installs from where it finds others, when both are one shared folder.

Under rock they are two folders, and the one to install into starts empty.
"""

import os
import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import pairwise

from topology.names import fold

_OPTION = re.compile(r"(?:-D|--?)?([\w.+-]+?)(?::\w+)?(?:=.*| )$", re.DOTALL)
_FLAG_FOR_SEARCHING = re.compile(r"(?:-[IL]|-isystem|-rpath(?:-link)?[,=]?) ?$")
_SEARCH_PATH = re.compile(
    r"(?i)^with|flags|root|rpath|(?:^|prefix|module|library|include|program|config|python)_?path$"
)
_INSTALL_FOLDER = re.compile(r"(?i)install(?!_rpath)|destination|^(?:exec.)?prefix$|^[a-z]+dir$")
_DEPENDENCY = re.compile(r"(?i)(?!.*output).*(?:include|librar|libs|exe|program|command|hint|home)")
_INSTALLED_FILE = re.compile(r"/cmake(?:/|$)|/pkgconfig$|/bin/.|\.(?:so[.\d]*|a|h|hpp|cmake|pc)$")
_USUAL_FOLDERS = ("bin", "include", "lib")
_FOLDER_NAME = re.compile(r"s?bin|include|lib(?:32|64|exec)?|share|etc|pkgconfig|cmake|man\d?|doc")


class Use(Enum):
    INSTALLING = auto()
    SEARCHING = auto()
    UNKNOWN = auto()


def use_of(context: str, inside: str, installing: bool, project: str, others: Iterable[str]) -> Use:
    """What a path is for, going by the text before it and by its part `inside` the folder."""
    found = _OPTION.match(context) if context.startswith("-") or "=" in context else None
    name = found[1] if found else ""
    if _FLAG_FOR_SEARCHING.search(context):
        return Use.SEARCHING
    is_own = fold(project) in fold(name)
    if not is_own and any(len(each) > 2 and fold(name).startswith(fold(each)) for each in others):
        return Use.SEARCHING
    if _INSTALL_FOLDER.search(name) and not name.startswith("with"):
        return Use.INSTALLING
    if _SEARCH_PATH.search(name):
        return Use.SEARCHING
    if installing or (is_own and name.lower().endswith("prefix")):
        return Use.INSTALLING
    if not inside or _DEPENDENCY.match(name) or _INSTALLED_FILE.search(inside):
        return Use.SEARCHING
    return Use.UNKNOWN


def expected_folders(words: list[str], top: str, existing: set[str]) -> Iterator[str]:
    """The folders below `top` that a command may expect an earlier project to have made.

    `existing` has those that the super-build makes itself. All are relative to `top`.
    """
    makes_parents = words[:2] == ["cmake", "-E"] or (words[0] == "install" and "-D" in words)
    if words[0] in ("mkdir", "cmake", "meson") and not makes_parents:
        return
    for before, word in pairwise(words):
        head, found, rest = word.partition(top)
        path = rest.strip("/")
        if not found or re.search(r"[\s:;*?'\"]", rest):
            continue
        if not path:
            yield from (*_USUAL_FOLDERS, *existing) if head and words[0] == "make" else ()
        elif os.path.basename(before.rstrip("/")) != os.path.basename(path) and (
            rest.endswith("/") or path in existing or _FOLDER_NAME.fullmatch(os.path.basename(path))
        ):
            yield path  # Not for `cp -R lib TOP/lib`, which would then make lib/lib.
        elif "/" in path and not makes_parents:
            yield os.path.dirname(path)
