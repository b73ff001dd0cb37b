"""A stack of a CMake, a Meson and a pinned autotools project, and a client for clangd."""

import json
import shutil
import subprocess
from contextlib import contextmanager

from support import unavailable
from support.sources import archive

# What autoconf would write, cut down to what matters: it takes seconds to run the real one.
_CONFIGURE = r"""#!/bin/sh
top=$(dirname "$0")
echo '#define PINNED_BASE 1' > config.h
mkdir -p src
cat > Makefile <<END
all:
	cd src && cc \$(CFLAGS) -fPIC -I.. -I../$top/include -c ../$top/src/pinned.c -o pinned.o
	cc -shared src/pinned.o -o libpinned.so
install:
	install -D -t \$(DESTDIR)/rock-prefix/lib libpinned.so
	install -D -m 644 -t \$(DESTDIR)/rock-prefix/include $top/include/pinned.h
CFLAGS = $CFLAGS
END
"""
PINNED = {
    "configure": _CONFIGURE,
    "include/pinned.h": "int pinned(const char *text, int at);\n",
    "src/pinned.c": '#include "config.h"\n#include "pinned.h"\n'
    "int pinned(const char *text, int at) {\n  return text[at] + PINNED_BASE;\n}\n",
}
FILES = {
    "middle/meson.build": """\
project('middle', 'c')
version = configure_file(output: 'version.h', configuration: {'MIDDLE_VERSION': 2})
pinned = meson.get_compiler('c').find_library('pinned')
shared_library('middle', 'middle.c', include_directories: 'api', dependencies: pinned,
               install: true)
install_headers('api/middle.h', version, subdir: 'middle')
""",
    "middle/api/middle.h": """\
#include "version.h"
int middle(int at);
const char *middle_file(void);
static inline int twice(int n) {
  return n * MIDDLE_VERSION;
}
""",
    "middle/middle.c": """\
#include <pinned.h>
#include <stdlib.h>
#include "middle.h"
int middle(int at) {
  char *text = calloc(4, 1);
  int found = pinned(text, at);
  free(text);
  return found;
}
const char *middle_file(void) { return __FILE__; }
""",
    "app/CMakeLists.txt": """\
cmake_minimum_required(VERSION 3.20)
project(app C)
add_executable(app app.c other.c)
target_link_libraries(app middle)
install(TARGETS app)
""",
    "app/other.c": "int other(void) { return 0; }\n",
    "app/app.c": """\
#include <middle/middle.h>
#include <stdio.h>
int main(int count, char **words) {
  int n = twice(middle(4 * (count - 1)));
  printf("%d %s %s\\n", n, __FILE__, middle_file());
  return 0;
}
""",
}


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


def three_systems(workspace, downloads):
    """`app` with an argument reads past a buffer, in `pinned`."""
    file = downloads / "pinned.tar.gz"
    if not file.exists():
        file.with_suffix(".sum").write_text(archive(file, PINNED))
    for path, text in FILES.items():
        workspace.write(path, text)
    source = {"url": file.as_uri(), "sha256": file.with_suffix(".sum").read_text()}
    workspace.artifact("pinned", source=source, build={"system": "autotools"})
    workspace.artifact("middle", source={"path": "middle"}, artifact_deps=["pinned"])
    workspace.artifact("app", source={"path": "app"}, artifact_deps=["middle"])
    workspace.tables["profiles"] = {"default": {"build_type": "Debug"}}
    return workspace


class Clangd:
    def __init__(self, process):
        self._process = process

    def send(self, method, params, **request):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **request})
        self._process.stdin.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
        self._process.stdin.flush()

    def wait_for(self, key, value):
        while True:
            length = int(self._process.stdout.readline().split(b":")[1])
            self._process.stdout.readline()
            if (message := json.loads(self._process.stdout.read(length))).get(key) == value:
                return message

    def diagnostics(self, file):
        document = {"uri": file.as_uri(), "languageId": "c", "version": 1, "text": file.read_text()}
        self.send("textDocument/didOpen", {"textDocument": document})
        found = self.wait_for("method", "textDocument/publishDiagnostics")["params"]["diagnostics"]
        return [each["message"] for each in found]

    def definition(self, file, text):
        """The URI to which the first occurrence of a text leads, in a file that is open."""
        before = file.read_text().partition(text)[0]
        position = {"line": before.count("\n"), "character": len(before.rpartition("\n")[2])}
        at = {"textDocument": {"uri": file.as_uri()}, "position": position}
        self.send("textDocument/definition", at, id=2)
        return self.wait_for("id", 2)["result"][0]["uri"]


@contextmanager
def clangd(workspace):
    with subprocess.Popen(
        [program("clangd-19"), "--background-index=false", "--log=error"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=workspace.env,
    ) as process:
        client = Clangd(process)
        client.send("initialize", {"rootUri": workspace.root.as_uri(), "capabilities": {}}, id=1)
        client.wait_for("id", 1)
        try:
            yield client
        finally:
            process.kill()
