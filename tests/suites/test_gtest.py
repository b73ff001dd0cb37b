"""Real gtest programs, and all the ways in which they end."""

import pytest
from junitparser import JUnitXml

from support.testing import cases, rock_test, steps

A = "bin/test_a::"


def junit_failures(file):
    report = JUnitXml.fromfile(str(file))
    failed = [c for suite in report for c in suite if any(r.type == "failed" for r in c.result)]
    assert report.failures == len(failed)
    return [each.name for each in failed]


def test_each_case_is_reported_as_it_ended(workspace, gtest):
    gtest(["S.good", "S.bad fail", "S.shy skip", "S.DISABLED_off"])

    run = rock_test(workspace, "--junit", "out/junit.xml", code=1)

    assert cases(run) == {
        f"{A}S.good": "passed",
        f"{A}S.bad": "failed",
        f"{A}S.shy": "skipped",
        f"{A}S.DISABLED_off": "skipped",
    }
    assert "wrong <answer>" in run.stderr
    assert junit_failures(workspace.root / "out/junit.xml") == [f"{A}S.bad"]


@pytest.mark.parametrize(
    ("action", "said"),
    [("exit", "exit status 0"), ("crash", "signal 6"), ("hang", "the case's timeout of 1s")],
)
def test_a_case_that_ends_its_program_fails_and_the_rest_run(workspace, gtest, diary, action, said):
    gtest(["S.before", f"S.culprit {action}", "S.after"], case_timeout="1s")

    run = rock_test(workspace, code=1)

    assert list(cases(run).values()) == ["passed", "failed", "passed"]
    assert said in cases(run, field="message")[f"{A}S.culprit"]
    assert diary.lines() == ["S.before", "S.culprit", "S.after"]


@pytest.mark.parametrize(
    ("quirks", "args"), [(["main silent"], []), ([], ["--gtest_brief=1"])], ids=["silent", "brief"]
)
def test_the_running_case_is_known_whatever_the_program_prints(workspace, gtest, quirks, args):
    script = ["S.a die", "S.b skip", "S.c fail", "S.d crash", "S.e hang", "S.f", *quirks]
    gtest(script, case_timeout="2s", timeout="60s", args=args)

    run = rock_test(workspace, "--suite", "unit", code=1)

    assert cases(run) == {
        **{f"{A}S.{name}": "passed" for name in "af"},
        **{f"{A}S.{name}": "failed" for name in "cde"},
        f"{A}S.b": "skipped",
    }
    assert "the case's timeout" in cases(run, field="message")[f"{A}S.e"]


def test_a_crash_in_a_suites_set_up_fails_its_cases_and_later_suites_run(workspace, gtest):
    gtest(["First.a", "CrashesInSetUp.a", "CrashesInSetUp.b", "Last.a"])

    run = rock_test(workspace, code=1)

    assert list(cases(run).values()) == ["passed", "failed", "failed", "passed"]
    assert "while setting up its suite" in run.stderr


@pytest.mark.parametrize(("quirk", "blamed"), [("exit-3", "bin/test_a"), ("crash", "unit")])
def test_a_failure_outside_any_case_fails_whatever_an_earlier_run_left(
    workspace, gtest, quirk, blamed
):
    gtest(["S.a", "S.b"])
    rock_test(workspace, "--junit", "junit.xml")
    gtest(["S.a", "S.b", f"main {quirk}"])

    for _ in range(2):
        run = rock_test(workspace, "--junit", "junit.xml", code=1)
        assert steps(run) == ["failed"]
        assert junit_failures(workspace.root / "junit.xml") == [blamed]


def test_twenty_thousand_long_names_run_in_few_processes(workspace, gtest, diary):
    names = [f"Shapes/Gemm{n % 50}.Works/{'m128_n256_k64_' * 6}{n}" for n in range(20_000)]
    gtest(names)
    gtest(names[:1], "test_b")

    run = rock_test(workspace, "--suite", "unit")

    assert run.json["totals"]["passed"] == len(cases(run)) == 20_001
    assert sorted(diary.lines()) == sorted(names + names[:1])
    with open(steps(run, field="log")[0]) as log:
        assert sum(line.startswith("[rock] ") for line in log) < 25


@pytest.mark.parametrize("script", [["S.a skip", "S.b skip"], ["S.a", "main skip-all"]])
def test_a_suite_that_skipped_itself_is_no_pass(workspace, gtest, script):
    gtest(script, shards=2)

    for _ in range(2):
        run = rock_test(workspace, "--suite", "unit")
        assert steps(run)[0] == "skipped"
        assert run.json["totals"]["passed"] == run.json["totals"]["cached"] == 0


def test_a_shard_of_skips_does_not_keep_a_passing_suite_running(workspace, gtest, diary):
    gtest(["S.a", "S.b skip"], shards=2)
    rock_test(workspace)
    assert len(diary.lines()) == 2

    assert steps(rock_test(workspace)) == ["up-to-date"] * 2
    assert diary.lines() == []


@pytest.mark.parametrize("requires", [{}, {"gpu": ["*"]}])
def test_a_glob_that_matches_no_program_fails_even_without_a_gpu(workspace, gtest, requires):
    gtest(["S.a"], programs=["bin/test_*", "bin/check_*"], requires=requires)

    assert 'matches "bin/check_*"' in steps(rock_test(workspace, code=1), field="reason")[0]


def test_a_program_with_no_case_fails_unless_the_suite_filters(workspace, gtest, diary):
    gtest([], "test_empty")
    suite = gtest(["S.a", "T.a"])
    assert "bin/test_empty lists no case" in rock_test(workspace, code=1).stderr

    suite["args"] = ["--gtest_filter=T.*"]
    rock_test(workspace)
    assert diary.lines() == ["T.a"]

    suite["args"] = ["--gtest_filter=U.*"]
    assert "it finds no test" in rock_test(workspace, code=1).stderr


def test_at_the_suites_timeout_the_cases_not_reached_fail(workspace, gtest):
    gtest(["S.a", "S.b hang", "S.c"], timeout="2s")

    said = cases(rock_test(workspace, code=1), field="message")

    assert said[f"{A}S.a"] == ""
    assert "killed at the suite's timeout of 2s" in said[f"{A}S.b"]
    assert "it never ran" in said[f"{A}S.c"]
