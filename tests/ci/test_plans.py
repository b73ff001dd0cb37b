"""What an event, a policy and labels come to."""

import json
import shutil

import pytest

from support.changes import copy_therock

CK = ["composable-kernel@gfx942", "miopen@gfx942"]
ALL = sorted([*CK, "hwloc", "rocrtst@gfx942"])
CK_SUITES = ["composable-kernel@gfx942/gpu", "composable-kernel@gfx942/unit"]


def policy(stack):
    return stack.tables["profiles"]["quick"]["ci"]


def land(stack):
    """Make the working tree the tip of main, and branch from there."""
    stack.commit()
    stack.git("branch", "-f", "main")


def test_a_change_to_the_docs_plans_no_job(stack, plan):
    stack.append("docs/guide.md", "more\n")

    made = plan()

    assert not made.jobs
    assert set(made.skipped.values()) == {"the change does not affect it"}


@pytest.mark.parametrize("edit", ["pin", "patch"])
def test_a_new_pin_or_patch_plans_its_artifact_and_the_dependents(stack, plan, edit):
    if edit == "pin":
        stack.artifact("composable-kernel")["source"]["commit"] = "b" * 40
    else:
        stack.append("patches/ck.patch", "2\n")

    made = plan()

    assert made.builds == CK
    assert made.tests == [*CK_SUITES, "miopen@gfx942/unit"]
    assert made.job_of(CK_SUITES[0])["runner"] == ["mi300"]
    assert {each["tier"] for each in made.work} == {None, "quick"}


def test_a_file_deep_in_a_source_plans_its_artifact_and_the_dependents(stack, plan):
    stack.write("hwloc/a/b/c/d.h", "")

    made = plan()

    assert made.builds == ["hwloc", "rocrtst@gfx942"]
    assert all("hwloc/a/b/c/d.h" in each["reason"] for each in made.work)
    assert made.job_of("hwloc")["id"] in made.job_of("rocrtst@gfx942/gpu")["needs"]


@pytest.mark.parametrize("label", ["test:composablekernel", "test:ck", " Test: Composable_Kernel"])
def test_a_test_label_alone_plans_the_full_tier_of_its_artifact(stack, plan, label):
    made = plan("--label", label)

    assert (made.builds, made.tests) == (CK[:1], CK_SUITES)
    assert {each["tier"] for each in made.work} == {None, "full"}


def test_a_test_label_names_the_affected_suites_that_it_leaves_unproven(stack, plan):
    stack.append("patches/ck.patch", "2\n")

    made = plan("--label", "test:ck")

    assert (made.builds, made.tests) == (CK, CK_SUITES)
    assert made.unproven == ["miopen@gfx942/install", "miopen@gfx942/unit"]


def test_labels_skip_or_run_everything(stack, plan):
    stack.append("hwloc/hwloc.txt", "2\n")

    skipped = plan("--label", "skip-ci")

    assert not skipped.jobs
    assert {"hwloc", "hwloc/unit"} < set(skipped.unproven)
    assert plan("--label", "run-all").builds == ALL


@pytest.mark.parametrize(
    ("label", "meant"), [("test:miopne", "miopen"), ("gfx492", "gfx942"), ("ci-skip", "skip-ci")]
)
def test_a_label_that_looks_like_rocks_warns_and_changes_nothing(stack, plan, label, meant):
    stack.append("hwloc/hwloc.txt", "2\n")

    made = plan("--label", label)

    (warning,) = made.json["warnings"]
    assert label in warning and f'"{meant}"' in warning
    assert made.jobs == plan().jobs


def test_an_unrelated_label_gives_the_same_plan_again(stack, plan):
    """P4."""
    stack.append("hwloc/hwloc.txt", "2\n")

    assert plan("--label", "needs review", "--label", "bug").json == plan().json


def test_an_opt_in_target_waits_for_its_label_or_for_what_is_only_for_it(stack, plan):
    policy(stack)["opt_in_targets"] = ["gfx950"]
    stack.script("rare", type="target-specific", targets=["gfx950"])
    land(stack)

    stack.append("miopen/miopen.txt", "2\n")
    assert plan().builds == CK
    assert plan().skipped["miopen@gfx950"] == 'it waits for the label "gfx950"'
    assert "miopen@gfx950" in plan("--label", "gfx950-dcgpu").builds
    stack.append("rare/rare.txt", "2\n")
    assert plan().builds == [*CK, "rare@gfx950"]


def test_an_opt_in_artifact_waits_for_its_label_or_its_own_files(stack, plan):
    policy(stack)["opt_in_artifacts"] = ["rocrtst"]
    land(stack)

    stack.append("hwloc/hwloc.txt", "2\n")
    assert plan().builds == ["hwloc"]
    assert "rocrtst@gfx942/gpu" in plan().unproven
    assert plan("--label", "test:rocrtst").tests == ["rocrtst@gfx942/gpu"]
    stack.append("rocrtst/rocrtst.txt", "2\n")
    assert "rocrtst@gfx942/gpu" in plan().tests


