"""The submodules that a `.gitmodules` declares."""

import configparser
import posixpath
from typing import NamedTuple

from topology.errors import Diagnostic, TopologyError

FILE = ".gitmodules"


class Submodule(NamedTuple):
    name: str
    path: str
    url: str


def submodules_in(content: bytes | None) -> list[Submodule]:
    parser = configparser.ConfigParser(
        strict=False, interpolation=None, inline_comment_prefixes=("#", ";")
    )
    lines = (content or b"").decode("utf-8-sig", "surrogateescape").splitlines()
    try:
        parser.read_file(map(str.strip, lines), FILE)
    except configparser.Error as error:
        message = f"{FILE} cannot be parsed: {' '.join(error.message.split())}"
        hint = f"fix it until `git config --file {FILE} --list` reads it"
        raise TopologyError(
            [Diagnostic(FILE, getattr(error, "lineno", 1), message, hint)]
        ) from None
    return [
        Submodule(
            section.partition(" ")[2].strip('"'),
            posixpath.normpath(keys["path"].strip('"')),
            keys.get("url", "").strip('"'),
        )
        for section, keys in parser.items()
        if "path" in keys
    ]
