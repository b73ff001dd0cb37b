"""Downloads, kept in the store by their checksum. The topology need name no registry's host."""

import hashlib
import http.client
import os
import re
import shutil
import ssl
import subprocess
import sys
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

from tasks.cache.store import Store
from tasks.fs.digests import CHUNK
from tasks.keys.key import download_name
from tasks.steps.retry import Permanent, Transient, with_retries
from tasks.steps.step import Context, StepFailed
from topology.model.artifacts import Source

_TIMEOUT_SECONDS = 60
_TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504)


def stored(source: Source, store: Store) -> Path | None:
    """The download, if the store has it whole."""
    checksum = (source.sha256 or "").lower()
    if not store.has("downloads", checksum):
        return None
    hasher = hashlib.sha256()
    with store.path("downloads", checksum).open("rb") as file:
        while chunk := file.read(CHUNK):
            hasher.update(chunk)
    return store.path("downloads", checksum) if hasher.hexdigest() == checksum else None


def download(
    source: Source, mirrors: Mapping[str, tuple[str, ...]], store: Store, context: Context
) -> Path:
    checksum = (source.sha256 or "").lower()
    failures = []
    for where, find_url in _places(source, mirrors):

        def attempt(find_url: Callable[[], str] = find_url) -> None:
            with store.arriving("downloads", checksum) as path:
                _copy(find_url(), path, checksum, context)

        try:
            with_retries(attempt, context)
        except (Permanent, Transient) as error:
            failures.append(f"{_without_password(where)}: {error}")
        else:
            return store.path("downloads", checksum)
    if not failures:
        raise StepFailed(
            f'no URL is known for the mirror "{source.mirror}"',
            f"set {_variable(source.mirror or '')} to its base URL, or list it under [mirrors]",
        )
    raise StepFailed(
        f"cannot download {download_name(source)}",
        "check the network and the pin, or build a local copy with --source NAME=DIR",
        excerpt="\n".join(failures),
    )


def _places(
    source: Source, mirrors: Mapping[str, tuple[str, ...]]
) -> Iterator[tuple[str, Callable[[], str]]]:
    if source.mirror and source.file:
        bases = os.environ.get(_variable(source.mirror), "").split()
        bases += mirrors.get(source.mirror, ())
        bases += _debian_mirrors() if source.mirror == "debian" else []
        for base in bases:
            url = f"{base.rstrip('/')}/{urllib.parse.quote(source.file, safe='/+~')}"
            yield url, partial(str, url)
    if source.pypi and source.file:
        page = f"{_python_index().rstrip('/')}/{re.sub(r'[-_.]+', '-', source.pypi).lower()}/"
        yield page, partial(_link_on, page, source.pypi, source.file)
    for url in source.urls:
        yield url, partial(str, url)


def _variable(mirror: str) -> str:
    return "ROCK_MIRROR_" + re.sub(r"\W", "_", mirror).upper()


def _debian_mirrors() -> list[str]:
    """The archives that apt is set up for, Debian's own first. This works before any update."""
    if not shutil.which("apt-get"):
        return []
    listed = _output("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    bases = dict.fromkeys(each for each in listed.split() if each.startswith(("http", "file")))
    return [base for base in bases if base.rstrip("/").endswith("/debian")]


def _python_index() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return (
        os.environ.get("PIP_INDEX_URL")
        or _output(sys.executable, "-m", "pip", "config", "get", "global.index-url")
        or PYPI_SIMPLE_ENDPOINT
    )


def _output(*command: str) -> str:
    return os.fsdecode(subprocess.run(command, capture_output=True, check=False).stdout).strip()


def _link_on(page: str, project: str, file: str) -> str:
    from pypi_simple import ProjectPage

    listing = b"".join(chunk for chunk, _ in _read(page))
    for package in ProjectPage.from_html(project, listing, page).packages:
        if package.filename == file:
            return package.url
    raise Permanent(f"it lists no {file}")


def _copy(url: str, path: Path, checksum: str, context: Context) -> None:
    hasher = hashlib.sha256()
    with path.open("wb") as file:
        for chunk, total in _read(url):
            hasher.update(chunk)
            file.write(chunk)
            context.progress(f"downloading, {file.tell() / 1e6:.1f} MB", file.tell(), total)
    if hasher.hexdigest() != checksum:
        raise Permanent(f"its sha256 is {hasher.hexdigest()}, and the topology pins {checksum}")


def _read(url: str) -> Iterator[tuple[bytes, int]]:
    """The chunks of a URL, each with the whole length if that is known."""
    try:
        with _open(url) as response:
            total, received = int(response.headers.get("Content-Length") or 0), 0
            while chunk := response.read1(CHUNK):
                received += len(chunk)
                yield chunk, total
        if received < total:
            raise Transient(f"the connection ended after {received} of {total} bytes")
    except urllib.error.HTTPError as error:
        kind = Transient if error.code in _TRANSIENT_STATUSES else Permanent
        raise kind(f"HTTP {error.code} {error.reason}") from None
    except urllib.error.URLError as error:
        lasting = isinstance(error.reason, str | ssl.SSLCertVerificationError)
        kind = Permanent if lasting or url.startswith("file:") else Transient
        raise kind(str(error.reason)) from None
    except (ValueError, http.client.InvalidURL) as error:
        raise Permanent(str(error)) from None
    except (OSError, http.client.HTTPException) as error:
        raise Transient(str(error) or type(error).__name__) from None


def _open(url: str) -> Any:
    parts = urllib.parse.urlsplit(url)
    passwords = urllib.request.HTTPPasswordMgrWithPriorAuth()
    url = _without_password(url)
    if parts.username:
        user, password = (urllib.parse.unquote(x or "") for x in (parts.username, parts.password))
        passwords.add_password(None, url, user, password, is_authenticated=True)
    opener = urllib.request.build_opener(
        urllib.request.HTTPSHandler(context=_system_trust()),
        urllib.request.HTTPBasicAuthHandler(passwords),
    )
    return opener.open(url, timeout=_TIMEOUT_SECONDS)


@cache
def _system_trust() -> ssl.SSLContext:
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _without_password(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1)
