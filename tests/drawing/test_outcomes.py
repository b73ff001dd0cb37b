"""Reports of real runs that went wrong, on the terminal and in both browsers."""

import json
import re
import resource
import shlex
import signal
import sys
import time
from itertools import combinations

import pytest

from support.browser import in_each_browser
from support.forked import forked_rock
from support.pages import broken_words
from support.workspace import Workspace


def open_report(page, workspace):
    page.goto((workspace.root / "report.html").as_uri())


def reported(workspace):
    """Write the last run's page, and keep its text for the terminal."""
    workspace.plain("report", "-o", "report.html")
    workspace.text = workspace.plain("report").stdout
    return workspace


def column(page, number):
    return page.locator(f"#step-rows td:nth-child({number})").all_inner_texts()


@pytest.fixture(scope="module")
def failed_build(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("build") / "workspace")
    workspace.tables["profiles"] = {"nightly": {"targets": ["gfx942"]}}
    workspace.script("slow", "sleep 1", 'touch "$ROCK_INSTALL/slow"')
    compile_it = 'cc -c "$ROCK_SOURCE/blas.c"'
    workspace.script("blas", compile_it, artifact_deps=["slow"], type="target-specific")
    workspace.write("blas/blas.c", "int gemm(void) { return missing; }\n")
    workspace.script("solver", artifact_deps=["blas"])
    workspace.script("app", artifact_deps=["solver"])
    workspace.script("manual")
    workspace.run = workspace.plain("build", "-k", "--profile", "nightly", code=1)
    return reported(workspace)


RERUN = "rock build --only blas --profile nightly --target gfx942"


@in_each_browser
def test_a_failed_build_leads_with_its_error_log_blocked_steps_and_command(failed_build, page):
    open_report(page, failed_build)
    assert page.inner_text("main").startswith("Failed\n")
    assert "1 failed, 2 skipped, 2 built" in page.inner_text(".banner")
    assert re.search(r"blas\.c:1:\d+: error: .*missing", page.inner_text(".failure .error"))
    assert page.locator(".failure .link").all_inner_texts() == [
        "build solver@gfx942",
        "build app@gfx942",
    ]
    assert page.locator(".failure .command code").last.inner_text() == RERUN
    assert re.search(r"Ran because\s+it has not been built", page.inner_text(".failure"))
    page.click(".log summary")
    assert "undeclared" in page.inner_text(".log pre")
    assert column(page, 2) == ["failed", "skipped", "skipped", "built", "built"]

    page.click("#timeline .failed")
    assert page.inner_text("#detail b") == "build blas@gfx942"
    assert page.locator("#timeline .failed span").bounding_box()["width"] > 70


def test_the_terminals_report_says_all_that_the_failed_build_said(failed_build):
    said = failed_build.run.stderr.splitlines()[1:]
    report = failed_build.text.splitlines()
    assert report[0] == "failed: rock build -k --profile nightly"
    assert f"  rerun: {RERUN}" in said
    assert set(said) <= set(report)
    assert any(line.startswith("  ran because: it has not been built") for line in said)
    assert "  blocked: build solver@gfx942, build app@gfx942" in report

    again = failed_build.rock(*shlex.split(RERUN)[1:], code=1)
    assert again.statuses == {"slow": "up-to-date", "blas": "failed"}
    runs = failed_build.rock("report", "--list").json["runs"]
    assert [each["status"] for each in runs] == ["failed", "failed"]


@pytest.fixture(scope="module")
def failed_suite(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("suite") / "workspace")
    workspace.env["PATH"] = f"{sys.prefix}/bin:{workspace.env['PATH']}"
    workspace.script("math", tests={"unit": {"runner": "pytest"}})
    cases = """
        import time, pytest
        @pytest.mark.parametrize("n", range(3))
        def test_add(n): time.sleep(0.02)
        def test_divide_rounds_towards_zero(): assert 7 // 2 == 3.5
        @pytest.mark.skip(reason="later")
        def test_power(): pass
    """
    workspace.write("math/test_math.py", cases)
    workspace.plain("test", code=1)
    return reported(workspace)


@in_each_browser
def test_a_failed_suite_lists_its_failed_cases_and_every_case_has_a_status(failed_suite, page):
    open_report(page, failed_suite)
    (row,) = page.locator(".failure .cases tr:has(td)").all_inner_texts()
    assert re.match(r"failed\s+\S*test_divide\w*\s.*3\.5", row)
    command = page.inner_text(".failure .command code")
    assert command.startswith("rock test --only math --suite unit")
    page.click("#timeline .failed")
    for table in ("#detail", "#tests"):
        rows = page.locator(f"{table} tr:has(td)").all_inner_texts()
        statuses = {re.search(r"test_(add|divide|power)", r)[1]: r.split()[0] for r in rows}
        assert statuses["add"] == "passed"
        assert statuses.items() <= {("add", "passed"), ("divide", "failed"), ("power", "skipped")}

    assert re.search(r"\n  failed +\S*test_divide", failed_suite.text)
    assert re.search(r"s  passed +math +\S*test_add\[0\]", failed_suite.text)


