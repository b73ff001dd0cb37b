"""Projects install where their own distribution would: each is still found, and none conflict."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.forked import forked_rock
from tasks.fs.elf import read_dynamic

MAIN = '#include <stdio.h>\nint low(void);\nint main(void) { printf("%d\\n", low()); }\n'


def rock(workspace, *arguments):
    run = forked_rock(workspace, *arguments)
    assert run.code == 0, run.text
    return run


def prefix_of(workspace, name):
    return Path(rock(workspace, "prefix", name).json["prefix"])


@pytest.mark.parametrize("folder", ["lib64", "lib/riscv64-linux-gnu"])
def test_a_library_outside_lib_is_found_and_loads_from_a_moved_prefix(workspace, tmp_path, folder):
    workspace.write("low/low.c", "int low(void) { return 7; }\n")
    workspace.write("low/cmake/low/lowConfig.cmake", "find_library(LOW low REQUIRED)\n")
    workspace.write("low/pkgconfig/low.pc", "Name: l\nDescription: l\nVersion: 1\nLibs: -llow\n")
    workspace.script(
        "low",
        f'mkdir -p "$ROCK_INSTALL/{folder}" && cp -R "$ROCK_SOURCE"/* "$ROCK_INSTALL/{folder}"',
        f'cd "$ROCK_INSTALL/{folder}" && cc -shared -fPIC -o liblow.so low.c',
    )
    workspace.write("app/app.c", MAIN)
    workspace.write(
        "app/CMakeLists.txt",
        """\
        cmake_minimum_required(VERSION 3.20)
        project(app C)
        find_package(low REQUIRED)
        add_executable(app app.c)
        target_link_libraries(app ${LOW})
        install(TARGETS app)
        """,
    )
    plain = 'cc "$ROCK_SOURCE/app.c" -o "$ROCK_INSTALL/bin/plain" $(pkg-config --libs low)'
    build = {"post_install": [plain]}
    workspace.artifact("app", source={"path": "app"}, artifact_deps=["low"], build=build)

    shutil.copytree(prefix_of(workspace, "app"), tmp_path / "moved", symlinks=True)
    shutil.rmtree(workspace.root)
    for program in ("app", "plain"):
        assert subprocess.check_output([tmp_path / "moved/bin" / program], env={}) == b"7\n"


def test_modules_in_site_packages_are_imported_by_builds_suites_and_rock_run(workspace):
    folders = {
        "upstream": "lib/python3.12/site-packages",
        "fedora": "lib64/python3.12/site-packages",
        "debian": "lib/python3/dist-packages",
        "debian_local": "local/lib/python3.12/dist-packages",
    }
    for name, folder in folders.items():
        workspace.write(f"modules/{folder}/{name}.py", "")
    workspace.script("modules")
    code = "import " + ", ".join(folders)
    command = f"{sys.executable} -Sc '{code}'"
    tests = {"unit": {"command": command}}
    workspace.script("app", command, artifact_deps=["modules"], tests=tests)
    assert rock(workspace, "test").status("app", "test", suite="unit") == "passed"
    workspace.plain("run", "app", "--", sys.executable, "-Sc", code)


def test_a_pythons_lib_folder_stays_in_a_runpath_only_if_a_library_is_there(workspace, tmp_path):
    lib = tmp_path / "pyenv/lib"
    (lib / "python3.12").mkdir(parents=True)
    (lib / "python3.12/os.py").touch()
    subprocess.run(["cc", "-shared", "-o", lib / "libown.so", "-xc", "/dev/null"], check=True)
    link = f"cc -shared -xc /dev/null -L{lib} -Wl,--no-as-needed,-rpath,{lib} -o $ROCK_INSTALL"
    workspace.script("app", f"{link}/plain.so -lm", f"{link}/user.so -lown")
    prefix = prefix_of(workspace, "app")
    assert read_dynamic(prefix / "plain.so").run_path == ("$ORIGIN/lib",)
    assert read_dynamic(prefix / "user.so").run_path == ("$ORIGIN/lib", str(lib))


def test_indexes_that_every_package_writes_do_not_conflict(workspace):
    indexes = ("share/info/dir", "lib/charset.alias", "lib/perl/5.36/perllocal.pod")
    for name in "ab":
        workspace.script(name)
        for path in (*indexes, f"share/info/{name}.info", f"share/{name}/dir"):
            workspace.write(f"{name}/{path}", name)
    workspace.script("app", "true", artifact_deps=["a", "b"])
    prefix = prefix_of(workspace, "app")
    files = {str(each.relative_to(prefix)) for each in prefix.rglob("*") if each.is_file()}
    assert files == {
        *("a.txt", "share/info/a.info", "share/a/dir"),
        *("b.txt", "share/info/b.info", "share/b/dir"),
    }
    rock(workspace, "pack", "-o", "out")
