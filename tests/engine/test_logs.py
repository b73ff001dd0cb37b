"""A failure shows its first error whole, from what real compilers and linkers print."""

import cProfile
import pstats
import shutil
import subprocess

import pytest

from support import unavailable
from tasks.host.toolchain import bundled
from tasks.steps import logs

COMPILERS = ["g++", "clang++-19", "g++ -fdiagnostics-color=always"]
TEMPLATE = """\
struct Tile { void load(int); void load(int, int); };
template <class T> void inner(T t) { t.load("a", "b", "c"); }
template <class T> void outer(T t) { inner(t); }
"""


def failure(folder, files, *commands):
    """Runs the commands as Ninja edges, one after the other, and gives the log."""
    if not shutil.which(program := commands[-1].split()[0]):
        unavailable(f"{program} is not installed")
    edges = "".join(
        f"build out{n}: run {f'out{n - 1}' if n else ''}\n  line = {command}\n"
        for n, command in enumerate(commands)
    )
    for name, text in (files | {"build.ninja": f"rule run\n  command = $line\n{edges}"}).items():
        (folder / name).write_text(text)
    with (folder / "log").open("wb") as log:
        done = subprocess.run(
            [bundled("ninja")],
            cwd=folder,
            stdout=log,
            env={"PATH": "/usr/bin", "CLICOLOR_FORCE": "1"},
        )
    assert done.returncode
    return folder / "log"


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_template_error_keeps_its_includes_instantiations_and_notes(tmp_path, compiler):
    main = '#include "tile.h"\nvoid first() { outer(Tile()); }\n'
    files = {"tile.h": TEMPLATE, "a.cc": main}
    shown = logs.first_error(failure(tmp_path, files, f"{compiler} -c a.cc"))
    assert shown.startswith("In file included from a.cc:1")
    assert "a.cc:2:" in shown
    assert shown.count("note: candidate") >= 2
    assert "ninja" not in shown


@pytest.mark.parametrize("compiler", COMPILERS)
def test_only_the_first_error_is_shown(tmp_path, compiler):
    main = "int a() { int idle; return 0; }\nint b() { return one; }\nint c() { return two; }\n"
    noisy = "echo 'error: this command succeeds'"
    log = failure(tmp_path, {"a.cc": main}, noisy, f"{compiler} -Wall -Werror=format -c a.cc")
    first, snippet, caret = logs.first_error(log).split("\n")
    assert first.startswith("a.cc:2:")
    assert ("return one" in snippet, "^" in caret) == (True, True)
    assert logs.failed_target(log, 0) == "out1"


@pytest.mark.parametrize(
    ("command", "parts"),
    [
        ("g++ a.cc", ["in function `main'", "gone()", "lost()"]),
        ("g++ a.cc -labsent", ["cannot find -labsent"]),
        ("g++ a.cc a.cc", ["multiple definition of `main'", "first defined here"]),
        ("clang++-19 -fuse-ld=lld a.cc", ["undefined symbol: gone()", ">>> referenced by", "lost"]),
    ],
)
def test_a_link_error_names_its_symbols_and_their_users(tmp_path, command, parts):
    main = "int gone(), lost(); int main() { return gone() + lost(); }\n"
    shown = logs.first_error(failure(tmp_path, {"a.cc": main}, command))
    assert [part for part in parts if part not in shown] == []


def test_an_error_is_found_past_many_blocks_and_no_line_is_searched_alone(tmp_path):
    """Reading line by line is what took two minutes for a gigabyte."""
    noise = b"a.c:1:2: warning: odd [-Werror=odd]\n" * 100_000
    (tmp_path / "log").write_bytes(noise + b"b.c:7:1: error: late\n" + noise)
    with cProfile.Profile() as profile:
        assert logs.first_error(tmp_path / "log") == "b.c:7:1: error: late"
    assert pstats.Stats(profile).total_calls < 20_000


def test_of_a_huge_log_the_first_warnings_are_reported_and_the_end_is_kept(workspace):
    flood = "seq -f '../workspace/a/a.txt:%.0f: warning: odd' 850000; echo 'b.c:1: error: late'"
    workspace.script("a", flood)
    step = workspace.rock("build").step("a")
    assert len(step["compiler_warnings"]) == 10_000
    (log,) = workspace.root.glob(".rock/v1/units/a/*/build.log")
    assert log.stat().st_size > 32 << 20
    assert b"850000: warning: odd\nb.c:1: error: late\n" in log.read_bytes()
