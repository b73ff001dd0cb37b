"""How bytes reach a remote cache: a folder, an HTTP server or S3.

Each raises `FileNotFoundError` for an object that is not there, and anything else when it fails.
An object appears whole or not at all.
"""

import os
import urllib.parse
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from tasks.fs.digests import CHUNK
from tasks.fs.files import remove
from tasks.http_client import without_password
from topology.errors import RockError

TransferProgress = Callable[[int, int], None]
"""Told the bytes done and the bytes in all. It may raise, to end the transfer."""

GREETING_SECONDS = 5
_SILENCE_SECONDS = 20
_PART = 8 << 20
_MOST_PARTS = 9000


class Transport(Protocol):
    def connect(self) -> None:
        """Raise, soon, unless the cache answers."""

    def exists(self, name: str) -> bool: ...
    def read(self, name: str) -> bytes: ...
    def write(self, name: str, content: bytes) -> None: ...
    def download(self, name: str, path: Path, report: TransferProgress) -> None: ...
    def upload(self, name: str, path: Path, report: TransferProgress) -> None: ...


def transport_for(url: str, writing: bool) -> Transport:
    """Nothing is imported or contacted until `connect`."""
    scheme, found, rest = url.partition("://")
    match scheme.lower() if found else "":
        case "":
            return _Folder(Path(url).expanduser().absolute(), writing)
        case "file" if rest.startswith("/"):
            return _Folder(Path(urllib.parse.unquote(rest)), writing)
        case "http" | "https" if rest.strip("/"):
            return _Http(f"{scheme.lower()}://{rest.rstrip('/')}")
        case "s3" if rest.strip("/"):
            return _S3(rest.strip("/"), writing)
    raise RockError(
        f'the remote cache cannot be "{without_password(url)}"',
        "give a folder, or a URL that starts with file:///, http://, https:// or s3://",
    )


class _Folder:
    def __init__(self, root: Path, writing: bool) -> None:
        self._root = root
        self._writing = writing

    def connect(self) -> None:
        if self._writing:
            self._root.mkdir(parents=True, exist_ok=True)
        if not self._root.is_dir():
            raise OSError("there is no such folder")

    def exists(self, name: str) -> bool:
        return (self._root / name).is_file()

    def read(self, name: str) -> bytes:
        return (self._root / name).read_bytes()

    def write(self, name: str, content: bytes) -> None:
        self._replace(name, lambda partial: partial.write_bytes(content))

    def download(self, name: str, path: Path, report: TransferProgress) -> None:
        _copy(self._root / name, path, report)

    def upload(self, name: str, path: Path, report: TransferProgress) -> None:
        self._replace(name, lambda partial: _copy(path, partial, report))

    def _replace(self, name: str, create: Callable[[Path], object]) -> None:
        partial = self._root / f"{name}.{os.urandom(6).hex()}.part"
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            create(partial)
            partial.replace(self._root / name)
        finally:
            remove(partial)


def _copy(source: Path, target: Path, report: TransferProgress) -> None:
    with source.open("rb") as old, target.open("wb") as new:
        size = os.fstat(old.fileno()).st_size
        while chunk := old.read(CHUNK):
            new.write(chunk)
            report(new.tell(), size)


def _callback(report: TransferProgress) -> Any:
    from fsspec.callbacks import Callback

    return Callback(hooks={"report": lambda size, done, **_: report(done, size or 0)})


class _Http:
    """GET to read, and PUT to write."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._files: Any = None

    def connect(self) -> None:
        import aiohttp
        from fsspec.asyn import sync
        from fsspec.implementations.http import HTTPFileSystem

        limits = aiohttp.ClientTimeout(sock_connect=GREETING_SECONDS, sock_read=_SILENCE_SECONDS)
        self._files = HTTPFileSystem(client_kwargs={"timeout": limits, "trust_env": True})
        with suppress(FileNotFoundError):
            sync(
                self._files.loop, self._files._cat_file, f"{self._url}/v1/hello",
                timeout=GREETING_SECONDS,
            )  # fmt: skip

    def exists(self, name: str) -> bool:
        return bool(self._files.exists(f"{self._url}/{name}", strict=True))

    def read(self, name: str) -> bytes:
        return bytes(self._files.cat_file(f"{self._url}/{name}"))

    def write(self, name: str, content: bytes) -> None:
        self._files.pipe_file(f"{self._url}/{name}", content)

    def download(self, name: str, path: Path, report: TransferProgress) -> None:
        url = f"{self._url}/{name}"
        self._files.get_file(url, str(path), chunk_size=CHUNK, callback=_callback(report))

    def upload(self, name: str, path: Path, report: TransferProgress) -> None:
        self._files.put_file(
            str(path),
            f"{self._url}/{name}",
            chunk_size=CHUNK,
            callback=_callback(report),
            method="put",
            headers={"Content-Length": str(path.stat().st_size)},
        )


class _S3:
    """The endpoint, the region and the keys come from AWS's own variables and files."""

    def __init__(self, prefix: str, writing: bool) -> None:
        self._prefix = prefix
        self._writing = writing
        self._files: Any = None

    def connect(self) -> None:
        from botocore.exceptions import NoCredentialsError

        try:
            self._connect(anonymous=False)
        except NoCredentialsError:
            if self._writing:
                raise
            self._connect(anonymous=True)

    def _connect(self, anonymous: bool) -> None:
        from s3fs import S3FileSystem

        limits = {
            "connect_timeout": GREETING_SECONDS,
            "read_timeout": _SILENCE_SECONDS,
            "retries": {"total_max_attempts": 1},
        }
        self._files = S3FileSystem(
            anon=anonymous, config_kwargs=limits, use_listings_cache=False, skip_instance_cache=True
        )
        self._files.retries = 3
        self._files.connect()
        try:
            self._request("get_object", "v1/hello", timeout=GREETING_SECONDS)
        except FileNotFoundError as error:
            if "NoSuchBucket" in str(error.__cause__):
                raise OSError("there is no such bucket") from None

    def _request(self, method: str, name: str, **options: Any) -> None:
        bucket, _, key = f"{self._prefix}/{name}".partition("/")
        self._files.call_s3(method, Bucket=bucket, Key=key, **options)

    def exists(self, name: str) -> bool:
        self._request("head_object", name)
        return True

    def read(self, name: str) -> bytes:
        return bytes(self._files.cat_file(f"{self._prefix}/{name}"))

    def write(self, name: str, content: bytes) -> None:
        self._request("put_object", name, Body=content)

    def download(self, name: str, path: Path, report: TransferProgress) -> None:
        key = f"{self._prefix}/{name}"
        self._files.get_file(key, str(path), callback=_callback(report), max_concurrency=1)

    def upload(self, name: str, path: Path, report: TransferProgress) -> None:
        self._files.put_file(
            str(path),
            f"{self._prefix}/{name}",
            callback=_callback(report),
            chunksize=max(_PART, path.stat().st_size // _MOST_PARTS),
            max_concurrency=2,
        )
