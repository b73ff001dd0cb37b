"""Compiled objects in the store and the remote cache."""

import shutil
import sys

import pytest

from support import servers, unavailable
from support.caching import checkout_of, flip_a_byte, objects
from tasks.cache import compiled

GPU = "--offload-arch=gfx90a -nogpuinc"


def compiles(workspace, *sources, flags="", launcher="ccache", compiler="cc"):
    """An artifact that installs the object of each source."""
    for program in (launcher, compiler):
        if not shutil.which(program):
            unavailable(f"{program} is not installed")
    commands = [
        f'cc {flags} -c "$ROCK_SOURCE/{each}" -o {each}.o; cp {each}.o "$ROCK_INSTALL"'
        for each in sources
    ]
    commands.append('cat "$ROCK_SOURCE/app.txt"')  # An edit of it builds again.
    workspace.script("app", *commands, build={"toolchain": {"launcher": launcher, "cc": compiler}})


def built(workspace, *options):
    step = workspace.rock("build", *options).step("app")
    assert step["status"] == "built"
    return step


def two_files(workspace, **options):
    for name in "ab":
        workspace.write(f"app/{name}.c", f"int {name};\n")
    compiles(workspace, "a.c", "b.c", flags="-g", **options)


@pytest.fixture(params=["folder", "http", "s3"])
def any_remote(request, workspace, tmp_path):
    if request.param == "http":
        with servers.http_server(tmp_path / "remote") as url:
            workspace.env["ROCK_REMOTE_CACHE"] = url
            yield
        return
    if request.param == "s3":
        workspace.env |= request.getfixturevalue("s3")[0]
    url = "s3://cache/objects" if request.param == "s3" else str(tmp_path / "remote")
    workspace.env["ROCK_REMOTE_CACHE"] = url
    yield


def test_a_fresh_machine_compiles_only_the_edited_file(workspace, any_remote):
    two_files(workspace)
    assert built(workspace, "--push")["compiler_cache"] == {"misses": 2}
    workspace.append("app/b.c", "int edited;\n")
    fresh = checkout_of(workspace)

    step = built(fresh)

    assert step["compiler_cache"] == {"remote_hits": 1, "misses": 1}
    assert "1 hit (1 from the remote cache), 1 compiled" in fresh.plain("report").stdout


def test_sccache_shares_objects_between_machines_with_one_path(workspace, remote):
    two_files(workspace, launcher="sccache")
    built(workspace, "--push")
    for folder in (workspace.root / ".rock", workspace.store):
        shutil.rmtree(folder)
    workspace.append("app/b.c", "int edited;\n")

    assert built(workspace)["compiler_cache"] == {"remote_hits": 1, "misses": 1}


def test_only_push_publishes_and_gc_and_verify_cover_the_objects(workspace, remote):
    two_files(workspace)
    built(workspace)
    assert not objects(remote, "compiled")

    assert workspace.rock("build", "--push").status("app") == "up-to-date"
    assert objects(remote, "compiled").keys() == objects(workspace.store, "compiled").keys()

    damaged, _ = objects(workspace.store, "compiled").values()
    flip_a_byte(damaged)
    found = workspace.rock("cache", "verify", code=1).json["damaged"]
    assert [each["path"] for each in found] == [str(damaged)]
    workspace.rock("cache", "gc", "--max-size", "0")
    assert not objects(workspace.store, "compiled")


def test_an_object_under_another_name_is_compiled_again_and_a_push_replaces_it(workspace, remote):
    two_files(workspace)
    digest = built(workspace, "--push")["digest"]
    one, other = objects(remote, "compiled").values()
    shutil.copy(other, one)
    workspace.append("app/app.txt", "edited\n")

    run = checkout_of(workspace).rock("build", "--push")

    assert run.step("app")["compiler_cache"] == {"remote_hits": 1, "misses": 1}
    assert run.step("app")["digest"] == digest
    assert "damaged objects" in run.stderr
    assert compiled.is_valid(one, one.name)


# Each edit changes the object, but not the options or the preprocessed source of the host pass.
HIDDEN_INPUTS = {
    "columns": ("cc", "-g", '#include "input"\n', "int a, b;\n", "int a,      b;\n"),
    "assembler include": (
        "cc",
        '-Wa,-I"$ROCK_SOURCE"',
        '__asm__(".include \\"input\\"");\n',
        ".byte 1\n",
        ".byte 2\n",
    ),
    "ignore list": (
        "clang-19",
        '-fsanitize=address -fsanitize-ignorelist="$ROCK_SOURCE/input"',
        "int get(int *p) { return *p; }\n",
        "fun:get\n",
        "fun:other\n",
    ),
    "device header": (
        "clang-19",
        f"-x hip {GPU} -nogpulib",
        '__attribute__((device)) int x=0\n#if __HIP_DEVICE_COMPILE__\n#include "input"\n#endif\n;',
        "+ 1\n",
        "+ 2\n",
    ),
}


