"""The three kinds of remote cache: a folder, an HTTP server and S3.

A transport raises `FileNotFoundError` for a missing object, `AccessDenied` where the server may
be hiding that an object is missing, and anything else when it fails. Uploads are atomic.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Protocol, cast
from urllib.parse import unquote

from tasks.fs.digests import CHUNK
from tasks.fs.state_file import write_atomically
from tasks.http_client import HttpError, request
from tasks.secret import Secret
from topology.errors import RockError

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

MARKER = "v1/hello"
"""An object that every push leaves. Whoever can read it has permission to read the cache."""

Download = tuple[IO[bytes], int]
"""An object's content, and its size if that is known."""

_CONNECT_SECONDS = 5
_READ_SECONDS = 20
_S3_ATTEMPTS = 5
_S3_PART_BYTES = 8 << 20
_S3_PARTS_AT_ONCE = 3


class AccessDenied(OSError):
    """S3 gives this answer for a missing object unless the caller may also list the bucket."""


class Transport(Protocol):
    def connect(self) -> None:
        """Fail quickly if the cache does not answer. A server is asked for `MARKER`."""

    def head(self, name: str) -> str:
        """A stamp that changes when the object does, as far as the cache tells."""

    def get(self, name: str) -> AbstractContextManager[Download]: ...
    def put(self, name: str, content: IO[bytes], size: int) -> None: ...


def transport_for(address: Secret, writing: bool) -> Transport:
    """Nothing is imported or contacted until `connect`."""
    url = address.reveal()
    scheme, found, rest = url.partition("://")
    match scheme.lower() if found else "":
        case "":
            return _Folder(Path(url).expanduser().absolute(), writing)
        case "file" if rest.startswith("/"):
            return _Folder(Path(unquote(rest)), writing)
        case "http" | "https" if rest.strip("/"):
            return _Http(f"{scheme.lower()}://{rest.rstrip('/')}")
        case "s3" if rest.strip("/"):
            return _S3(rest.strip("/"), writing)
    raise RockError(
        f'the remote cache cannot be "{address}"',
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

    def head(self, name: str) -> str:
        status = (self._root / name).stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    @contextmanager
    def get(self, name: str) -> Iterator[Download]:
        with (self._root / name).open("rb") as file:
            yield file, os.fstat(file.fileno()).st_size

    def put(self, name: str, content: IO[bytes], size: int) -> None:
        write_atomically(self._root / name, iter(partial(content.read, CHUNK), b""))


class _Http:
    def __init__(self, url: str) -> None:
        self._url = url

    def connect(self) -> None:
        with self._read("GET", MARKER, timeout=_CONNECT_SECONDS, reconnect=False) as response:
            response.read()

    def head(self, name: str) -> str:
        with self._read("HEAD", name) as response:
            response.read()  # This returns the connection to the pool.
            return str(list(map(response.headers.get, ("Content-Length", "ETag", "Last-Modified"))))

    @contextmanager
    def get(self, name: str) -> Iterator[Download]:
        with self._read("GET", name) as response:
            yield cast(IO[bytes], response), response.length_remaining or 0

    def put(self, name: str, content: IO[bytes], size: int) -> None:
        url, headers = f"{self._url}/{name}", {"Content-Length": str(size)}
        with request("PUT", url, body=content, headers=headers, timeout=_READ_SECONDS) as response:
            response.drain_conn()

    @contextmanager
    def _read(
        self, method: str, name: str, timeout: float = _READ_SECONDS, reconnect: bool = True
    ) -> Iterator["BaseHTTPResponse"]:
        url = f"{self._url}/{name}"
        try:
            with request(method, url, timeout=timeout, reconnect=reconnect) as response:
                yield response
        except HttpError as error:
            if error.status == 404:
                raise FileNotFoundError(name) from None
            if error.status == 403:
                raise AccessDenied(str(error)) from None
            raise


class _S3:
    """The endpoint, the region and the keys come from AWS's own variables and files."""

    def __init__(self, location: str, writing: bool) -> None:
        self._bucket, _, prefix = location.partition("/")
        self._prefix = prefix and f"{prefix}/"
        self._writing = writing
        self._client: Any = None

    def connect(self) -> None:
        import boto3
        from botocore import UNSIGNED
        from botocore.config import Config

        session = boto3.Session()
        anonymous = not self._writing and session.get_credentials() is None

        def client(read_timeout: int, attempts: int) -> Any:
            config = Config(
                connect_timeout=_CONNECT_SECONDS,
                read_timeout=read_timeout,
                retries={"mode": "standard", "total_max_attempts": attempts},
                max_pool_connections=32,
                signature_version=UNSIGNED if anonymous else None,
            )
            return session.client("s3", config=config)

        # botocore retries timeouts too, so the first request goes through an impatient client.
        self._client, impatient = client(_READ_SECONDS, _S3_ATTEMPTS), client(_CONNECT_SECONDS, 1)
        try:
            self._read(impatient.get_object, MARKER)["Body"].read()
        except self._client.exceptions.ClientError:  # The server answers, so it gets retries.
            self._read(self._client.get_object, MARKER)["Body"].read()
        finally:
            impatient.close()

    def head(self, name: str) -> str:
        response = self._read(self._client.head_object, name)
        return " ".join(str(response.get(e)) for e in ("ContentLength", "ETag", "LastModified"))

    @contextmanager
    def get(self, name: str) -> Iterator[Download]:
        response = self._read(self._client.get_object, name)
        try:
            yield response["Body"], response.get("ContentLength", 0)
        finally:
            response["Body"].close()

    def put(self, name: str, content: IO[bytes], size: int) -> None:
        from boto3.s3.transfer import TransferConfig

        config = TransferConfig(
            multipart_threshold=_S3_PART_BYTES,
            multipart_chunksize=_S3_PART_BYTES,
            max_concurrency=_S3_PARTS_AT_ONCE,
            use_threads=size > _S3_PART_BYTES,
        )
        config.max_in_memory_upload_chunks = _S3_PARTS_AT_ONCE
        self._client.upload_fileobj(content, self._bucket, self._prefix + name, Config=config)

    def _read(self, method: Any, name: str) -> Any:
        try:
            return method(Bucket=self._bucket, Key=self._prefix + name)
        except self._client.exceptions.ClientError as error:
            # The answer to a HEAD has no body, so its code is the HTTP status.
            match error.response["Error"].get("Code"):
                case "NoSuchKey" | "404":
                    raise FileNotFoundError(name) from None
                case "AccessDenied" | "403":
                    raise AccessDenied("HTTP 403 AccessDenied") from None
                case "NoSuchBucket":
                    raise OSError("there is no such bucket") from None
            raise
