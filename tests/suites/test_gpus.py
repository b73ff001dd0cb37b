"""Finding GPUs, gating on them and handing them out."""

import pytest

from support.testing import cases, rock_test, steps
from tasks.host import gpus

FOUR = "gfx942,gfx942,gfx942,gfx942"
SHOW = 'echo "$ROCR_VISIBLE_DEVICES/$HIP_VISIBLE_DEVICES/$CUDA_VISIBLE_DEVICES" >> $DIARY'


def kfd_node(root, number, version, minor=0, usable=True):
    """As `node_show` in the kernel's drivers/gpu/drm/amd/amdkfd/kfd_topology.c prints it."""
    facts = {
        "cpu_cores_count": 0 if version else 64,
        "simd_count": 1216 if version else 0,
        "gfx_target_version": version,
        "vendor_id": 4098 if version else 0,
        "drm_render_minor": minor,
        **({"unique_id": 0xABC0 + number} if version else {}),
    }
    node = root / f"sys/class/kfd/kfd/topology/nodes/{number}"
    node.mkdir(parents=True)
    (node / "properties").write_text("".join(f"{name} {value}\n" for name, value in facts.items()))
    (root / "dev/dri").mkdir(parents=True, exist_ok=True)
    (root / "dev/kfd").touch()
    if version and usable:
        (root / f"dev/dri/renderD{minor}").touch()


def test_amd_cards_are_read_from_kfds_topology(tmp_path):
    kfd_node(tmp_path, 0, 0)
    kfd_node(tmp_path, 2, 90010, 128)
    kfd_node(tmp_path, 3, 90402, 129, usable=False)  # Not passed into this container.
    kfd_node(tmp_path, 9, 90402, 130)
    kfd_node(tmp_path, 10, 110501, 131)

    def found(**variables):
        return [each[:2] for each in gpus.find({"PATH": "", **variables}, tmp_path)]

    assert found() == [("gfx90a", 0), ("gfx942", 1), ("gfx1151", 2)]
    assert found(ROCR_VISIBLE_DEVICES="GPU-000000000000abc9") == [("gfx942", 1)]
    assert found(ROCR_VISIBLE_DEVICES="") == found(HIP_VISIBLE_DEVICES="-1") == []
    assert found(HIP_VISIBLE_DEVICES="") == found(CUDA_VISIBLE_DEVICES="") == []
    assert found(HIP_VISIBLE_DEVICES="", CUDA_VISIBLE_DEVICES="0") == []
    assert found(HIP_VISIBLE_DEVICES="0", CUDA_VISIBLE_DEVICES="") == [("gfx90a", 0)]


def test_nvidia_cards_are_read_from_nvidia_smi(workspace, tmp_path):
    answer = r"printf '0, GPU-aaaa-1, 9.0\n1, GPU-bbbb-2, 12.0\n'"
    workspace.write("bin/nvidia-smi", f"#!/bin/sh\n{answer}\n", executable=True)
    path = {"PATH": str(workspace.root / "bin")}

    assert [each.target for each in gpus.find(path, tmp_path)] == ["sm_90", "sm_120"]
    second = gpus.find(path | {"CUDA_VISIBLE_DEVICES": "1"}, tmp_path)
    assert gpus.visibility_variables(second)["CUDA_VISIBLE_DEVICES"] == "GPU-bbbb-2"


def test_an_unmet_gate_lists_and_skips_or_fails_when_hardware_is_required(workspace, gtest, diary):
    gtest(["S.a", "S.b"], requires={"gpu": ["gfx94*"], "count": 2})

    run = rock_test(workspace, ROCK_GPUS="gfx942,gfx1100")
    assert list(cases(run).values()) == ["skipped"] * 2
    assert "it needs 2 GPUs (gfx94*), and the machine has 1 gfx1100, 1 gfx942" in run.stderr
    assert "standard --require-hardware" in rock_test(workspace, "--require-hardware", code=1).text
    assert diary.lines() == []

    assert steps(rock_test(workspace, "--require-hardware", ROCK_GPUS=FOUR)) == ["passed"]
    assert steps(rock_test(workspace)) == ["skipped"]


