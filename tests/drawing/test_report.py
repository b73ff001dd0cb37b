"""Reports of runs whose times are given, so that every figure has one right value."""

import json
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rock.reports import alarm, timing
from support.browser import in_each_browser
from tasks.workspace.history import RecordedRun, RecordedStep

MIB = 2**20
ODD = "[red]</script>é.cpp.o"


def step(name, start=0, seconds=10, needs=(), kind="build", **others):
    artifact, _, target = name.partition("@")
    return {
        "id": f"{kind} {name}",
        "artifact": artifact,
        "target": target or None,
        "kind": kind,
        "status": "built",
        "mode": "clean",
        "start": start,
        "seconds": seconds,
        "needs": [f"build {each}" for each in needs],
        **others,
    }


def run(*steps, **others):
    about = {"id": "now", "started": "", "command": "rock test", "profile": "default", "jobs": 4}
    return about | {"seconds": 200, "steps": list(steps), **others}


def typed(document):
    return RecordedRun(
        **document | {"steps": tuple(RecordedStep(**each) for each in document["steps"])}
    )


BIG = {"slowest": [("Gemm.Big", 15)], "cases": [("Gemm.Big", "passed", 15, "")]}
STACK = run(
    step("zlib", 0, 1, status="cached", mode="", saved=31),
    step("llvm", 0, 60, peak_memory=2000 * MIB, slowest=[(ODD, 40)]),
    step("ck@gfx942", 60, 100, ["zlib", "llvm"], slowest=[("gemm.cpp.o", 90)]),
    step("ck@gfx950", 60, 70, ["zlib", "llvm"], reason="its source changed"),
    step("ck@gfx950", 130, 20, ["ck@gfx950"], "test", status="passed", **BIG),
    step("docs", 0, 0, status="up-to-date"),
)


@pytest.fixture
def saved(workspace):
    workspace.artifact("ck")
    workspace.write("run.json", json.dumps(STACK))
    return workspace


def test_a_report_adds_up_the_run(saved):
    report = saved.rock("report", "run.json", "--simulate", "1,2", "--simulate", "9").json
    assert report["critical_path"] == {"seconds": 160, "steps": ["build llvm", "build ck@gfx942"]}
    assert report["cache"] == {"hits": 1, "misses": 4, "up_to_date": 1, "saved": 30}
    assert [tuple(each.values()) for each in report["costs"]] == [
        ("ck", "gfx942", 100),
        ("ck", "gfx950", 90),
        ("llvm", None, 60),
        ("zlib", None, 1),
    ]
    assert [each["name"] for each in report["slowest_files"]] == ["gemm.cpp.o", ODD]
    assert report["slowest_tests"] == [
        {"name": "Gemm.Big", "seconds": 15, "unit": "ck@gfx950", "status": "passed"}
    ]
    assert [each["seconds"] for each in report["simulations"]] == [251, 160, 160]


def test_the_terminal_shows_cost_by_target_and_names_as_written(saved):
    rows = [line.split() for line in saved.plain("report", "run.json").stdout.splitlines()]
    assert ["artifact", "time", "share", "gfx942", "gfx950"] in rows
    assert ["ck", "3m10s", "76%", "1m40s", "1m30s"] in rows
    assert ["40.0s", "llvm", ODD] in rows
    assert ["build", "llvm", "1m00s", "█" * 11, "clean", "2.1", "GB"] in rows


def test_the_trace_has_every_step_and_no_overlap_on_a_thread(saved):
    saved.plain("report", "run.json", "-o", "run.trace.json")
    events = json.loads((saved.root / "run.trace.json").read_text())["traceEvents"]
    slices = sorted((e["tid"], e["ts"], e["dur"], e["name"]) for e in events if e["ph"] == "X")
    assert slices[:2] == [(1, 0, 60e6, "build llvm"), (1, 60e6, 100e6, "build ck@gfx942")]
    assert len(slices) == 5
    assert all(a[0] != b[0] or a[1] + a[2] <= b[1] for a, b in combinations(slices, 2))


@in_each_browser
def test_the_page_shows_the_alarm_the_timeline_and_why_a_step_ran(saved, page):
    saved.artifact("ck", build={"budget": "90s"})
    assert "ck@gfx942" in saved.plain("report", "run.json", "-o", "r.html", code=1).stderr
    page.goto((saved.root / "r.html").as_uri())
    assert "ck@gfx942: 1m40s is over its budget of 1m30s" in page.inner_text(".alarm")
    assert page.inner_text(".banner h2") == "Passed, with 1 alarm"
    assert page.locator("#timeline .critical").all_inner_texts() == ["llvm", "ck@gfx942"]
    assert ODD in page.inner_text("#files")
    bar = page.get_by_role("button", name="ck@gfx950", exact=True)
    bar.click()
    assert "its source changed" in page.inner_text("#detail")
    width = bar.bounding_box()["width"]
    page.fill("#zoom", "1")
    assert bar.bounding_box()["width"] == pytest.approx(2 * width, abs=1)


