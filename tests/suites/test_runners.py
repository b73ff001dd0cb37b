"""ctest, pytest and commands."""

import os
import shutil
import signal
import sys
import time

import psutil
import pytest

from support import unavailable
from support.testing import cases, rock_test, steps


@pytest.fixture
def ctest(workspace, diary):
    """An installed list of tests, each a shell line."""

    def add(tests, properties="", **table):
        lines = [f"add_test([=[{name}]=] /bin/sh -c [=[{line}]=])" for name, line in tests.items()]
        workspace.write("app/tests/CTestTestfile.cmake", "\n".join([*lines, properties]))
        workspace.script("app", tests={"unit": {"runner": "ctest", "env": diary.env, **table}})

    return add


def is_alive(pid):
    return psutil.pid_exists(int(pid)) and psutil.Process(int(pid)).status() != "zombie"


def test_ctest_cases_run_once_whatever_their_names(workspace, ctest, diary):
    names = ["a", "a.b", "axb", "two words", "#hash", "c++[0](x)|*", "ünï"]
    ctest({name: f"echo {n} >> $DIARY" for n, name in enumerate(names)}, shards=3)

    assert cases(rock_test(workspace)) == dict.fromkeys(names, "passed")
    assert sorted(diary.lines()) == list("0123456")


def test_ctest_skips_only_what_asks_to_be_skipped(workspace, ctest):
    ctest(
        {"shy": "exit 77", "off": "false", "bad": "echo why; false", "slow": "sleep 60"},
        """
        add_test(absent /no/such/program)
        set_tests_properties(shy PROPERTIES SKIP_RETURN_CODE 77)
        set_tests_properties(off PROPERTIES DISABLED TRUE)
        """,
        case_timeout="1s",
    )

    assert cases(rock_test(workspace, code=1)) == {
        **dict.fromkeys(["shy", "off"], "skipped"),
        **dict.fromkeys(["bad", "slow", "absent"], "failed"),
    }


def test_ctest_killed_at_the_timeout_still_tells_of_what_had_ended(workspace, ctest):
    ctest({"good": "true", "bad": "false", "slow": "sleep 60", "late": "true"}, timeout="3s")

    said = cases(rock_test(workspace, code=1), field="message")

    assert (said["good"], said["bad"]) == ("", "Failed")
    assert "the suite's timeout" in said["slow"]
    assert "it never ran" in said["late"]


def test_the_callers_gtest_sharding_does_not_reach_wrapped_programs(workspace, gtest, ctest, diary):
    names = {each: [f"{each}.c{n}" for n in range(4)] for each in "AB"}
    for program, some in names.items():
        gtest(some, program)
    ctest({each: f"exec $ROCK_PREFIX/bin/{each}" for each in names})

    for index in range(2):
        variables = {"GTEST_TOTAL_SHARDS": "2", "GTEST_SHARD_INDEX": str(index)}
        rock_test(workspace, "--shard", f"{index + 1}/2", **variables)

    assert sorted(diary.lines()) == names["A"] + names["B"]


def test_each_shard_gets_its_fixture(workspace, ctest, diary):
    ctest(
        {"up": "touch ready", "down": "rm ready; echo down >> $DIARY"}
        | {each: f"test -e ready && echo {each} >> $DIARY" for each in "ab"},
        """
        set_tests_properties(up PROPERTIES FIXTURES_SETUP db)
        set_tests_properties(down PROPERTIES FIXTURES_CLEANUP db)
        set_tests_properties(a b PROPERTIES FIXTURES_REQUIRED db)
        """,
        shards=2,
    )

    assert cases(rock_test(workspace)) == {"a": "passed", "b": "passed"}
    assert diary.counts() == {"a": 1, "b": 1, "down": 2}


