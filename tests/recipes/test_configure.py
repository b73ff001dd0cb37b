"""What a project does while it is configured: builds in its source, downloads, ignores options."""

import functools
import http.server
import tarfile
import threading

import pytest

from support.forked import forked_rock

HEAD = "cmake_minimum_required(VERSION {})\nproject(app NONE)\ninstall(DIRECTORY . TYPE DATA)\n"
MAKEFILE = """\
    all:
    \tcat value.txt > out.txt
    check:
    \tcmp value.txt out.txt
    install:
    \tinstall -D out.txt $(DESTDIR)/rock-prefix/out.txt
"""


def cmake_project(workspace, text="", version="3.24", **build):
    workspace.write("app/CMakeLists.txt", HEAD.format(version) + text)
    workspace.artifact("app", source={"path": "app"}, build=build)


def warnings_of(workspace):
    run = forked_rock(workspace, "build")
    assert run.code == 0, run.text
    return run.step("app").get("warnings", [])


@pytest.mark.parametrize(
    "script",
    [
        'cp "${0%/*}/Makefile.in" Makefile',
        'cd "${0%/*}" && cp Makefile.in Makefile',
        "cp Makefile.in Makefile",
    ],
)
def test_a_failure_names_in_source_and_that_key_cures_it(workspace, script):
    workspace.write("app/configure", f"#!/bin/sh\n{script}\n", executable=True)
    workspace.write("app/Makefile.in", MAKEFILE)
    workspace.write("app/value.txt", "1")
    tests = {"unit": {"command": "make check", "tree": "build"}}
    workspace.artifact("app", source={"path": "app"}, tests=tests)
    assert "build.in_source = true" in forked_rock(workspace, "build").text

    workspace.artifact("app", build={"in_source": True})
    for value in "23":
        workspace.write("app/value.txt", value)
        assert forked_rock(workspace, "test").status("app", "test", suite="unit") == "passed"
        prefix = forked_rock(workspace, "prefix", "app").json["prefix"]
        assert (workspace.root / prefix / "out.txt").read_text() == value
    assert not (workspace.root / "app/out.txt").exists()


def test_another_failure_does_not_name_in_source(workspace):
    workspace.write("app/configure", "#!/bin/sh\necho error: zlib.h not found; exit 1\n", True)
    workspace.artifact("app", source={"path": "app"})
    run = forked_rock(workspace, "build")
    assert "zlib.h" in run.text
    assert "in_source" not in run.text


def test_in_source_is_refused_for_cmake(workspace):
    cmake_project(workspace, in_source=True)
    assert "cmake recipe cannot build in the source" in forked_rock(workspace, "build").text


def test_a_misspelt_cmake_option_is_reported_and_rocks_own_are_not(workspace):
    options = {"WITH_DOCS": True, "WITH_TSETS": True}
    text = 'option(WITH_TESTS "" OFF)\noption(WITH_DOCS "" OFF)\n'
    cmake_project(workspace, text, options=options, args=["-DOTHER:BOOL=ON"])
    assert warnings_of(workspace) == [
        "the project did not use the option OTHER; check its spelling, or remove it",
        "the project did not use the option WITH_TSETS; did you mean WITH_TESTS?",
    ]
    cmake_project(workspace, text, options={"WITH_TESTS": True})
    assert warnings_of(workspace) == []
    assert "not used" not in workspace.plain("log", "app").stdout


def test_a_misspelt_configure_option_is_reported(workspace):
    script = "AC_INIT([a], [1])\nAC_ARG_ENABLE([docs])\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n"
    workspace.write("app/configure.ac", script)
    workspace.write("app/Makefile.in", "all:\ninstall:\n\ttouch $(DESTDIR)@prefix@/file\n")
    options = {"enable-docs": True, "enable-dcos": True}
    workspace.artifact("app", source={"path": "app"}, build={"options": options})
    (warning,) = warnings_of(workspace)
    assert "did not use the option --enable-dcos" in warning


@pytest.fixture
def server(tmp_path):
    """Serves `dep.tar`, and lists the paths that were requested."""
    (tmp_path / "served").mkdir()
    with tarfile.open(tmp_path / "served/dep.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("dep/file"))
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}/dep.tar", requests
        httpd.shutdown()


def fetching(url):
    declare = f"include(FetchContent)\nFetchContent_Declare(dep URL {url})\n"
    return declare + "FetchContent_MakeAvailable(dep)\n"


def test_offline_a_build_does_not_even_reach_loopback(workspace, server):
    url, requests = server
    cmake_project(workspace, fetching(url))
    run = forked_rock(workspace, "build", "--offline")
    assert (run.code, requests) == (1, [])
    assert "this run is offline" in run.text

    assert (warnings_of(workspace), len(requests)) == ([], 1)


@pytest.mark.parametrize(
    "client",
    ["git ls-remote", "python3 -c 'import sys, urllib.request as u; u.urlopen(sys.argv[1])'"],
)
def test_offline_holds_for_a_script_whatever_its_env_says(workspace, server, client):
    url, requests = server
    workspace.script("app", f"{client} {url}", build={"env": {"no_proxy": "*"}})
    run = forked_rock(workspace, "build", "--offline")
    assert (run.code, requests) == (1, [])
    assert "this run is offline" in run.text
