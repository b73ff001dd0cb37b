"""What a failure shows, `-v` and `--wrapper`."""

import os
import pty
import shlex
import shutil
import subprocess

import pytest

from support import unavailable
from support.testing import cases, rock_test, steps


@pytest.fixture
def wrapper(workspace, tmp_path):
    """A tool that notes its first argument and a variable, and then runs the program."""
    script = '#!/bin/sh\necho "wrapped ${1##*/} $MARK" >> "$DIARY"\nexec "$@"\n'
    return str(workspace.write(tmp_path / "tool", script, executable=True))


def rerun_arguments(run):
    line = next(each for each in run.stderr.splitlines() if each.startswith("  rerun: rock test"))
    return shlex.split(line)[3:]


def test_a_gtest_failure_shows_its_file_and_the_command_that_repeats_it(workspace, gtest, diary):
    gtest(["S.a", "S.b[1] fail", "S.c"], tier="full")

    run = rock_test(workspace, "--tier", "full", code=1)

    assert "scripted.cc:" in run.stderr
    diary.lines()
    rock_test(workspace, *rerun_arguments(run), code=1)
    assert diary.lines() == ["S.b[1]"]


@pytest.mark.parametrize("runner", ["command", "ctest"])
def test_a_sanitizers_report_is_shown_from_its_start_to_its_summary(workspace, runner):
    code = "#include <stdlib.h>\nint main(int n) { char *p = malloc(1); return p[n]; }\n"
    source = workspace.write("app/overflow.c", code)
    compile_it = ["cc", "-w", "-g", "-fsanitize=address", source, "-o", source.with_suffix("")]
    subprocess.run(compile_it, check=True)
    line = "seq 100; $ROCK_PREFIX/overflow"
    workspace.write("app/CTestTestfile.cmake", f"add_test(t /bin/sh -c [[{line}]])")
    suite = {"command": line} if runner == "command" else {"runner": "ctest"}
    workspace.script("app", tests={"unit": suite})

    shown = rock_test(workspace, "--suite", "unit", code=1).stderr

    for part in ("ERROR: AddressSanitizer", "overflow.c:2", "allocated by", "SUMMARY"):
        assert part in shown
    assert "Shadow byte legend" not in shown


def test_leak_sanitizer_works_under_observation(workspace, command):
    code = "#include <stdlib.h>\nint main(void) { for (int n = 9; n--;) malloc(7); }\n"
    source = workspace.write("app/leak.c", code)
    subprocess.run(
        ["cc", "-w", "-fsanitize=leak", source, "-o", source.with_suffix("")], check=True
    )
    command("$ROCK_PREFIX/leak")

    assert "detected memory leaks" in rock_test(workspace, "--suite", "unit", code=1).stderr


def test_a_long_pytest_failure_keeps_its_start(workspace):
    lines = "".join(f"    step_{n} = {n}\n" for n in range(40))
    workspace.write("app/test_it.py", f"def test_it():\n{lines}    assert step_0\n")
    workspace.script("app", tests={"unit": {"runner": "pytest"}})

    shown = rock_test(workspace, code=1).stderr

    assert "def test_it():" in shown
    assert "test_it.py:42" in shown


def test_verbose_shows_the_output_of_cases_that_pass(workspace):
    workspace.write("app/CTestTestfile.cmake", "add_test(t /bin/sh -c [[expr 1111 + 1111]])")
    workspace.write("app/test_it.py", "def test_it(): print(1111 * 3)\n")
    workspace.script("app", tests={"a": {"runner": "ctest"}, "b": {"runner": "pytest"}})

    shown = rock_test(workspace, "-v").stderr

    assert "2222" in shown
    assert "3333" in shown


def test_a_wrapper_runs_the_chosen_cases_and_records_no_pass(workspace, gtest, wrapper, diary):
    gtest(["S.a", "S.b"], shards=2)

    run = rock_test(workspace, "--wrapper", wrapper)
    assert list(cases(run).values()) == ["passed"] * 2
    assert diary.lines() == ["wrapped test_a ", "S.a", "S.b"]

    assert steps(rock_test(workspace)) == ["passed"] * 2
    diary.lines()
    rock_test(workspace, "--wrapper", wrapper, "--filter", "S.b")
    assert diary.lines() == ["wrapped test_a ", "S.b"]
    assert "is not found" in rock_test(workspace, "--wrapper", "no-such-tool", code=2).stderr


def test_a_wrapped_ctest_case_has_its_fixture_folder_and_variables(workspace, wrapper, diary):
    workspace.write(
        "app/tests/CTestTestfile.cmake",
        """\
        add_test(down /bin/sh -c [[echo down >> $DIARY]])
        add_test(case /bin/ls CTestTestfile.cmake)
        add_test(other /bin/false)
        add_test(up /bin/sh -c [[echo up >> $DIARY]])
        set_tests_properties(up PROPERTIES FIXTURES_SETUP db)
        set_tests_properties(down PROPERTIES FIXTURES_CLEANUP db)
        set_tests_properties(case PROPERTIES FIXTURES_REQUIRED db ENVIRONMENT MARK=b
            ENVIRONMENT_MODIFICATION MARK=path_list_prepend:a)
        """,
    )
    workspace.script("app", tests={"unit": {"runner": "ctest", "env": diary.env}})

    assert cases(rock_test(workspace, "--wrapper", wrapper, "--filter", "case")) == {
        "case": "passed"
    }
    assert diary.lines() == ["up", "wrapped ls a:b", "down"]


def test_gdb_gets_the_terminal_and_ctrl_c(workspace, command):
    if not shutil.which("gdb"):
        unavailable("gdb is not installed")
    command("sleep 600", timeout="1s")
    terminal, other_end = pty.openpty()
    process = workspace.start(
        *("test", "--wrapper", "gdb -q -nx --args"),
        env={"TERM": "xterm"},
        **dict.fromkeys(["stdin", "stdout", "stderr"], other_end),
        preexec_fn=lambda: (os.setsid(), os.close(os.open(os.ttyname(0), os.O_RDWR))),
    )
    os.close(other_end)

    def type_after(expected, keys):
        seen = b""
        while expected not in seen:
            seen += os.read(terminal, 4096)
        os.write(terminal, keys)

    type_after(b"(gdb)", b"\x03")
    type_after(b"Quit", b"show args\n")
    type_after(b'"600"', b"quit\n")
    type_after(b"1 case", b"")

    assert process.wait() == 1  # The program never ran, so it did not pass.
    os.close(terminal)
