"""Recorded passes: when they serve, and when they must not."""

import os
import shutil

import pytest

from support.caching import checkout_of
from support.forked import forked_rock
from support.testing import cases, rock_test, steps
from support.workspace import Workspace

NOTE = "echo ran >> $DIARY"


def test_a_runtime_dependency_re_runs_tests_and_compiles_nothing(workspace, command, diary):
    workspace.script("data")
    command('cat "$ROCK_PREFIX/data.txt" >> $DIARY')
    workspace.artifact("app", runtime_deps=["data"])
    rock_test(workspace)
    assert steps(rock_test(workspace)) == ["up-to-date"]

    workspace.write("data/data.txt", "new\n")
    run = rock_test(workspace)

    assert run.status("app") == "up-to-date"
    assert "the tree of data changed" in steps(run, field="reason")[0]
    assert diary.lines() == ["data", "new"]


def test_what_a_suite_reads_is_in_its_key(workspace, command, diary):
    workspace.write("golden/a.txt", "one\n")
    line = 'echo $(cat "$ROCK_WORKSPACE"/golden/* "$ROCK_SOURCE/app.txt") $SEED >> $DIARY'
    command(line, inputs=["golden/"], pass_env=["SEED"])
    workspace.artifact("app", build={"commands": ["true"]})

    rock_test(workspace)
    workspace.write("golden/a.txt", "two\n")
    rock_test(workspace)
    workspace.write("app/app.txt", "edited\n")
    rock_test(workspace)
    rock_test(workspace, SEED="7")
    rock_test(workspace, SEED="7", UNRELATED="1")

    assert diary.lines() == ["one app", "two app", "two edited", "two edited 7"]


def test_a_failure_is_never_recorded_and_overrules_an_earlier_pass(workspace, command, diary):
    service = diary.file.with_name("service")
    os.mkfifo(service)  # No footprint has what is not a file.
    command(f"{NOTE}; test -x {service}")
    service.chmod(0o700)
    remote = ("--remote-cache", workspace.root.with_name("remote"))
    rock_test(workspace, "--push", *remote)
    other = Workspace(workspace.root.with_name("other"))
    shutil.copytree(workspace.root, other.root, ignore=lambda *_: [".rock"], dirs_exist_ok=True)
    rock_test(other, *remote)

    service.chmod(0o600)
    rock_test(workspace, "--rerun", "--push", *remote, code=1)

    for each in (workspace, other):
        assert "it has failed since it passed" in rock_test(each, *remote, code=1).stderr
    assert len(diary.lines()) == 4


def test_a_filtered_run_does_not_stand_for_the_suite(workspace, gtest, diary):
    gtest(["Gemm.small", "Gemm.large", "Conv.small fail"])

    rock_test(workspace, "--filter", "gemm", "--filter", "!large")
    assert diary.lines() == ["Gemm.small"]

    rock_test(workspace, code=1)
    assert len(diary.lines()) == 3
    assert "no case matches" in rock_test(workspace, "--filter", "typo", code=2).stderr


def test_failed_runs_only_what_failed_and_does_not_stand_for_the_suite(workspace, gtest, diary):
    gtest(["S.a", "S.b fail"])
    rock_test(workspace, code=1)
    gtest(["S.a fail", "S.b"])
    diary.lines()

    rock_test(workspace, "--failed")
    assert diary.lines() == ["S.b"]
    assert "no case failed" in rock_test(workspace, "--failed").stderr
    rock_test(workspace, code=1)


def test_passes_are_shared_through_the_remote_cache_only_when_pushed(
    workspace, gtest, diary, tmp_path
):
    gtest(["S.a", "S.b"], shards=2)
    workspace.env["ROCK_REMOTE_CACHE"] = str(tmp_path / "remote")
    (tmp_path / "remote").mkdir()
    rock_test(workspace)
    assert steps(rock_test(checkout_of(workspace, "early"))) == ["passed"] * 2

    rock_test(workspace, "--push")
    diary.lines()
    run = rock_test(checkout_of(workspace, "late"))

    assert steps(run) == ["cached"] * 2
    assert list(cases(run).values()) == ["passed"] * 2
    assert diary.lines() == []
    assert forked_rock(workspace, "cache", "verify").code == 0