@pytest.mark.parametrize("kind", HIDDEN_INPUTS)
def test_an_input_that_the_compiler_cache_overlooks_is_not_overlooked(workspace, kind):
    compiler, flags, source, before, after = HIDDEN_INPUTS[kind]
    workspace.write("app/a.c", source)
    compiles(workspace, "a.c", flags=flags, compiler=compiler)
    steps = []
    for number, content in enumerate((before, after, before)):
        workspace.write("app/input", content)
        workspace.write("app/app.txt", str(number))
        steps.append(built(workspace))

    first, edited, restored = (step["digest"] for step in steps)
    assert first == restored != edited
    reused = None if kind == "assembler include" else {"local_hits": 1}
    assert steps[2].get("compiler_cache") == reused


def test_hip_objects_are_shared_and_equal_those_of_a_compile(workspace, remote):
    """As in Composable Kernel, options and the object's name hold the workspace's path."""
    if not shutil.which("clang++-19") or not shutil.which("ccache"):
        unavailable("clang++-19 or ccache is not installed")
    workspace.write("sources/a.cpp", "__attribute__((device)) int value = FORCED;\n")
    workspace.write("sources/forced.h", "#define FORCED 1\n")
    workspace.write(
        "app/CMakeLists.txt",
        f"""\
        cmake_minimum_required(VERSION 3.20)
        project(app CXX)
        add_library(app STATIC ../sources/a.cpp)
        target_compile_options(
          app PRIVATE -xhip {GPU} -nogpulib -w "--rocm-path=$ENV{{ROCK_PREFIX}}"
          "--rocm-device-lib-path=${{CMAKE_SOURCE_DIR}}/bitcode"
          "-include${{CMAKE_SOURCE_DIR}}/../sources/forced.h")
        install(TARGETS app)
        add_custom_target(reads ALL cat ${{CMAKE_SOURCE_DIR}}/app.txt)
        """,
    )
    workspace.write("app/app.txt", "")
    build = {"toolchain": {"cxx": "clang++-19", "launcher": "ccache"}}
    workspace.artifact("app", source={"path": "app"}, inputs=["/sources/"], build=build)
    digest = built(workspace, "--push")["digest"]
    workspace.append("app/app.txt", "edited\n")

    step = built(checkout_of(workspace))

    assert (step["compiler_cache"], step["digest"]) == ({"remote_hits": 1}, digest)


def test_an_object_is_not_kept_if_its_header_changed_during_the_compile(workspace, tmp_path):
    """As when a generator runs beside a compile that does not declare it."""
    script = """\
        #!/bin/sh
        case " $* " in *" -### "*) ;; *" -c "*) echo "int late;" >> generated.h ;; esac
        exec gcc "$@"
        """
    racing = workspace.write(tmp_path / "bin/racing-cc", script, executable=True)
    workspace.write("app/a.c", '#include "generated.h"\n')
    compiles(workspace, "a.c", flags="-I.", compiler=str(racing))
    workspace.artifact("app")["build"]["commands"].insert(0, "touch generated.h")

    assert built(workspace)["compiler_cache"] == {"misses": 1}
    assert not objects(workspace.store, "compiled")


def test_the_server_refuses_a_request_without_its_secret(workspace):
    two_files(workspace)
    ask = """
        import re, shutil, urllib.request
        with open(shutil.which("rock-launcher")) as script:
            address = re.search(r"http://127.0.0.1:\\d+", script.read())[0]
        urllib.request.urlopen(urllib.request.Request(f"{address}/wrong/key", b"x", method="PUT"))
        """
    workspace.write("app/ask.py", ask)
    workspace.artifact("app")["build"]["commands"] = [f'{sys.executable} "$ROCK_SOURCE/ask.py"']

    assert "403" in workspace.rock("build", code=1).step("app")["error"]
    assert not objects(workspace.store, "compiled")


def test_sccache_listens_in_a_private_folder(workspace):
    two_files(workspace, launcher="sccache")
    workspace.artifact("app")["build"]["commands"].append(
        'eval "$(grep ^export ../programs/rock-launcher)" && test -S "$SCCACHE_SERVER_UDS"'
        ' && test "$(stat -c %a "${SCCACHE_SERVER_UDS%/*}")" = 700'
    )
    assert built(workspace)["compiler_cache"] == {"misses": 2}


def test_a_compiler_cache_that_is_too_old_is_only_asked_for_its_version(workspace, tmp_path):
    two_files(workspace)
    old = f'#!/bin/sh\necho "$*" >> {tmp_path}/calls; echo sccache 0.4.0-pre.6\n'
    folder = workspace.write("../bin/sccache", old, executable=True).parent
    workspace.artifact("app")["build"]["toolchain"]["launcher"] = "sccache"

    run = workspace.rock("build", env={"PATH": f"{folder}:{workspace.env['PATH']}"})

    assert run.status("app") == "built" and "needs sccache 0.9" in run.stderr
    assert (tmp_path / "calls").read_text() == "--version\n"
