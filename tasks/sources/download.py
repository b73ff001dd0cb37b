"""Downloads source files into the store, where each is named by its checksum."""

import os
import re
import shutil
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tasks import http_client
from tasks.cache.store import Store
from tasks.capture import capture
from tasks.fs.checksums import algorithm_of, checksum_of
from tasks.fs.digests import CHUNK
from tasks.keys.key import download_name
from tasks.secret import hide
from tasks.sources import python_index
from tasks.sources.origins import Mirrors, Origin, addresses, is_in_workspace
from tasks.steps.retry import Permanent, Transient, with_retries
from tasks.steps.step import Context, StepFailed
from topology.model.artifacts import Source
from topology.urls import with_login_of

_TIMEOUT_SECONDS = 60


def stored(source: Source, store: Store) -> Path | None:
    """The download, if the store has an undamaged copy."""
    checksum = source.content_id
    if not store.has("downloads", checksum):
        return None
    path = store.path("downloads", checksum)
    return path if checksum_of(path, algorithm_of(checksum)) == checksum else None


def download(
    source: Source, mirrors: Mirrors, root: Path, store: Store, context: Context, check: bool = True
) -> tuple[Path, Origin]:
    """Try each of the source's URLs in order, until one gives the pinned checksum.

    Without `check`, for a source that is about to be pinned, the first that works is taken.
    """
    failures, algorithm = [], algorithm_of(pinned := source.content_id)
    for candidate in candidates(source, mirrors, root):
        try:
            with store.scratch() as scratch:
                with_retries(partial(_save, candidate, scratch / "file", context), context)
                checksum = checksum_of(scratch / "file", algorithm)
                if check and checksum != pinned:
                    raise Permanent(
                        f"its {algorithm} is {checksum}, and the topology pins {pinned}"
                    )
                with store.arriving("downloads", checksum) as path:
                    (scratch / "file").rename(path)
        except (Permanent, Transient) as error:
            failures.append(f"{hide(candidate.url)}: {hide(str(error))}")
        else:
            return store.path("downloads", checksum), Origin(candidate.address, checksum)
    if not failures:
        raise StepFailed(
            f'no URL is known for the mirror "{source.mirror}"',
            f"set {_mirror_variable(source)} to its base URL, or list it under [mirrors]",
        )
    raise StepFailed(
        f"cannot download {download_name(source)}",
        "check the network and the pin, or build a local copy with --source NAME=DIR",
        excerpt="\n".join(failures),
    )


class Candidate(NamedTuple):
    address: str
    """One of the source's `addresses`."""
    url: str
    link: str = ""
    """If the URL is a page of a Python index, the name of the file to look for on it."""


def candidates(source: Source, mirrors: Mirrors, root: Path) -> Iterator[Candidate]:
    first = addresses(source, mirrors)[0]
    if source.mirror and source.file:
        bases = os.environ.get(_mirror_variable(source), "").split()
        bases += mirrors.get(source.mirror, ())
        bases += _debian_mirrors() if source.mirror == "debian" else []
        path = urllib.parse.quote(source.file, safe="/+~")
        yield from (Candidate(first, f"{base.rstrip('/')}/{path}") for base in bases)
    if source.pypi and source.file:
        yield Candidate(first, python_index.project_page(source.pypi), source.file)
    for url in source.urls:
        yield Candidate(url, (root / url).as_uri() if is_in_workspace(url) else url)


def _mirror_variable(source: Source) -> str:
    return "ROCK_MIRROR_" + re.sub(r"\W", "_", source.mirror or "").upper()


def _debian_mirrors() -> list[str]:
    """The Debian archives in apt's configuration. This works before any `apt-get update`."""
    if not shutil.which("apt-get"):
        return []
    command = ("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    listed = os.fsdecode(capture(command).stdout)
    bases = dict.fromkeys(each for each in listed.split() if each.startswith(("http", "file")))
    return [base for base in bases if base.rstrip("/").endswith("/debian")]


def links_on(page: str) -> dict[str, python_index.Link]:
    """The files on a project's page of a Python index, by name."""
    return python_index.links(*read_page(page))


def read_page(url: str) -> tuple[bytes, str]:
    """Its content, and the URL that its links start from: the last one, without a login."""
    with _opened(url) as response:
        final_url = http_client.final_url(url, response) if _is_http(url) else response.url
        return response.read(), final_url


def _save(candidate: Candidate, path: Path, context: Context) -> None:
    url = candidate.url
    if candidate.link:
        if not (link := links_on(url).get(candidate.link)):
            raise Permanent(f"it lists no {candidate.link}")
        url = with_login_of(url, link.url)
    with path.open("wb") as file:
        for chunk, total in _read(url):
            file.write(chunk)
            context.progress(f"downloading, {file.tell() / 1e6:.1f} MB", file.tell(), total)


def _read(url: str) -> Iterator[tuple[bytes, int]]:
    """The chunks of a URL's content, each with the total length, or 0 if that is unknown."""
    with _opened(url) as response:
        total = int(response.headers.get("Content-Length") or 0)
        while chunk := response.read1(CHUNK):
            yield chunk, total


def _is_http(url: str) -> bool:
    return url.lower().startswith(("http:", "https:"))


@contextmanager
def _opened(url: str) -> Iterator[Any]:
    """The HTTP client retries a request. A body that breaks off is left to the caller to retry."""
    failure: type[Exception] = Permanent
    try:
        with ExitStack() as stack:
            response = stack.enter_context(
                http_client.request("GET", url)
                if _is_http(url)
                else urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS)  # file: and ftp:
            )
            failure = Transient
            yield response
    except (OSError, ValueError) as error:
        raise failure(str(getattr(error, "reason", error))) from None