@pytest.fixture
def test_machine(workspace, tmp_path):
    """Builds and pushes, then gives another checkout that has no program on its PATH."""

    def make(*command):
        (tmp_path / "remote").mkdir(exist_ok=True)
        workspace.env["ROCK_REMOTE_CACHE"] = str(tmp_path / "remote")
        built = forked_rock(workspace, *command, "--push", "--manifest", "m.json")
        assert built.code == 0, built.stderr
        other = checkout_of(workspace, command[0])
        other.env["PATH"] = str(tmp_path / "nothing")
        return other

    return make


def test_from_tests_that_runs_outputs_with_no_compiler(workspace, test_machine, diary):
    workspace.library("lib", value=41)
    suites = {
        "unit": {"command": "app >> $DIARY", "env": diary.env},
        "source": {"command": 'test -e "$ROCK_SOURCE/app.c"'},
    }
    workspace.program("app", value=1, artifact_deps=["lib"], tests=suites)
    other = test_machine("build")
    shutil.rmtree(other.root / "lib")

    run = rock_test(other, "--from", "m.json")

    assert run.statuses == {"lib": "cached", "app": "cached"}
    assert run.json["totals"]["passed"] == 4
    assert diary.lines() == ["42"]

    other.append("app/app.c", "/* another commit */\n")
    run = rock_test(other, "--from", "m.json", "--rerun", code=1)
    assert "differs here from what was built" in steps(run, "source", "reason")[0]
    assert diary.lines() == ["42"]


def test_from_serves_a_build_tree_suite_only_by_its_pass(workspace, command, test_machine):
    workspace.script("tool")
    command("true", tree="build")
    workspace.artifact("app", artifact_deps=["tool"], runtime_deps=[])

    run = rock_test(test_machine("build", "--only", "app"), "--from", "m.json", code=1)
    assert "--from builds nothing" in steps(run, field="reason")[0]

    assert steps(rock_test(test_machine("test", "--only", "app"), "--from", "m.json")) == ["cached"]


def test_a_build_tree_is_compiled_only_if_no_pass_is_recorded(workspace, diary):
    suite = {"command": "test -e made; test ! -e litter; touch litter", "tree": "build"}
    workspace.script("app", f"touch made; echo compiled >> {diary.file}", tests={"unit": suite})
    rock_test(workspace)
    rock_test(workspace, "--rerun")
    assert diary.lines() == ["compiled"]

    other = checkout_of(workspace, store=workspace.store)
    assert steps(rock_test(other)) == ["cached"]
    assert diary.lines() == []
    assert steps(rock_test(other, "--rerun")) == ["passed"]
    assert diary.lines() == ["compiled"]


def test_ctest_runs_in_the_build_tree_and_leaves_it_incremental(workspace):
    workspace.program("app", tests={"unit": {"runner": "ctest", "tree": "build"}})
    workspace.append("app/CMakeLists.txt", "enable_testing()\nadd_test(NAME runs COMMAND app)\n")
    assert cases(rock_test(workspace)) == {"runs": "passed"}

    workspace.append("app/app.c", "int added;\n")
    run = rock_test(workspace)

    assert run.step("app")["reason"] == "app/app.c changed"
    assert steps(run) == ["passed"]


def test_affected_tests_only_what_the_change_reaches(workspace, command, diary):
    for name in ("lib", "app", "other"):
        command(f"echo {name} >> $DIARY", name)
    workspace.artifact("app", runtime_deps=["lib"])
    base = workspace.commit()
    assert rock_test(workspace, "--affected", "--base", base).json["steps"] == []

    workspace.append("lib/lib.txt", "edit\n")
    rock_test(workspace, "--affected", "--base", base, "--only", "app")
    assert diary.lines() == ["app"]
    rock_test(workspace, "--affected", "--base", base)
    assert diary.lines() == ["lib"]