def test_a_budget_fails_the_report_unless_told_not_to(saved):
    saved.artifact("ck", build={"budget": "90s"})
    assert "gemm.cpp.o: 1m30s" in saved.plain("report", "run.json", code=1).stdout
    assert len(saved.rock("report", "run.json", "--no-fail").json["alarms"]) == 1


BEFORE = {"seconds": 10, "peak_memory": 500 * MIB, "size": 10 * MIB}
DOUBLED = {key: 2 * value for key, value in BEFORE.items()}


@pytest.mark.parametrize(
    ("before", "after", "measures", "why_untimed"),
    [
        ({}, {}, ["seconds", "peak_memory", "size"], None),
        ({}, BEFORE | {"seconds": 11.9}, [], None),
        ({"seconds": 0.2, "size": 100}, BEFORE | {"seconds": 0.9, "size": 900}, [], None),
        ({"status": "cached", "mode": ""}, {}, ["size"], "cached in the baseline"),
        ({"mode": "incremental"}, {}, ["size"], "built incrementally in the baseline"),
        ({}, {"mode": "incremental"}, ["size"], "built incrementally in this run"),
        ({"status": "failed", "size": 0}, {}, [], "failed in the baseline"),
        ({"id": "build ck@gfx950"}, {}, [], "not in the baseline"),
    ],
)
def test_only_like_is_compared_with_like(before, after, measures, why_untimed):
    baseline = typed(run(step("ck", **BEFORE) | before, id="then"))
    comparison, alarms = alarm.compare(typed(run(step("ck", **DOUBLED) | after)), baseline, 20)
    assert [each.measure for each in alarms] == measures
    assert comparison.untimed.get("ck") == why_untimed


def test_time_is_not_compared_across_numbers_of_jobs():
    baseline = typed(run(step("ck", **BEFORE), id="then", jobs=8))
    _, alarms = alarm.compare(typed(run(step("ck", **DOUBLED))), baseline, 20)
    assert [each.measure for each in alarms] == ["peak_memory", "size"]


def test_the_file_that_grew_is_blamed_and_not_the_slowest():
    baseline = run(step("ck", 0, 100, slowest=[("big.o", 80), ("small.o", 2)]), id="then")
    later = run(step("ck", 0, 150, slowest=[("big.o", 81), ("small.o", 40), ("new.o", 12)]))
    _, (grown,) = alarm.compare(typed(later), typed(baseline), 20)
    assert grown.files == (("small.o", 2, 40), ("new.o", None, 12))


@given(
    st.lists(st.tuples(st.integers(0, 50), st.sets(st.integers(0, 9))), max_size=10),
    st.integers(1, 10),
)
def test_a_simulation_keeps_within_the_bounds_of_list_scheduling(shapes, workers):
    steps = [
        step(str(index), 0, seconds, [each for each in needs if each < index])
        for index, (seconds, needs) in enumerate(shapes)
    ]
    recorded = typed(run(*steps))
    work = sum(seconds for seconds, _ in shapes)
    path = sum(each.seconds for each in timing.critical_path(recorded))
    wall = timing.simulate(recorded, workers)
    assert max(path, work / workers) <= wall <= path + (work - path) / workers
    assert timing.simulate(recorded, 10) == path


def test_a_simulation_starts_the_longest_way_first():
    steps = step("a", 0, 5), step("b", 0, 5), step("c", 0, 1), step("d", 0, 10, ["c"])
    assert timing.simulate(typed(run(*steps)), 2) == 11


@pytest.mark.parametrize(
    ("content", "options", "said"),
    [
        ("", "", "no run is on record"),
        ("", "missing.json", "neither a run nor a file"),
        ("", "run.json --against run.json", "its own baseline"),
        ("", "run.json --threshold nan", "a percentage"),
        ("{", "other.json", "not the report of a run"),
        ('{"version": 2}', "other.json", "a newer rock"),
        (json.dumps(run(step("a", needs=["b"]))), "other.json", "before what it needs"),
        (json.dumps(run(id="x", profile="asan")), "run.json --against other.json", "one profile"),
    ],
)
def test_a_report_that_cannot_be_made_is_explained(saved, content, options, said):
    saved.write("other.json", content)
    assert said in saved.plain("report", *options.split(), code=2).stderr
