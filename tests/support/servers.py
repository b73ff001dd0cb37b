"""Real servers on loopback, for the remote cache."""

import base64
import http.client
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def weed():
    """SeaweedFS's program: `ROCK_TEST_WEED`, or the one on `PATH`."""
    return os.environ.get("ROCK_TEST_WEED") or shutil.which("weed")


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def s3_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def s3_server(folder):
    """SeaweedFS with the bucket `cache`. Gives the variables that lead to it, and a client."""
    import boto3

    folder.mkdir(parents=True, exist_ok=True)
    keys = [{"accessKey": "test", "secretKey": "test-secret"}]
    identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("s3", "master", "volume", "filer")
    names = [f"-{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *(weed(), "server", "-s3", "-dir=.", "-s3.config=s3.json", "-master.telemetry=false"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *("-master.volumeSizeLimitMB=1024", "-volume.max=64", "-master.raftHashicorp"),
        *(f"{name}={port}" for name, port in ports.items()),
    ]
    environment = s3_environment(ports["-s3.port"])
    client = boto3.client(
        "s3",
        aws_access_key_id="test",
        aws_secret_access_key="test-secret",
        endpoint_url=environment["AWS_ENDPOINT_URL"],
        region_name="us-east-1",
    )
    # By default it creates seven volumes for each collection, in the background. On a busy machine
    # the first writes wait behind those until they time out, or get a 500.
    variables = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    with (folder / "log").open("wb") as log:
        server = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while not _accepts(ports["-s3.port"]):
            assert server.poll() is None, (folder / "log").read_text()
            assert time.monotonic() < deadline, "SeaweedFS did not start"
            time.sleep(0.1)
        client.create_bucket(Bucket="cache")
        client.put_object(Bucket="cache", Key="ready", Body=b"The first write waits for a volume.")
        yield environment, client
    finally:
        server.kill()
        server.wait()


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class _Files(SimpleHTTPRequestHandler):
    def parse_request(self):
        if not super().parse_request():
            return False
        login = (
            self.server.login and f"Basic {base64.b64encode(self.server.login.encode()).decode()}"
        )
        if login and self.headers["Authorization"] != login:
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
            self.end_headers()
            return False
        return True

    def do_GET(self):
        return self.do_POST() if ".git/" in self.path else super().do_GET()

    def do_POST(self):
        """git's own protocol."""
        path, _, query = self.path.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
        }
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        backend = ["git", "http-backend"]
        answer = subprocess.check_output(backend, input=body, env=os.environ | variables)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

    def do_PUT(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        if self.server.writable:
            file = Path(self.translate_path(self.path))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        self.send_response(201 if self.server.writable else 403)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def _serving(handler, **attributes):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(attributes, url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def http_server(folder, writable=True, login=None):
    """Serves a folder, and gives its URL. `login` is the `user:password` that it requires."""
    with _serving(partial(_Files, directory=folder), writable=writable, login=login) as server:
        yield server.url


class _Gateway(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        server, request = self.server, (self.command, self.path)
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        server.requests.append(request)
        if fault := server.faults.pop(self.command, None):
            return self.answer(fault, [], b"")
        upstream = http.client.HTTPConnection(server.upstream.removeprefix("http://"))
        upstream.request(*request, body, {k: v for k, v in self.headers.items() if k != "Expect"})
        with closing(upstream), upstream.getresponse() as response:
            if response.status == 404 and server.hides_misses:
                return self.answer(403, [], b"<Error><Code>AccessDenied</Code></Error>")
            return self.answer(response.status, response.getheaders(), response.read())

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = forward


def gateway(upstream):
    """Forwards to another server, and lists the `requests`.

    `faults` maps a method to a status that answers it once. With `hides_misses` a missing object
    gives 403, as on Amazon S3 for a caller without `s3:ListBucket`.
    """
    return _serving(_Gateway, upstream=upstream, requests=[], faults={}, hides_misses=False)