@in_each_browser
def test_on_a_phone_no_button_or_case_name_breaks_inside_a_word(failed_suite, page):
    page.set_viewport_size({"width": 360, "height": 800})
    open_report(page, failed_suite)
    page.click("#timeline .failed")
    assert broken_words(page, ".command, .cases td:nth-child(2), #tests td") == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.fixture(scope="module")
def interrupted(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("interrupted") / "workspace")
    began = workspace.root / "began"
    workspace.script("zlib")
    workspace.script(
        "llvm", f'echo step$((6*7)); touch "{began}"; sleep 600', artifact_deps=["zlib"]
    )
    workspace.script("app", artifact_deps=["llvm"])
    process = workspace.start("build")
    while not began.exists() and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert process.returncode == 130
    return reported(workspace)


@in_each_browser
def test_an_interrupted_run_shows_what_was_cut_off_and_what_never_began(interrupted, page):
    open_report(page, interrupted)
    assert page.inner_text(".banner h2") == "Interrupted"
    assert page.locator(".banner .link").all_inner_texts() == ["build app"]
    page.click(".failure.cut-off .log summary")
    said = r"build llvm after .*Ran because\s+it has not been built.*step42"
    assert re.search(said, page.inner_text(".failure.cut-off"), re.DOTALL)
    assert page.locator("#timeline .cut-off").all_inner_texts() == ["llvm"]
    assert column(page, 2) == ["cut off", "skipped", "built"]
    assert interrupted.text.startswith("interrupted: rock build\n  3 steps: 1 cut off, 1 skipped,")
    cut_off = r"cut off build llvm .*\n  ran because: .+\n  log: .*build.log\n"
    assert re.search(cut_off + r"\nSkipped\n.*\n  build app ", interrupted.text)


def test_last_is_the_last_run_even_if_it_had_no_step(workspace, page):
    def last(*options):
        report = forked_rock(workspace, "report", *options).json
        return report["status"], report["command"], len(report["steps"])

    workspace.tables["profiles"] = {"other": {}}
    workspace.script("good")
    workspace.script("bad", "false")
    good = ("build", "--only", "good")
    forked_rock(workspace, *good)
    # The first two have the usual checks. The last is answered from stat data alone.
    for before in (lambda: None, lambda: None, lambda: sys.modules.update({"rock.cli": None})):
        assert forked_rock(workspace, "build", "--only", "bad").code == 1
        assert last() == ("failed", "rock build --only bad --json", 1)
        assert forked_rock(workspace, *good, before=before).code == 0
        assert last() == ("passed", "rock build --only good --json", 0)
    forked_rock(workspace, "build", "--dry-run")
    open_report(page, reported(workspace))
    assert page.inner_text("main").split() == ["Passed", "nothing", "to", "do"]

    workspace.artifact("good", artifact_deps=["gone"])
    assert forked_rock(workspace, "test", "--profile", "OTHER").code == 2
    assert last("--profile", "other") == ("failed", "rock test --profile OTHER --json", 0)
    assert last("--profile", "default")[::2] == ("passed", 0)
    open_report(page, reported(workspace))
    assert page.inner_text(".banner h2") == "Failed"
    assert 'unknown artifact "gone"' in page.inner_text(".banner pre")


def test_a_run_is_on_record_once_it_has_ended_even_by_a_kill(workspace):
    began, done = workspace.root / "began", workspace.root / "done"
    workspace.script("slow", f'touch "{began}"; until [ -e "{done}" ]; do sleep 0.1; done')
    with workspace.start("build") as process:
        while not began.exists() and process.poll() is None:
            time.sleep(0.05)
        runs = forked_rock(workspace, "report", "--list").json["runs"]
        process.kill()
    done.touch()
    report = forked_rock(workspace, "report").json
    assert (runs, report["status"]) == ([], "interrupted")
    assert "killed" in report["error"]


