"""The pipelines for GitLab CI, and what the planner reads from it."""

import re
from fnmatch import fnmatchcase

import pytest
import yaml


@pytest.fixture
def child(stack, ci, monkeypatch):
    def plan(**variables):
        for name, value in {"CI_PIPELINE_ID": "7", "CI_JOB_NAME": "rock-plan", **variables}.items():
            monkeypatch.setenv(name, value)
        made = ci("plan", "--save", "--provider", "gitlab").json
        return made, yaml.safe_load((stack.root / ".rock/ci/out/plan/pipeline.yml").read_text())

    return plan


def test_each_job_needs_only_the_jobs_whose_outputs_it_takes(stack, child):
    stack.tables["ci"]["min_job"] = "0s"
    stack.tables["profiles"]["nightly"]["image"] = "rocm:$HOME"
    stack.commit()

    _, pipeline = child(CI_PIPELINE_SOURCE="schedule", CI_COMMIT_BRANCH="topic")

    planner = {"pipeline": "7", "job": "rock-plan"}
    assert pipeline["test-hwloc"]["needs"] == [planner, "build-hwloc"]
    on_gpu = pipeline["test-rocrtst-on-gfx942"]
    assert on_gpu["needs"] == [planner, "build-hwloc", "build-rocrtst-gfx942"]
    assert (on_gpu["tags"], on_gpu["image"]) == (["mi300"], "rocm:$$HOME")
    assert "tags" not in pipeline["test-hwloc"]


def test_a_merge_request_has_labels_and_a_merge_train_is_a_queue(stack, child):
    base = stack.git("rev-parse", "HEAD")
    stack.append("hwloc/hwloc.txt", "2\n")
    stack.commit()

    made, pipeline = child(
        CI_PIPELINE_SOURCE="merge_request_event",
        CI_MERGE_REQUEST_DIFF_BASE_SHA=base,
        CI_MERGE_REQUEST_LABELS="bug,skip-ci",
    )
    assert (made["event"], made["jobs"], made["profiles"][0]["base"]) == ("pull_request", [], base)
    assert "nothing" in pipeline, "GitLab fails a pipeline that has no job"

    made, _ = child(
        CI_MERGE_REQUEST_EVENT_TYPE="merge_train", CI_MERGE_REQUEST_TARGET_BRANCH_NAME="main"
    )
    assert (made["event"], made["trusted"], bool(made["jobs"])) == ("merge_queue", True, True)


@pytest.mark.parametrize("pattern", ["release/*", "c++", "v?.x", "v[!0].x", "v[0-1].x"])
def test_a_branch_pattern_means_to_gitlab_what_it_means_to_rock(stack, ci, pattern):
    stack.tables["ci"]["branches"] = [pattern]

    ci("workflow", "--provider", "gitlab")

    rules = yaml.safe_load((stack.root / ".gitlab/rock.yml").read_text())["rock-plan"]["rules"]
    (regex,) = re.findall(r"BRANCH =~ /((?:\\.|[^/])*)/", "\n".join(each["if"] for each in rules))
    for branch in ("release/7/1", "c++", "cc", "v0.x", "v1.x", "v2.x", "v1-x", "v10.x"):
        assert bool(re.search(regex, branch)) == fnmatchcase(branch, pattern)


def test_outside_gitlab_its_provider_is_an_error(stack, ci, monkeypatch):
    monkeypatch.delenv("CI_PIPELINE_SOURCE", raising=False)

    assert "--event" in ci("plan", "--provider", "gitlab", code=2).stderr