@pytest.mark.parametrize("trait", ["RESOURCE_LOCK port", "RUN_SERIAL TRUE"])
def test_local_shards_honour_a_lock(workspace, ctest, diary, trait):
    line = "echo in >> $DIARY; sleep 0.3; echo out >> $DIARY"
    ctest(dict.fromkeys("abc", line), f"set_tests_properties(a b c PROPERTIES {trait})", shards=3)

    rock_test(workspace, "-j", "3")

    assert diary.lines() == ["in", "out"] * 3


def test_cases_that_depend_on_each_other_stay_in_one_shard(workspace, ctest):
    ctest(
        {"read": "test -e made", "write": "touch made", "other": "true"},
        "set_tests_properties(read PROPERTIES DEPENDS write)",
        shards=3,
    )

    assert set(cases(rock_test(workspace)).values()) == {"passed"}
    assert set(cases(rock_test(workspace, "--filter", "read", "--rerun"))) == {"read", "write"}


def test_a_fixtures_set_up_keeps_its_depends_when_sharded(workspace, ctest):
    ctest(
        {"up": "cp made ready", "make": "touch made", "a": "test -e ready", "b": "test -e ready"},
        """
        set_tests_properties(up PROPERTIES FIXTURES_SETUP db DEPENDS make)
        set_tests_properties(a b PROPERTIES FIXTURES_REQUIRED db)
        """,
        shards=3,
    )

    assert cases(rock_test(workspace)) == dict.fromkeys(["make", "a", "b"], "passed")


def test_two_ctest_cases_of_one_name_are_two_cases(workspace, ctest):
    ctest({"same": "true", "other": "true"}, "subdirs(more)", shards=3)
    workspace.write("app/tests/more/CTestTestfile.cmake", "add_test(same /bin/false)")

    run = rock_test(workspace, code=1)

    assert cases(run) == {"same": "passed", "same (2)": "failed", "other": "passed"}


def test_ctest_reads_its_custom_file(workspace, ctest):
    ctest({"good": "test -e prepared", "ignored": "false"})
    custom = 'set(CTEST_CUSTOM_TESTS_IGNORE ignored)\nset(CTEST_CUSTOM_PRE_TEST "touch prepared")'
    workspace.write("app/tests/CTestCustom.cmake", custom)

    assert cases(rock_test(workspace)) == {"good": "passed"}


def test_a_build_tree_of_cmake_4_is_tested_by_its_own_ctest(workspace, scripted, diary):
    cmake = shutil.which("cmake4") or unavailable("CMake 4 is not on PATH as cmake4")
    workspace.write("app/scripted", scripted, executable=True)
    workspace.write("app/scripted.cases", "S.a pass")
    workspace.write("app/old/CMakeLists.txt", "cmake_minimum_required(VERSION 2.8)")
    workspace.write(
        "app/CMakeLists.txt",
        """\
        cmake_minimum_required(VERSION 4.0)
        project(app NONE)
        add_subdirectory(old)
        enable_testing()
        include(GoogleTest)
        add_executable(scripted IMPORTED)
        set_target_properties(scripted PROPERTIES IMPORTED_LOCATION ${CMAKE_SOURCE_DIR}/scripted)
        gtest_discover_tests(scripted DISCOVERY_MODE PRE_TEST)
        install(FILES scripted.cases DESTINATION share)
        """,
    )
    suite = {"runner": "ctest", "tree": "build", "env": diary.env}
    build = {"toolchain": {"cmake": cmake}}
    workspace.artifact("app", source={"path": "app"}, build=build, tests={"unit": suite})

    assert cases(rock_test(workspace)) == {"S.a": "passed"}


@pytest.mark.parametrize("runner", ["ctest", "pytest"])
def test_a_suite_that_finds_no_test_fails(workspace, runner):
    workspace.write("app/CTestTestfile.cmake", "")
    workspace.script("app", tests={"unit": {"runner": runner}})

    assert steps(rock_test(workspace, code=1), field="reason") == ["it finds no test"]