def test_what_a_change_reaches_outside_the_profiles_is_named(stack, plan):
    stack.artifact("rocrtst", opt_in=True)
    land(stack)
    stack.append("hwloc/hwloc.txt", "2\n")

    assert plan().unproven == ["rocrtst"]


def test_the_night_runs_everything_in_its_own_tier(stack, plan):
    stack.artifact("hwloc")["tests"]["slow"] = {"command": "true", "tier": "full"}

    night = plan("--event", "schedule")

    assert (night.builds, "hwloc/slow" in night.tests) == (ALL, True)
    assert plan().skipped["hwloc/slow"] == "it runs from tier full up"


def test_without_a_profile_one_cpu_runner_runs_everything(workspace, plan):
    workspace.script("a", tests={"slow": {"command": "true", "tier": "full"}})
    workspace.script("b", artifact_deps=["a"])

    made = plan()

    assert (made.builds, made.tests) == (["a", "b"], ["a/slow"])
    assert {tuple(job["runner"]) for job in made.jobs.values()} == {("ubuntu-24.04",)}


@pytest.mark.parametrize(
    ("override", "why"),
    [
        (None, "gfx942 has no runner in [ci.gpu_runners]"),
        ("", "ROCK_RUNNERS leaves gfx942 without"),
    ],
)
def test_a_target_without_a_runner_is_built_and_not_tested(stack, plan, monkeypatch, override, why):
    """P5."""
    if override is None:
        del stack.tables["ci"]["gpu_runners"]
    else:
        monkeypatch.setenv("ROCK_RUNNERS", json.dumps({"gfx94X-dcgpu": override}))

    made = plan("--event", "schedule")

    assert made.builds == ALL
    assert made.skipped["rocrtst@gfx942/gpu"].startswith(why)
    assert all(job["runner"] == ["ubuntu-24.04"] for job in made.jobs.values())


def test_the_environment_overrides_a_runner(stack, plan, ci, monkeypatch):
    monkeypatch.setenv("ROCK_RUNNERS", '{"gfx942": ["self-hosted", "spare"]}')
    job = plan("--event", "schedule").job_of("rocrtst@gfx942/gpu")
    assert job["runner"] == ["self-hosted", "spare"]
    assert all("--require-hardware" in each for each in job["commands"])

    monkeypatch.setenv("ROCK_RUNNERS", "gfx942=spare")
    assert "ROCK_RUNNERS cannot be read" in ci("plan", code=2).stderr


def test_neutral_code_is_tested_on_the_gpu_of_each_target(stack, plan):
    stack.tables["ci"]["gpu_runners"]["gfx90a"] = {"labels": "mi250", "gpus": 2}
    stack.artifact("hwloc")["tests"] = {
        "one": {"command": "true", "requires": {"gpu": ["*"]}},
        "two": {"command": "true", "requires": {"gpu": ["*"], "count": 2}},
    }

    made = plan("--label", "test:hwloc", "--target", "gfx90a,gfx942")

    assert made.tests == ["hwloc@gfx90a/one", "hwloc@gfx90a/two", "hwloc@gfx942/one"]
    assert "needs 2 GPUs" in made.skipped["hwloc@gfx942/two"]


def test_other_platforms_are_skipped_and_the_image_is_the_profiles(stack, plan):
    policy(stack)["platforms"] = ["linux", "Windows"]
    stack.tables["profiles"]["quick"]["image"] = "rocm@sha256:1"

    made = plan()

    others = [each for each in made.json["skipped"] if each["platform"] == "windows"]
    assert len(others) == 4 and all("on Linux only" in each["reason"] for each in others)
    assert {(j["platform"], j["image"]) for j in made.jobs.values()} == {("linux", "rocm@sha256:1")}


@pytest.mark.parametrize("edit", ["workflow", "runner", "policy"])
def test_a_change_to_ci_itself_plans_everything(stack, plan, edit):
    stack.tables["affected"]["ignore"].append(".github/")
    land(stack)
    if edit == "workflow":
        stack.write(".github/workflows/rock.yml", "name: rock\n")
    elif edit == "runner":
        stack.tables["ci"]["runner"] = "other"
    else:
        policy(stack)["build_runner"] = "large"

    made = plan()

    assert made.builds == ALL
    assert all("--rerun" in c for job in made.jobs.values() for c in job["commands"] if "test" in c)


def test_a_new_name_in_the_stack_plans_every_build_and_no_other_test(stack, plan):
    """A build that takes that library from the host is refused from now on."""
    stack.artifact("hwloc", provides=["numa"])
    land(stack)
    stack.artifact("miopen", aliases=["sqlite3"])

    made = plan()

    assert (made.builds, made.tests) == (ALL, [])
    assert "now provides sqlite3," in made.job_of("hwloc")["work"][0]["reason"]


