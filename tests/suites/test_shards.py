"""Every case runs once, however a suite is split."""

import itertools
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from support.caching import checkout_of
from support.testing import cases, rock_test, steps
from topology.testing.shards import fewest_within, split

NAMES = [f"S.c{n}" for n in range(9)]
milliseconds = st.integers(0, 20) | st.integers(0, 3_600_000)


def timings_file(workspace, seconds):
    suites = {"app/unit": {f"bin/test_a::{name}": time for name, time in seconds.items()}}
    return workspace.write("timings.json", json.dumps({"version": 1, "suites": suites}))


def best_longest(times, count):
    """By trying every split."""
    loads = {(0,) * count}
    for time in times:
        loads = {
            tuple(sorted((*each[:n], each[n] + time, *each[n + 1 :])))
            for each in loads
            for n in range(count)
        }
    return min(map(max, loads))


@given(st.lists(milliseconds, max_size=9), st.integers(1, 5))
@example([5, 5, 4, 4, 3, 3, 3], 3)  # The worst there is for three shards.
def test_the_longest_shard_is_within_four_thirds_of_the_best(times, count):
    known = {f"c{n}": time for n, time in enumerate(times)}
    shards = split([[c] for c in known], {c: time / 1000 for c, time in known.items()}, count)

    longest = max(sum(known[case] for case in shard) for shard in shards)
    assert 3 * longest <= 4 * best_longest(times, count)


@given(
    st.dictionaries(st.text(max_size=4), st.none() | st.floats(0, 1e6), max_size=60),
    st.integers(1, 70),
    st.randoms(use_true_random=False),
)
def test_shards_are_disjoint_and_complete_whatever_the_order_of_listing(times, count, random):
    timings = {case: time for case, time in times.items() if time is not None}
    groups = [[case] for case in times]

    shards = split(groups, timings, count)

    assert len(shards) == count
    assert sorted(itertools.chain(*shards)) == sorted(times)
    assert split(random.sample(groups, len(groups)), timings, count) == shards


@pytest.mark.parametrize("timings", [{}, {str(n): 0.001 * (n < 3) for n in range(1001)}])
def test_cases_with_no_time_to_tell_them_apart_are_dealt_evenly(timings):
    sizes = [len(each) for each in split([[str(n)] for n in range(1001)], timings, 4)]

    assert max(sizes) - min(sizes) <= (10 if timings else 1)


@given(st.lists(st.integers(1, 100), min_size=1, max_size=20), st.integers(1, 300))
def test_auto_shards_fit_the_budget_or_the_longest_case(times, budget):
    timings = {str(n): float(time) for n, time in enumerate(times)}

    def fits(count):
        shards = split([[case] for case in timings], timings, count)
        return max(sum(timings[c] for c in each) for each in shards) <= max(budget, *times)

    count = fewest_within(budget, timings)
    assert fits(count)
    assert count == 1 or not fits(count - 1)


def test_local_shards_run_each_case_once_and_a_second_run_runs_none(workspace, gtest, diary):
    suite = gtest(NAMES, shards=4)

    run = rock_test(workspace)
    assert sorted(each["cases"] for each in steps(run, field="totals")) == [2, 2, 2, 3]
    assert sorted(diary.lines()) == NAMES

    assert steps(rock_test(workspace)) == ["up-to-date"] * 4
    suite["shards"] = 3
    assert len(cases(rock_test(workspace))) == 9
    assert diary.lines() == []


def test_machines_agree_on_the_split_whatever_each_has_measured(workspace, gtest, diary):
    gtest(NAMES)
    timings = timings_file(workspace, dict.fromkeys(NAMES, 1) | {"S.c5": 60})
    other = checkout_of(workspace)
    rock_test(other)
    diary.lines()

    rock_test(workspace, "--shard", "1/2", "--timings", timings)
    assert diary.lines() == ["S.c5"]
    rock_test(other, "--shard", "2/2", "--timings", timings, "--rerun")
    assert diary.lines() == [each for each in NAMES if each != "S.c5"]


def test_three_cases_meet_eight_shards_and_timings_of_deleted_cases(workspace, gtest, diary):
    gtest(NAMES[:3])
    timings = timings_file(workspace, {"S.gone": 100})

    for index in range(1, 9):
        run = rock_test(workspace, "--shard", f"{index}/8", "--timings", timings)
        assert steps(run) == ["passed"]

    assert sorted(diary.lines()) == NAMES[:3]


def test_one_shards_pass_stands_for_its_own_cases_whatever_the_timings(workspace, gtest, diary):
    gtest(NAMES, shards=2)
    rock_test(workspace, "--shard", "1/2")
    uneven = timings_file(workspace, dict.fromkeys(NAMES, 1) | {"S.c1": 100})

    assert steps(rock_test(workspace, "--timings", uneven)) == ["up-to-date", "passed"]
    assert sorted(diary.lines()) == NAMES


def test_a_suite_that_cannot_be_split_runs_in_the_first_shard_only(workspace, command, diary):
    command("echo ran >> $DIARY")

    rock_test(workspace, "--shard", "2/2")
    assert diary.lines() == []
    rock_test(workspace, "--shard", "1/2")
    assert diary.lines() == ["ran"]


def test_the_timings_that_shards_write_add_up_and_drop_deleted_cases(workspace, gtest):
    gtest(NAMES)
    old = timings_file(workspace, dict.fromkeys([*NAMES, "S.gone"], 500))

    written = []
    for shard in ("1/2", "2/2"):
        rock_test(workspace, "--shard", shard, "--timings", old, "--write-timings", "new.json")
        written += json.loads((workspace.root / "new.json").read_text())["suites"][
            "app/unit"
        ].items()

    assert sorted(name.partition("::")[2] for name, _ in written) == NAMES
    assert max(time for _, time in written) < 500


def test_a_filtered_run_keeps_the_timings_of_the_other_cases(workspace, gtest):
    gtest(NAMES)
    file = timings_file(workspace, dict.fromkeys(NAMES, 500))

    rock_test(workspace, "--filter", "c0", "--timings", file, "--write-timings", file)

    assert list(json.loads(file.read_text())["suites"]["app/unit"].values()).count(500) == 8


def test_auto_takes_as_many_shards_as_the_budget_needs(workspace, gtest):
    gtest(NAMES, shards="auto", shard_budget="3m")
    timings = timings_file(workspace, dict.fromkeys(NAMES, 60))

    assert steps(rock_test(workspace, "--timings", timings)) == ["passed"] * 3


@pytest.mark.parametrize("shard", ["0/4", "5/4", "2", "1/0", "1/999"])
def test_a_shard_that_cannot_be_is_refused(workspace, command, shard):
    command("true")
    assert "write I/N" in rock_test(workspace, "--shard", shard, code=2).stderr


@pytest.mark.parametrize(
    "text",
    ["", "[]", '{"version": 2, "suites": {}}', '{"version": 1, "suites": {"a": {"b": NaN}}}'],
)
def test_a_damaged_file_of_timings_is_refused_by_name(workspace, command, text):
    command("true")
    workspace.write("t.json", text)
    assert "t.json is not a file of" in rock_test(workspace, "--timings", "t.json", code=2).stderr