def test_a_report_that_cannot_be_written_whole_leaves_the_earlier_file(failed_build, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    (file := tmp_path / "kept.html").write_text("earlier")
    (link := tmp_path / "link.html").symlink_to(file)
    assert (
        "link.html" in failed_build.plain("report", "-o", link, code=1, preexec_fn=small_disk).text
    )
    assert (file.read_text(), set(tmp_path.iterdir())) == ("earlier", {file, link})
    failed_build.plain("report", "-o", link)
    assert (link.is_symlink(), file.read_text()[-8:]) == (True, "</html>\n")


def test_a_run_that_fails_after_its_last_step_has_not_passed(workspace):
    workspace.script("zlib")
    workspace.write("taken", "")
    workspace.plain("build", "--manifest", "taken/outputs.json", code=1)
    report = workspace.rock("report").json
    assert (report["status"], report["failures"]) == ("failed", [])
    assert "taken" in report["error"]


def test_a_record_of_the_released_format_opens_with_its_outcome(workspace):
    workspace.artifact("a")
    step = {"artifact": "a", "variant": "default", "target": None, "part": ""}
    failure = {"status": "failed", "reason": "it failed", "excerpt": "a.c:1: error: no"}
    steps = [
        step | {"kind": "build", "needs": [], "outcome": failure},
        step | {"kind": "test", "needs": [0], "outcome": {"status": "skipped", "reason": "r"}},
    ]
    run = {"version": 1, "name": "old", "began": 1.5, "seconds": 2.0, "command": "rock test"}
    run |= {"profile": "default", "jobs": 1, "steps": steps}
    workspace.write(".rock/v1/runs/old.json", json.dumps(run))
    report = workspace.rock("report").json
    assert (report["status"], report["steps"][0]["error"]) == ("failed", "a.c:1: error: no")
    assert report["failures"] == [{"step": "build a", "blocked": ["test a"], "rerun": "rock test"}]


MARKUP = "</script><img src=x onerror=alert(1)>"
NOISY = f"""
    head -c 100000000 /dev/zero | tr '\\0' '<' | fold -w 500
    printf 'x.c:1: error: {MARKUP} \\033[31mred\\033]0;title\\007 \\377\\376 end\\n'
    exit 1
"""


def test_logs_and_case_names_stay_text_and_a_log_of_100_mb_leaves_the_page_small(workspace, page):
    workspace.script("noisy", NOISY)
    odd = {"runner": "command", "command": f'cp "{workspace.root}/odd.xml" "$ROCK_JUNIT"'}
    workspace.script("odd", tests={"unit": odd | {"report": "junit"}})
    name = MARKUP.replace("<", "&lt;") + "&#x9b;31m" + "n" * 1_000_000
    case = f'<testcase name="{name}" time="1"><failure message="{name}"/></testcase>'
    workspace.write("odd.xml", f"<testsuite>{case}</testsuite>")
    log = workspace.rock("test", "-k", code=1).step("noisy")["log"]
    reported(workspace)

    assert (workspace.root / log).stat().st_size > 100e6
    assert (workspace.root / "report.html").stat().st_size < 5e6
    (workspace.root / log).unlink()
    open_report(page, workspace)
    line = f"x.c:1: error: {MARKUP} red\ufffd]0;title\ufffd \ufffd\ufffd end"
    build = page.locator(".failure", has_text="build noisy")
    assert line in build.locator(".error").text_content()
    assert line in build.locator(".log pre").text_content()
    assert page.text_content(".failure .cases td:nth-child(2)").startswith(f"{MARKUP}\ufffd31m")
    assert page.locator("img").count() == 0
    assert line in workspace.text
    assert workspace.text.replace("\n", "").isprintable()


def test_every_step_can_be_found_sorted_and_clicked_and_zoom_keeps_it_in_view(workspace, page):
    def step(name, start, seconds, status="built", **more):
        about = {"id": f"build {name}", "artifact": name, "kind": "build", "status": status}
        return about | {"start": start, "seconds": seconds, **more}

    steps = [step("llvm", 0, 3600, peak_memory=10**9), step("docs", 0, 0, "up-to-date")]
    steps += (step(f"tiny{n}", 3000 + n / 10, 0.05, "cached", peak_memory=n + 1) for n in range(5))
    run = {"id": "r", "started": "", "command": "rock build", "profile": "p", "jobs": 2}
    workspace.artifact("llvm")
    workspace.write("run.json", json.dumps(run | {"seconds": 3600, "steps": steps}))
    workspace.plain("report", "run.json", "-o", "report.html")
    open_report(page, workspace)

    def in_view():
        bar, view = (page.locator(e).bounding_box() for e in ("#timeline .selected", "#scroller"))
        return view["x"] <= bar["x"] <= view["x"] + view["width"] - 10

    assert page.inner_text(".banner h2") == "Passed"
    bars = [each.bounding_box() for each in page.locator("#timeline .cached").all()]
    assert all(each["width"] >= 12 for each in bars)
    assert all(a["y"] != b["y"] for a, b in combinations(bars, 2))
    page.get_by_role("button", name="tiny3", exact=True).click()
    page.fill("#zoom", "8")
    assert in_view()

    page.fill("#search", "LLVM")
    assert (page.inner_text("#count"), in_view()) == ("1 of 7 steps", True)
    page.fill("#search", "cached")
    page.keyboard.press("Enter")
    assert (page.inner_text("#count"), in_view()) == ("5 of 7 steps", True)
    assert page.inner_text("#detail b") == "build tiny1"

    page.fill("#search", "")
    page.click("#sort-memory")
    assert column(page, 1)[:2] == ["build llvm", "build tiny4"]
    page.click("#sort-memory")
    page.locator("#step-rows .link").first.click()
    assert page.inner_text("#detail p >> nth=0").split() == ["up-to-date", "build", "docs"]
