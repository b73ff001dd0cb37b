"""Manifests: one run's exact outputs, taken by another."""

import json
import shutil

import pytest

from support.caching import RANDOM, checkout_of, objects, tree_of


def digests(run):
    return {step["artifact"]: step["digest"] for step in run.json["steps"]}


def test_from_needs_no_source_and_no_compiler(workspace, remote, tmp_path):
    workspace.library("lib", value=41)
    workspace.program("app", value=1, artifact_deps=["lib"], type="target-specific")
    workspace.script("unasked")
    manifest = tmp_path / "manifests/app.json"
    workspace.rock("build", "--only", "app", "--target", "gfx942", "--push", "--manifest", manifest)
    other = checkout_of(workspace)
    for name in ("lib", "app", "unasked"):
        shutil.rmtree(other.root / name)
    other.env["PATH"] = str(tmp_path / "nothing")

    taken = other.rock("build", "--from", manifest.parent)

    assert taken.statuses == {"lib": "cached", "app": "cached"}
    assert taken.step("app")["target"] == "gfx942"
    assert other.plain("run", "app", "--from", manifest, "--", "app").stdout == "42\n"
    absent = other.plain("build", "--from", manifest, "--only", "unasked", code=2)
    assert "unasked is in no manifest" in absent.stderr


@pytest.mark.parametrize("option", ["--from", "--baseline"])
def test_a_manifest_means_its_own_run_whatever_was_pushed_since(workspace, remote, option):
    workspace.script("lib", RANDOM)
    manifest = remote.with_name("first.json")
    first = workspace.rock("build", "--push", "--manifest", manifest)
    later = checkout_of(workspace)
    later.rock("build", "--offline")
    assert digests(later.rock("build", "--push")) != digests(first)

    assert digests(later.rock("build", option, manifest)) == digests(first)
    assert later.rock("build", option, manifest).status("lib") == "up-to-date"


def test_a_lost_tree_fails_from_and_is_built_under_a_baseline(workspace, remote):
    workspace.script("lib")
    workspace.rock("build", "--push", "--manifest", "m.json")
    shutil.rmtree(remote / "v1/trees")
    other = checkout_of(workspace)

    failed = other.rock("build", "--from", "m.json", code=1).step("lib")
    built = other.rock("build", "--baseline", "m.json").step("lib")

    assert "does not have it), and --from builds nothing" in failed["reason"]
    assert built["status"] == "built"
    assert "the baseline's result is not used, since its tree is in no cache" in built["reason"]


def test_a_baseline_that_predates_a_change_is_not_taken_stale(stack, remote):
    stack.rock("build", "--push", "--manifest", remote.with_name("old.json"))
    shutil.rmtree(remote / "v1/results")
    stack.append("lib/lib.txt", "changed before the range\n")
    base = stack.commit()
    stack.append("app/app.txt", "changed in the range\n")
    other = checkout_of(stack)

    run = other.rock("build", "--affected", "--base", base, "--baseline", "../old.json")

    assert run.statuses == {"tool": "cached", "lib": "built", "app": "built"}
    assert "against the baseline, source changed" in run.step("lib")["reason"]
    assert "before the range" in (tree_of(other, "lib") / "lib.txt").read_text()


def test_a_missing_baseline_means_building_and_says_so(stack):
    run = stack.rock("build", "--baseline", "absent.json")
    assert set(run.statuses.values()) == {"built"}
    assert "absent.json: No such file or directory; building without that baseline" in run.stderr


def test_each_target_keeps_its_own_build_of_a_neutral_artifact(workspace, remote):
    workspace.script("lib", RANDOM, 'echo "${ROCK_TARGET:-none}" > "$ROCK_INSTALL/target"')
    workspace.script("app", artifact_deps=["lib"], type="target-specific")
    runs, folder = {}, remote.with_name("manifests")
    jobs = {target: checkout_of(workspace, target) for target in ("gfx942", "gfx950")}
    for target, job in jobs.items():
        job.rock("build", "--target", target, "--offline")
        manifest = folder / target / "build.json"
        runs[target] = job.rock("build", "--target", target, "--push", "--manifest", manifest)

    assert len({run.step("lib")["key"] for run in runs.values()}) == 1
    assert {run.step("lib")["digest"] for run in runs.values()} < objects(remote).keys()
    for target, run in runs.items():
        assert digests(workspace.rock("build", "--from", folder, "--target", target)) == digests(
            run
        )
    assert (tree_of(workspace, "lib") / "target").read_text() == "none\n"
    assert "different builds of lib" in workspace.plain("build", "--from", folder, code=2).stderr


def test_a_manifest_is_written_again_when_nothing_has_changed(stack):
    for _ in range(3):
        stack.rock("build", "--only", "lib", "--manifest", "m.json")
        assert json.loads((stack.root / "m.json").read_text())["requested"] == ["lib"]
        (stack.root / "m.json").unlink()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "is not a manifest"),
        (b'{"version": 1, "steps": []}', "missing required field"),
        (b'{"version": 2}', "has version 2"),
        (b"[" * 100_000, "is not a manifest"),
    ],
    ids=["empty", "other", "newer", "deep"],
)
def test_a_file_that_is_no_manifest_is_refused(stack, content, said):
    stack.write("m.json", content)
    assert said in stack.plain("build", "--from", "m.json", code=2).stderr


def test_a_manifest_saved_on_windows_reads_the_same(stack):
    built = stack.rock("build", "--only", "lib", "--manifest", "m.json")
    text = (stack.root / "m.json").read_text().replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        stack.write("m.json", text.encode(encoding))
        assert digests(stack.rock("build", "--from", "m.json")) == digests(built)


def test_why_against_names_the_first_cause_of_a_miss(stack):
    stack.script("tool", RANDOM)
    stack.script("lib", build={"env": {"LEVEL": "1"}})
    stack.rock("build", "--manifest", "m.json")
    other = checkout_of(stack)
    other.rock("build", "--only", "tool")
    other.script("lib", build={"env": {"LEVEL": "2"}})

    units = other.rock("why", "app", "--against", "m.json").json["units"]

    assert {each["artifact"]: each["differences"] for each in units} == {
        "tool": ["the same key gave other bytes, so its build is not reproducible"],
        "lib": ["variable LEVEL changed from 1 to 2"],
        "app": [],
    }
