"""Tiers, exclusions, expected failures, retries and downstream checks."""

import json

import pytest

from support.forked import forked_rock
from support.testing import cases, rock_test, steps


def test_what_a_tier_leaves_out_runs_in_a_higher_one(workspace, gtest, diary):
    rules = [
        {"cases": ["S.medium"], "below_tier": "standard", "reason": "a minute"},
        {"cases": ["*.slow"], "below_tier": "full", "reason": "an hour"},
    ]
    gtest(["S.fast", "S.medium", "S.slow"], exclude=rules)
    workspace.tables["profiles"] = {"nightly": {"tier": "full"}}

    quick = rock_test(workspace, "--tier", "quick")
    assert diary.lines() == ["S.fast"]
    assert "an hour (runs from tier full up)" in quick.stderr
    rock_test(workspace)
    assert diary.lines() == ["S.fast", "S.medium"]
    rock_test(workspace, "--profile", "nightly")
    assert diary.lines() == ["S.fast", "S.medium", "S.slow"]


def test_a_pass_of_a_higher_tier_serves_a_lower_one(workspace, gtest):
    gtest(["S.a", "S.b"], exclude=[{"cases": ["S.b"], "below_tier": "full", "reason": "slow"}])
    rock_test(workspace, "--tier", "full")

    assert steps(rock_test(workspace, "--tier", "quick")) == ["up-to-date"]


def test_a_suite_of_a_higher_tier_is_skipped_with_the_reason(workspace, command):
    command("false", tier="full")

    assert steps(rock_test(workspace), field="reason") == ["it runs from tier full up"]
    rock_test(workspace, "--tier", "full", code=1)


def test_rules_hold_only_on_their_targets_and_platforms(workspace, gtest):
    gtest(
        ["S.a fail", "S.b fail", "S.c"],
        exclude=[
            {"cases": ["S.a"], "targets": ["gfx94X-dcgpu"], "reason": "it hangs"},
            {"cases": ["S.c"], "platforms": ["windows"], "reason": "no fork"},
        ],
        expected_failures=[{"cases": ["S.b"], "targets": ["gfx94*"], "reason": "rounding"}],
    )
    workspace.artifact("app", type="target-specific")

    def statuses(target, code):
        found = cases(rock_test(workspace, "--target", target, code=code))
        return [found[name] for name in sorted(found)]

    assert statuses("gfx942", 0) == ["excluded", "expected-failure", "passed"]
    assert statuses("gfx950", 1) == ["failed", "failed", "passed"]


def test_an_unexpected_pass_is_reported_from_the_cache_too(workspace, gtest):
    gtest(["S.a"], expected_failures=[{"cases": ["S.a"], "reason": "rounding"}])

    for _ in range(2):
        run = rock_test(workspace)
        assert run.json["totals"]["unexpected-pass"] == 1
        assert "unexpected pass:\n  app/unit  bin/test_a::S.a" in run.stderr


def test_a_failure_is_no_longer_excused_once_its_rule_is_gone(workspace, gtest):
    suite = gtest(["S.a fail"], expected_failures=[{"cases": ["S.a"], "reason": "rounding"}])
    rock_test(workspace)

    del suite["expected_failures"]
    rock_test(workspace, code=1)


def test_a_retry_marks_a_case_flaky(workspace, command, diary):
    command('echo try >> $DIARY; test "$(wc -l < $DIARY)" = 3', retries=2)

    run = rock_test(workspace, "--junit", "junit.xml")

    assert cases(run) == {"unit": "flaky"}
    assert "unit is flaky" in run.stderr
    assert "<flakyFailure" in (workspace.root / "junit.xml").read_text()


def test_only_the_failed_cases_are_retried_and_only_so_often(workspace, gtest, diary):
    gtest(["S.a", "S.b fail"], retries=2)

    rock_test(workspace, code=1)

    assert diary.counts() == {"S.a": 1, "S.b": 3}


def test_the_summary_names_the_slowest_cases(workspace, command):
    report = '<testsuite><testcase name="a" time="2"/><testcase name="b" time="90"/></testsuite>'
    command(f"echo '{report}' > $ROCK_JUNIT", report="junit")

    summary = workspace.plain("test").stdout

    assert (
        "slowest:\n    1m30s  app/unit  b  (passed)\n     2.0s  app/unit  a  (passed)\n" in summary
    )
    assert summary.endswith("2 cases: 2 passed\n")


def test_a_failed_suite_stops_no_other_and_a_failed_build_is_in_the_report(workspace, command):
    command("false", "first")
    command("true", "second")
    assert sorted(steps(rock_test(workspace, "-j", "1", code=1))) == ["failed", "passed"]

    workspace.artifact("first", build={"commands": ["false"]})
    run = rock_test(workspace, "-k", "--junit", "junit.xml", code=1)
    assert run.stderr.endswith(", but 1 step failed\n")
    assert 'failures="1"' in (workspace.root / "junit.xml").read_text().splitlines()[1]


@pytest.mark.parametrize("option", ["--junit", "--write-timings"])
def test_a_report_is_written_through_a_link(workspace, command, option):
    command("true")
    real = workspace.write("real", "old")
    (workspace.root / "link").symlink_to(real)

    rock_test(workspace, option, "link")

    assert "suites" in real.read_text()


@pytest.mark.parametrize("failing", ["build", "suite"])
def test_a_downstream_check_is_opt_in_and_may_fail_on_named_targets(workspace, failing):
    line = "test $ROCK_TARGET = gfx942"
    workspace.script("stack")
    workspace.script(
        "pytorch",
        line if failing == "build" else "true",
        artifact_deps=["stack"],
        type="target-specific",
        opt_in=True,
        expected_failures=[{"targets": ["gfx942", "gfx950"], "reason": "not ported"}],
        tests={"unit": {"command": line}},
    )

    def run(target, code=0):
        return rock_test(workspace, "--only", "pytorch", "--target", target, code=code)

    assert "pytorch" not in rock_test(workspace, "--target", "gfx90a").statuses
    assert "not ported" in json.dumps(run("gfx950").json)
    assert "passed, but is expected to fail" in run("gfx942").json["warnings"][0]
    run("gfx90a", code=1)


@pytest.mark.parametrize(
    ("suite", "said"),
    [
        ({"command": "true", "shards": 4}, '"shards", which the command runner does not support'),
        ({"programs": ["bin/[z-a]"]}, "not a usable glob"),
        ({"command": "true", "inputs": ["[z-a]"]}, "not a usable glob"),
        ({"runner": "gtest"}, 'has no "programs"'),
        ({"command": "true", "exclude": [{"targets": ["gfx942"]}]}, "reason"),
        ({"command": "true", "requires": {"gpu": ["gfx924"]}}, 'unknown GPU target "gfx924"'),
        ({"command": "true", "requires": {"count": 2}}, "2 GPUs, of no kind"),
        ({"runner": "ctest", "env": {"GTEST_TOTAL_SHARDS": "4"}}, "rock assigns cases"),
        ({"runner": "ctest", "exclude": [{"platforms": ["linx"], "reason": "x"}]}, '"linx"'),
    ],
)
def test_a_suite_that_would_run_twice_or_never_is_refused(workspace, suite, said):
    workspace.script("app", tests={"unit": suite})

    run = forked_rock(workspace, "check")

    assert run.code == 2
    assert said in run.json["errors"][0]["message"]


def test_a_misspelt_suite_is_offered_the_near_name(workspace, command):
    command("true")
    assert '"unit"' in rock_test(workspace, "--suite", "unti", code=2).stderr
