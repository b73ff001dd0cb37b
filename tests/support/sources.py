"""Archives to pin, and an HTTP server for them."""

import hashlib
import io
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import zstandard

PATCH = "--- a/value\n+++ b/value\n@@ -1 +1 @@\n-{}\n+{}\n"


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        match self.server.faults.pop(0) if self.server.faults else None:
            case "cut":
                self.send_response(200)
                self.send_header("Content-Length", "999")
                self.end_headers()
            case int(status):
                self.send_error(status)
            case _ if self.path in self.server.redirects:
                self.send_response(302)
                self.send_header("Location", self.server.redirects[self.path])
                self.end_headers()
            case _:
                super().do_GET()

    def log_message(self, *_):
        pass


@contextmanager
def file_server(tmp_path):
    (tmp_path / "www").mkdir()
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(Handler, directory=tmp_path / "www")
    ) as http:
        http.requests, http.faults, http.folder = [], [], tmp_path / "www"
        http.redirects = {}
        http.url = f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=[0.02], daemon=True).start()
        yield http
        http.shutdown()


def archive(path, files):
    """Gives the checksum. A value that starts with `->` makes a link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as zipped:
            for name, text in files.items():
                zipped.writestr(name, text)
    else:
        with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
            for name, text in files.items():
                info = tarfile.TarInfo(name)
                if text.startswith("->"):
                    info.type, info.linkname = tarfile.SYMTYPE, text[2:]
                else:
                    info.size = len(text)
                tar.addfile(info, io.BytesIO(text.encode()))
    if path.suffix == ".zst":
        path.write_bytes(zstandard.compress(path.read_bytes()))
    return hashlib.sha256(path.read_bytes()).hexdigest()


def local(tmp_path, files, name="a.tar.gz"):
    return {"url": (tmp_path / name).as_uri(), "sha256": archive(tmp_path / name, files)}


def tree(workspace, *arguments, **options):
    """The files that the artifact `a` installs."""
    prefix = Path(workspace.rock("prefix", "a", *arguments, **options).json["prefix"])
    return {str(p.relative_to(prefix)): p.read_text() for p in prefix.rglob("*") if p.is_file()}