@pytest.mark.parametrize(
    ("event", "branch", "pushes"),
    [
        ("push", "main", True),
        ("schedule", "main", True),
        ("merge_group", "main", True),
        ("push", "topic", False),
        ("pull_request", "main", False),
        ("manual", "main", False),
    ],
)
def test_only_trusted_events_write_to_the_cache(stack, plan, tmp_path, event, branch, pushes):
    where = ("--event", event, "--branch", branch, "--remote-cache", tmp_path)

    made = plan(*where, "--label", "run-all")

    assert {"--push" in each for job in made.jobs.values() for each in job["commands"]} == {pushes}


@pytest.mark.parametrize(
    ("base", "why"),
    [(None, "no earlier push"), ("0" * 40, "all zeros"), ("1" * 40, "missing"), ("old", "history")],
)
def test_a_push_without_a_usable_base_plans_everything(stack, plan, base, why):
    """P2."""
    stack.git("branch", "old", stack.commit("lost to a force-push"))
    stack.git("reset", "-q", "--hard", "main")
    stack.commit()

    made = plan("--event", "push", *(["--base", base] if base else []))

    assert made.builds == ALL
    assert why in made.reason


def passed_push(stack, ci, *flags, failed=()):
    for job in ci("plan", "--event", "push", "--save", *flags).json["jobs"]:
        report = json.dumps({"passed": job["kind"] not in failed})
        stack.write(f".rock/ci/reports/{job['id']}/report.json", report)
    return ci("record").json["proven"]


def test_only_a_whole_push_that_passed_becomes_the_next_base(stack, ci, plan):
    stack.git("checkout", "-q", "main")
    assert not passed_push(stack, ci, failed=["test"])
    assert not passed_push(stack, ci, "--label", "test:ck")
    assert not passed_push(stack, ci, "--base", "HEAD")
    assert passed_push(stack, ci) == ["quick"]
    assert not plan("--event", "push").jobs

    stack.write(".rock/ci/history.json", '{"version": 2}')
    made = plan("--event", "push")
    assert (made.builds, len(made.json["warnings"])) == (ALL, 1)


def test_what_a_missing_runner_left_unproven_is_run_on_its_return(stack, ci, plan, monkeypatch):
    stack.git("checkout", "-q", "main")
    monkeypatch.setenv("ROCK_RUNNERS", '{"gfx942": ""}')
    assert passed_push(stack, ci) == ["quick"]
    monkeypatch.delenv("ROCK_RUNNERS")

    assert "rocrtst@gfx942/gpu" in plan("--event", "push").tests


def test_what_the_cache_has_is_not_scheduled_if_its_key_can_be_known(
    workspace, plan, tmp_path, monkeypatch
):
    workspace.script("lib", tests={"unit": {"command": "true"}})
    workspace.script("app", artifact_deps=["lib"], tests={"unit": {"command": "true"}})
    workspace.tables["profiles"] = {"default": {"image": "rocm"}}
    (cache := tmp_path / "remote").mkdir()
    workspace.rock("test", "--only", "lib", "--push", "--remote-cache", cache)
    monkeypatch.setenv("ROCK_REMOTE_CACHE", str(cache))

    elsewhere = plan()
    assert (elsewhere.builds, "their image" in elsewhere.stderr) == (["app", "lib"], True)

    monkeypatch.setenv("ROCK_PLANNER_IMAGE", "rocm")
    made = plan()
    assert (made.builds, made.tests) == (["app"], ["app/unit"])
    assert made.skipped["lib/unit"] == "the cache has its pass"

    # This workspace's own results are of no use to a job.
    shutil.rmtree(cache / "v1/trees")
    assert plan().builds == ["app", "lib"]


def test_therocks_topology_is_cut_by_its_stages(workspace, plan):
    copy_therock(workspace)

    made = plan("--event", "schedule", "--target", "gfx942,gfx1100")

    assert {"build-math-libs-gfx942", "build-math-libs-gfx1100"} < made.jobs.keys()
    for job in made.jobs.values():
        assert all(made.jobs[each]["wave"] < job["wave"] for each in job["needs"])
    assert len(made.builds) == len(set(made.builds))


def test_faults_of_the_policy_are_errors_of_the_topology(stack, ci):
    policy(stack).update(opt_in_targets=["gfx95"], opt_in_artifacts=["miopne"], platforms=["linx"])
    stack.tables["ci"]["runner"] = []

    assert len(ci("plan", code=2).json["errors"]) == 4


def test_a_job_says_what_it_lacks(stack, ci):
    assert "rock ci plan --save" in ci("run", "any", code=2).stderr
    last = ci("plan", "--event", "schedule", "--save").json["jobs"][-1]
    assert "unknown job" in ci("run", "any", code=2).stderr
    assert f"needs the outputs of {last['needs'][0]}" in ci("run", last["id"], code=2).stderr