def test_pytest_cases_are_sharded_and_survive_a_crash(workspace, diary):
    workspace.write("app/lib/python/answer.py", "VALUE = 42\n")
    workspace.write(
        "app/test_it.py",
        """\
        import os, pytest, answer

        @pytest.fixture(autouse=True)
        def note(request):
            with open(os.environ["DIARY"], "a") as diary:
                print(request.node.name, file=diary)

        def test_crash(): os._exit(0)
        def test_bad(): assert answer.VALUE == 41
        def test_shy(): pytest.skip("not today")
        @pytest.mark.xfail
        def test_known(): assert False
        @pytest.mark.parametrize("text", ["a b", "c::d"])
        def test_good(text): pass
        """,
    )
    workspace.script("app", tests={"unit": {"runner": "pytest", "shards": 2, "env": diary.env}})

    run = rock_test(workspace, code=1)

    assert {name.removeprefix("test_it.py::test_"): s for name, s in cases(run).items()} == {
        "crash": "failed",
        "bad": "failed",
        "shy": "skipped",
        "known": "expected-failure",
        "good[a b]": "passed",
        "good[c::d]": "passed",
    }
    assert list(diary.counts().values()) == [1] * 6
    assert "assert 42 == 41" in run.stderr


def test_pytest_has_its_cache_its_subtests_and_the_suites_own_folders(workspace):
    for folder in ("tasks", "topology", "build"):
        workspace.write(f"app/{folder}/mine.py", "")
    workspace.write("app/yaml/data.yaml", "")
    workspace.write(
        "app/test_it.py",
        """\
        import unittest

        def test_cache(cache): cache.set("a/b", 1)
        def test_folders():
            import tasks.mine, topology.mine, build.mine, importlib.util
            assert not importlib.util.find_spec("yaml").origin  # The folder, not rock's PyYAML.

        class TestSub(unittest.TestCase):
            def test_skips_one(self):
                for n in range(2):
                    with self.subTest(n):
                        if n: self.skipTest("not this one")
            def test_fails_one(self):
                for n in range(2):
                    with self.subTest(n):
                        assert n
        """,
    )
    workspace.script("app", tests={"unit": {"runner": "pytest"}})

    results = cases(rock_test(workspace, code=1))

    assert results.pop("test_it.py::TestSub::test_fails_one") == "failed"
    assert list(results.values()) == ["passed"] * 3


def test_pytest_ids_with_a_path_or_a_random_value_are_the_same_in_every_shard(workspace, diary):
    workspace.write(
        "app/test_it.py",
        """\
        import os, pytest, uuid

        @pytest.mark.parametrize("n, value", enumerate([__file__, uuid.uuid4().hex, "x"]))
        def test_it(n, value):
            open(os.environ["DIARY"], "a").write(f"{n}\\n")
        """,
    )
    workspace.script("app", tests={"unit": {"runner": "pytest", "shards": 2, "env": diary.env}})

    names = {name.removeprefix("test_it.py::test_it") for name in cases(rock_test(workspace))}

    assert {"[#1]", "[2-x]"} < names
    assert str(workspace.root) not in "".join(names)
    assert sorted(diary.lines()) == ["0", "1", "2"]


def test_a_projects_own_xdist_does_not_run_other_shards_cases(workspace, diary):
    note = "open(__import__('os').environ['DIARY'], 'a').write"
    workspace.write("app/test_it.py", "".join(f"def test_{n}(): {note}('{n}\\n')\n" for n in "ab"))
    suite = {"runner": "pytest", "args": ["-p", "xdist", "-n", "1"], "env": diary.env}
    suite["python"] = sys.executable
    workspace.script("app", tests={"unit": suite})

    rock_test(workspace, "--shard", "1/2")

    assert diary.lines() == ["a"]


