"""Finds a project's page on the user's Python index, and reads it as PEP 503 says."""

import os
import posixpath
import sys
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging.utils import canonicalize_name

from tasks.capture import capture
from tasks.steps.step import StepFailed

# `pip config get` hides a URL's password, and does not know pip's default.
_ASK_PIP = (
    "from pip._internal.commands import create_command;"
    "print(create_command('download').parse_args([])[0].index_url)"
)


class Link(NamedTuple):
    url: str
    is_yanked: bool


def project_page(project: str) -> str:
    index = os.environ.get("PIP_INDEX_URL") or _index_of_pip()
    return f"{index.rstrip('/')}/{canonicalize_name(project)}/"


def _index_of_pip() -> str:
    done = capture([sys.executable, "-I", "-c", _ASK_PIP])
    if done.returncode:
        raise StepFailed("pip does not say which Python index it uses", "set PIP_INDEX_URL")
    return os.fsdecode(done.stdout).strip()


def links(page: bytes, url: str) -> dict[str, Link]:
    """The files that a page lists, by name."""
    parser = _Links(url)
    parser.feed(page.decode(errors="replace"))
    return parser.found


class _Links(HTMLParser):
    def __init__(self, base: str) -> None:
        super().__init__()
        self._base = base
        self.found: dict[str, Link] = {}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        try:
            url = urldefrag(urljoin(self._base, attributes.get("href") or "")).url
        except ValueError:  # Not a URL.
            return
        if tag == "base":
            self._base = url
        elif tag == "a" and (name := unquote(posixpath.basename(urlsplit(url).path))):
            self.found[name] = Link(url, "data-yanked" in attributes)
