"""The workflow file, and what the planner reads from GitHub Actions and tells it."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

from support import REPOSITORY, unavailable
from support.changes import copy_therock, in_process
from support.ci_systems import WORKFLOW
from topology import load


def lint(file):
    if not shutil.which("actionlint"):
        unavailable("actionlint is not on PATH")
    done = subprocess.run(["actionlint", "-no-color", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def written(stack, ci):
    """A workflow with all that a topology can put into one."""
    stack.tables["ci"] |= {
        "branches": ["main", "release/*"],
        "setup": ["echo 'a: b' # ${{ secrets.ALL }}", "true"],
        "remote_cache": "s3://it's/${{ here }}",
        "package": "./tools/rock[remote]",
        "read_secrets": {"AWS_ACCESS_KEY_ID": "READER"},
        "push_secrets": {"AWS_ACCESS_KEY_ID": "WRITER", "TOKEN": "WRITER"},
    }
    stack.tables["profiles"]["nightly"]["image"] = "rocm/dev:6.4"
    ci("workflow")
    return yaml.safe_load((stack.root / WORKFLOW).read_text())


def steps_of(workflow):
    return [step for job in workflow["jobs"].values() for step in job["steps"]]


def test_actionlint_passes_the_workflow(stack, written):
    lint(stack.root / WORKFLOW)


def test_no_script_holds_a_value_of_the_event_and_no_job_may_write(written):
    scripts = "".join(step.get("run", "") for step in steps_of(written))
    assert re.findall(r"\$\{\{.*?\}\}", scripts) == ["${{ '${{' }}"] * (len(written["jobs"]) - 1)
    assert written["permissions"] == {}
    assert {v for j in written["jobs"].values() for v in j.get("permissions", {}).values()} == {
        "read"
    }


@pytest.mark.parametrize(
    ("results", "code"),
    [("a=success,false b=skipped,true", 0), ("a=cancelled,true", 1), ("a=skipped,false", 1)],
)
def test_the_required_job_accepts_a_skip_only_if_nothing_was_planned(written, results, code):
    (step,) = written["jobs"]["result"]["steps"]

    assert subprocess.call(["/bin/bash", "-ec", step["run"]], env={"RESULTS": results}) == code
    assert len(step["env"]["RESULTS"].splitlines()) == len(written["jobs"]) - 2


def test_a_branch_pattern_means_to_github_what_it_means_to_rock(stack, ci):
    patterns = {
        "release/*": "release/**",
        "c++": "c\\+\\+",
        "v?.x": "v**.x",
        "rocm-[5-7]": "rocm-[5-7]",
        "v[!0]": "v**",
        "!x": "\\!x",
    }
    stack.tables["ci"]["branches"] = list(patterns)

    ci("workflow")

    triggers = yaml.safe_load((stack.root / WORKFLOW).read_text())["on"]
    assert triggers["push"]["branches"] == list(patterns.values())
    lint(stack.root / WORKFLOW)


def test_each_of_therocks_stages_waits_only_for_those_that_it_needs(workspace, ci, plan):
    copy_therock(workspace)
    ci("workflow")
    jobs = yaml.safe_load((workspace.root / WORKFLOW).read_text())["jobs"]

    made = plan("--event", "schedule", "--target", "gfx942,gfx1100")

    for job in made.jobs.values():
        needed = {made.jobs[each]["matrix"] for each in job["needs"]}
        assert needed <= set(jobs[job["matrix"]]["needs"])
    blas, rccl, llvm = map(made.job_of, ("blas@gfx942", "rccl@gfx942", "amd-llvm/install"))
    assert rccl["matrix"] not in jobs[blas["matrix"]]["needs"]
    assert blas["matrix"] not in jobs[rccl["matrix"]]["needs"] + jobs[llvm["matrix"]]["needs"]
    lint(workspace.root / WORKFLOW)


def test_a_workflow_that_predates_a_new_edge_still_builds_in_order(
    workspace, ci, plan, monkeypatch
):
    for name in "abc":
        workspace.script(name, artifact_group=name)
    workspace.tables["artifact_groups"] = {name: {} for name in "abc"}
    workspace.tables["build_stages"] = {name: {"artifact_groups": [name]} for name in "abc"}
    workspace.artifact("b", artifact_deps=["a"])
    ci("workflow")
    steps = steps_of(yaml.safe_load((workspace.root / WORKFLOW).read_text()))
    (given,) = (step["env"] for step in steps if step.get("id") == "plan")
    monkeypatch.setenv("ROCK_MATRICES", given["ROCK_MATRICES"])
    assert [plan().job_of(name)["matrix"] for name in "abc"] == ["build-a", "build-b", "build-c"]
    assert plan().job_of("a/install")["matrix"] == "test-a"

    workspace.artifact("c", artifact_deps=["a"])

    assert [plan().job_of(name)["matrix"] for name in "abc"] == ["build-a", "build-b", "build-b"]


def test_every_change_of_labels_plans_anew(written):
    """P4. A run that skipped its jobs would count as a pass."""
    assert {"labeled", "unlabeled"} < set(written["on"]["pull_request"]["types"])
    assert "if" not in written["jobs"]["plan"]


def test_check_fails_for_a_missing_or_stale_file_and_writes_nothing(stack, ci):
    file = stack.root / WORKFLOW
    ci("workflow", "--check", code=1)
    assert not file.exists()
    ci("workflow")
    file.write_bytes(saved := b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    stack.script("new")
    ci("workflow", "--check")

    stack.tables["profiles"]["nightly"]["ci"]["schedule"] = "5 4 * * 0"

    assert "+    - cron: 5 4 * * 0" in stack.plain("ci", "workflow", "--check", code=1).stdout
    assert file.read_bytes() == saved


def test_a_workspace_below_the_top_of_its_repository_works_there(workspace):
    workspace.write("stack/other.toml", "[artifacts.a]\n")
    workspace.commit()

    in_process(workspace.root, "ci", "workflow", "--topology", "stack/other.toml")

    steps = steps_of(yaml.safe_load((workspace.root / WORKFLOW).read_text()))
    ours = [step for step in steps if step.get("run", "").startswith("rock ")]
    assert {(s["working-directory"], s["env"]["ROCK_TOPOLOGY"]) for s in ours} == {
        ("stack", "other.toml")
    }
    assert all(
        step["with"].get("path", "stack/").startswith("stack/") for step in steps if "with" in step
    )


@pytest.fixture
def event(tmp_path, monkeypatch):
    def happen(name, payload, ref="refs/heads/main"):
        (tmp_path / "event").write_text(json.dumps(payload))
        monkeypatch.setenv("GITHUB_EVENT_NAME", name)
        monkeypatch.setenv("GITHUB_REF", ref)
        for variable, file in (("EVENT_PATH", "event"), ("OUTPUT", "out"), ("STEP_SUMMARY", "sum")):
            monkeypatch.setenv(f"GITHUB_{variable}", str(tmp_path / file))

    return happen


def test_a_merge_queue_is_compared_with_its_own_base(stack, plan, event):
    stack.append("patches/ck.patch", "ahead in the queue\n")
    base = stack.commit()
    stack.append("rocrtst/rocrtst.txt", "2\n")
    stack.commit()
    event("merge_group", {"merge_group": {"base_sha": base, "base_ref": "refs/heads/main"}})

    made = plan()

    assert (made.tests, made.json["trusted"]) == (["rocrtst@gfx942/gpu"], True)


def test_a_schedule_runs_the_profiles_of_its_cron_line(stack, plan, event):
    stack.tables["profiles"]["weekly"] = {"ci": {"events": ["schedule"], "schedule": "0 0 * * 0"}}
    stack.commit()
    event("schedule", {"schedule": "0 0 * * 0"})

    assert [each["profile"] for each in plan().json["profiles"]] == ["weekly"]


def test_the_summary_draws_the_change_and_keeps_text_as_text(stack, plan, event, tmp_path):
    stack.write("hwloc/<img src=x>|[a](b)\n::error::c", "")
    stack.commit()
    labels = [{"name": "test:<b>$(id)`%0A"}, {"name": "test:rocrtst"}]
    event("pull_request", {"pull_request": {"base": {"sha": "main"}, "labels": labels}})

    made = plan()

    summary = (tmp_path / "sum").read_text()
    chart = re.search(r"(?s)```mermaid\n(.*?)```", summary)[1]
    assert "hwloc" in chart and "rocrtst" in chart and "miopen" not in chart
    assert "hwloc/unit" in summary.partition("### Left unproven")[2]
    assert not re.search(r"<img|<b>|\[a\]|\n::", summary)
    assert made.stderr.startswith('::warning::the label "test:<b>$(id)`%250A"')
    outputs = dict(line.split("=", 1) for line in (tmp_path / "out").read_text().splitlines())
    filled = [job for k, v in outputs.items() if re.match("build|test", k) for job in json.loads(v)]
    assert filled == list(made.jobs) == list(json.loads(outputs["jobs"]))
    assert all(each["options"].strip() for each in json.loads(outputs["jobs"]).values())


@pytest.mark.parametrize(
    ("name", "payload"), [("issue_comment", {}), ("pull_request", {}), ("push", [])]
)
def test_an_event_that_cannot_be_planned_is_an_error(stack, ci, event, name, payload):
    event(name, payload)

    assert "--event" in ci("plan", code=2).stderr


def test_this_repositorys_workflow_is_current():
    in_process(REPOSITORY, "ci", "workflow", "--check")
    lint(REPOSITORY / WORKFLOW)


def test_this_repositorys_jobs_install_what_their_artifacts_need():
    topology = load(REPOSITORY)
    installed = set(" ".join(topology.document.ci.setup).split())

    for event in ("push", "schedule"):
        made = in_process(REPOSITORY, "ci", "plan", "--event", event, "--label", "run-all")
        for work in (each for job in made.json["jobs"] for each in job["work"]):
            table = topology.variant(work["artifact"], work["variant"])
            assert installed >= set(table.host_packages)


def test_this_repository_leaves_unrun_what_the_manual_says():
    found = in_process(REPOSITORY, "ci", "coverage", code=1).json["uncovered"]

    section = (REPOSITORY / "docs/how-to/ci.md").read_text().partition("## This repository")[2]
    suites = {gap["artifact"] for gap in found if not gap["cases"]}
    assert suites == set(re.findall(r"(?m)^\| `([\w-]+)`", section))
