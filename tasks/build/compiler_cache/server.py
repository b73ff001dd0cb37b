"""The HTTP storage that ccache and sccache talk to during one build.

Neither can reach every kind of remote cache, so both get this server on loopback. Its URL has a
secret, since other users of the machine can connect to it.
"""

import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tasks.cache import compiled
from tasks.cache.compiled import CompiledObjects
from tasks.fs.digests import CHUNK, digest_value

LOCAL, REMOTE, MISS = "local_hits", "remote_hits", "misses"
_SCCACHE_PROBE = "/.sccache_check"


class ObjectServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, objects: CompiledObjects, staging: Path, pending: Path) -> None:
        """`pending` has a file for each compile whose inputs may have changed under it."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.secret = secrets.token_hex(16)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.secret}"
        self.objects = objects
        self.lookups: dict[str, str] = {}
        """How the first lookup of each entry ended."""
        self._staging = staging
        self._pending = pending
        self._lock = threading.Lock()
        self._staged: dict[Path, tuple[str, set[str]]] = {}

    @contextmanager
    def serving(self) -> Iterator[None]:
        thread = threading.Thread(target=self.serve_forever, args=[0.02], daemon=True)
        thread.start()
        try:
            yield
        finally:
            self.shutdown()
            self.server_close()
            self._commit()

    def look_up(self, name: str) -> Path | None:
        self._commit()
        if file := self.objects.local(name):
            self.lookups.setdefault(name, LOCAL)
            self.objects.push(name)
        else:
            file = self.objects.download(name)
            self.lookups.setdefault(name, REMOTE if file else MISS)
        return file

    def stage(self, name: str, chunks: Iterator[bytes]) -> None:
        # With no lookup before it, this is a hit in the user's own ccache folder.
        self.lookups.setdefault(name, LOCAL)
        file = self._staging / secrets.token_hex(8)
        compiled.write_entry(file, name, chunks)
        with self._lock:
            self._staged[file] = (name, set(os.listdir(self._pending)))
        self._commit()

    def _commit(self) -> None:
        """An entry is kept once every compile that may have written it has checked its inputs."""
        with self._lock, suppress(OSError):
            pending = os.listdir(self._pending)
            for file, (name, compiles) in list(self._staged.items()):
                if compiles.isdisjoint(pending):
                    del self._staged[file]
                    self.objects.add(name, file)

    def handle_error(self, *_: object) -> None:
        """The connection closes, which the compiler cache takes for a miss."""


class _Handler(BaseHTTPRequestHandler):
    server: ObjectServer

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        _, secret, self._key = [*self.path.split("/", 2), "", ""][:3]
        if not (allowed := secrets.compare_digest(secret.encode(), self.server.secret.encode())):
            self._reply(403)
        return allowed

    def do_GET(self) -> None:
        is_probe = self.path.endswith(_SCCACHE_PROBE)
        if is_probe or not (file := self.server.look_up(digest_value(self._key))):
            return self._reply(404)
        with file.open("rb") as stream:
            self._reply(200, size := compiled.content_size(file))
            self.connection.sendfile(stream, len(compiled.HEADER), size)
        return None

    def do_HEAD(self) -> None:
        """ccache asks this before it offers an entry from its own folder."""
        self._reply(404)

    def do_PUT(self) -> None:
        if self.path.endswith(_SCCACHE_PROBE):
            b"".join(self._body())
        else:
            self.server.stage(digest_value(self._key), self._body())
        self._reply(201)

    def do_PROPFIND(self) -> None:
        """sccache speaks WebDAV, and makes sure of an entry's folder before it writes."""
        b"".join(self._body())
        self._reply(207, len(_IS_A_FOLDER))
        self.wfile.write(_IS_A_FOLDER)

    def _body(self) -> Iterator[bytes]:
        left = int(self.headers["Content-Length"] or 0)
        while left:
            if not (chunk := self.rfile.read(min(CHUNK, left))):
                raise ConnectionError("the upload is truncated")
            left -= len(chunk)
            yield chunk

    def _reply(self, status: int, size: int = 0) -> None:
        self.send_response_only(status)
        self.send_header("Content-Length", str(size))
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


_IS_A_FOLDER = b"""<?xml version="1.0"?>
<D:multistatus xmlns:D="DAV:"><D:response><D:href>/</D:href><D:propstat><D:prop>
<D:resourcetype><D:collection/></D:resourcetype>
<D:getlastmodified>Tue, 01 Jan 1980 00:00:00 GMT</D:getlastmodified>
</D:prop><D:status>HTTP/1.1 200 OK</D:status></D:propstat></D:response></D:multistatus>"""