@pytest.mark.parametrize(
    ("report", "line", "expected"),
    [
        (
            "automake",
            "cat <<END\nPASS: a\nSKIP: b\nXFAIL: c\nPASS: a\n# PASS: 2\nEND",
            {"a": "passed", "b": "skipped", "c": "expected-failure", "a (2)": "passed"},
        ),
        ("automake", "echo PASS: a; exit 2", {"a": "passed", "unit": "failed"}),
        ("automake", "echo FAIL: a", {"a": "failed"}),
        ("automake", "true", {"unit": "failed"}),
        (
            "tap",
            r"printf '1..2\r\nok 1 - a\r\nok 2 - b # SKIP no card\r\n'",
            {"a": "passed", "b": "skipped"},
        ),
        ("tap", r"printf '1..2\nok 1 - a\n'", {"a": "passed", "unit": "failed"}),
        (
            "junit",
            """echo '<testsuite><testcase name="a"><error/></testcase></testsuite>' >$ROCK_JUNIT""",
            {"a": "failed"},
        ),
        ("junit", "echo '<testsuite><testcase' > $ROCK_JUNIT", {"unit": "failed"}),
    ],
)
def test_a_command_can_tell_of_its_cases(workspace, command, report, line, expected):
    command(line, report=report)

    assert cases(rock_test(workspace, code=int("failed" in expected.values()))) == expected


def test_a_timeout_kills_the_whole_process_tree(workspace, command, diary):
    command(
        "setsid sleep 600 & echo $! >> $DIARY; sleep 600 & echo $! >> $DIARY; wait", timeout="1s"
    )

    assert "the suite's timeout of 1s" in rock_test(workspace, code=1).stderr
    assert [is_alive(pid) for pid in diary.lines()] == [False, False]


def test_an_interrupted_run_ends_its_tests_and_leaves_no_green_report(workspace, command, diary):
    command("echo $$ >> $DIARY; exec sleep 600")
    process = workspace.start("test", "--junit", "junit.xml")
    while process.poll() is None and not (diary.file.exists() and diary.file.read_text()):
        time.sleep(0.05)

    os.kill(process.pid, signal.SIGTERM)
    process.communicate()

    assert process.returncode == 130
    assert [is_alive(pid) for pid in diary.lines()] == [False]
    assert "the run did not finish" in (workspace.root / "junit.xml").read_text()


def test_a_suite_sees_its_runtime_closure_and_nothing_else(workspace, command, diary):
    for name in ("built-with", "run-with", "tested-with", "unrelated"):
        workspace.script(name)
    command('ls "$ROCK_PREFIX" >> $DIARY; test -z "$SECRET$LD_LIBRARY_PATH"')
    workspace.artifact(
        "app",
        artifact_deps=["built-with"],
        runtime_deps=["run-with"],
        test_artifacts=["tested-with"],
    )

    run = rock_test(workspace, "--only", "app", SECRET="1", LD_LIBRARY_PATH="/opt/rocm/lib")

    assert diary.lines() == ["app.txt", "run-with.txt", "tested-with.txt"]
    assert {each["artifact"] for each in run.json["steps"] if each["kind"] == "test"} == {"app"}


def test_a_neutral_artifact_is_tested_with_each_targets_test_artifacts(workspace, command, diary):
    workspace.script("kernels", 'echo $ROCK_TARGET > "$ROCK_INSTALL/for"', type="target-specific")
    command('cat "$ROCK_PREFIX/for" >> $DIARY')
    workspace.artifact("app", test_artifacts=["kernels"])

    rock_test(workspace, "--only", "app", "--target", "gfx942,gfx950")

    assert sorted(diary.lines()) == ["gfx942", "gfx950"]


def test_a_suite_that_alters_the_installed_tree_fails_and_harms_no_later_run(workspace, command):
    suite = command('echo more >> "$ROCK_PREFIX/app.txt"')
    assert "it changed app.txt" in rock_test(workspace, code=1).stderr

    suite["command"] = 'test "$(cat "$ROCK_PREFIX/app.txt")" = app'
    rock_test(workspace)


def test_a_suite_runs_while_other_artifacts_still_build(workspace, command, diary):
    command("echo tested >> $DIARY")
    wait = f"until test -e {diary.file}; do sleep 0.05; done"
    workspace.script("slow", wait, build={"timeout": "60s"})

    assert rock_test(workspace, "-j", "2").status("slow") == "built"