def test_code_for_one_target_runs_on_no_other(workspace, command, diary):
    command(SHOW, requires={"gpu": ["*"]})
    workspace.artifact("app", type="target-specific")

    run = rock_test(workspace, "--target", "gfx90a,gfx942", ROCK_GPUS="gfx1100,gfx942")

    assert run.status("app", "test", suite="unit", target="gfx90a") == "skipped"
    assert diary.lines() == ["1/0/"]


def test_a_pass_on_one_kind_of_card_does_not_serve_another(workspace, command):
    command("true", requires={"gpu": ["*"]})
    rock_test(workspace, ROCK_GPUS="gfx942")

    assert steps(rock_test(workspace, ROCK_GPUS=FOUR)) == ["up-to-date"]
    assert steps(rock_test(workspace, ROCK_GPUS="gfx950")) == ["passed"]


@pytest.mark.parametrize(
    "exposed",
    [
        {"ROCR_VISIBLE_DEVICES": "2,3"},
        {"HIP_VISIBLE_DEVICES": "2,3"},
        {"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "0,1"},
        {"ROCR_VISIBLE_DEVICES": "1,2,3", "HIP_VISIBLE_DEVICES": "1,2"},
        {"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "2,3"},
    ],
)
def test_suites_get_only_the_cards_that_the_caller_exposes(workspace, command, diary, exposed):
    command(SHOW, "one", requires={"gpu": ["*"]})
    command(SHOW, "both", requires={"gpu": ["*"], "count": 2})
    command(SHOW, "none")

    rock_test(workspace, ROCK_GPUS=FOUR, **exposed)

    assert set(diary.lines()) in ({"//", "2,3/0,1/", f"{card}/0/"} for card in (2, 3))


def test_a_gpu_serves_one_suite_at_a_time(workspace, command, diary):
    held = f"{diary.file}-$ROCR_VISIBLE_DEVICES"
    for name in "abcd":
        line = f"mkdir {held}; echo $ROCR_VISIBLE_DEVICES >> $DIARY; sleep 0.4; rmdir {held}"
        command(line, name, requires={"gpu": ["*"]})

    rock_test(workspace, "-j", "4", ROCK_GPUS="gfx942,gfx942")

    assert len(cards := diary.lines()) == 4
    assert set(cards) <= {"0", "1"}


def test_shards_that_wait_for_a_gpu_keep_no_build_waiting(workspace, command, diary):
    def meet(mine, awaited):
        wait = f"until grep -q {awaited} {diary.file}; do sleep 0.05; done"
        return f"echo {mine} >> {diary.file}; {wait}"

    for n in range(8):
        command(meet("gpu", "right"), f"user{n}", requires={"gpu": ["*"]}, timeout="30s")
    workspace.script("early", meet("early", "gpu"), "sleep 1")
    patient = {"artifact_deps": ["early"], "build": {"timeout": "30s"}}
    workspace.script("left", meet("left", "both"), **patient)
    workspace.script("right", meet("both", "left"), meet("right", "right"), **patient)

    assert steps(rock_test(workspace, "-j", "3", ROCK_GPUS="gfx942")) == ["passed"] * 8


def test_native_follows_the_machines_cards(workspace):
    workspace.script("app", type="target-specific")

    def built(**cards):
        run = workspace.rock("build", "--target", "native", env=cards)
        return [each["target"] for each in run.json["steps"]]

    for _ in range(2):
        assert built(ROCK_GPUS="gfx942,gfx950,gfx942") == ["gfx942", "gfx950"]
    assert built(ROCK_GPUS="gfx942,gfx950,gfx942", HIP_VISIBLE_DEVICES="1") == ["gfx950"]
    assert "shows no GPU" in rock_test(workspace, "--target", "native", code=2).stderr


def test_a_list_of_cards_that_is_none_is_refused(workspace, command):
    command("true", requires={"gpu": ["*"]})
    assert 'cannot hold "2"' in rock_test(workspace, ROCK_GPUS="2", code=2).stderr
