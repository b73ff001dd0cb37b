"""CUDA, wherever nvcc is installed. No card is needed."""

import shutil
from pathlib import Path

import pytest

from support import REPOSITORY
from support.forked import forked_rock
from support.workspace import Workspace

# `.ci/run` does not install nvcc, so this may skip even there.
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")


def built(workspace, artifact, *arguments):
    run = forked_rock(workspace, "build", "--only", artifact, *arguments)
    assert run.code == 0, run.text
    assert not run.step(artifact).get("warnings")
    return run


@needs_nvcc
def test_the_example_is_built_for_the_card_and_a_comment_in_a_kernel_stops_there(workspace):
    shutil.copytree(REPOSITORY / "examples/cuda", workspace.root, dirs_exist_ok=True)
    workspace.env["ROCK_GPUS"] = "sm_86"
    built(workspace, "mean", "--target", "native")
    prefix = forked_rock(workspace, "prefix", "mean", "--target", "sm_86").json["prefix"]
    assert b"-arch sm_86" in Path(prefix, "lib/libkernels.so").read_bytes()

    kernel = workspace.root / "kernels/sum.cu"
    kernel.write_text(kernel.read_text().replace("  float own", "  // A comment.\n  float own"))
    statuses = built(workspace, "mean", "--target", "sm_86").statuses
    assert statuses == {"kernels": "built", "mean": "up-to-date"}


@needs_nvcc
def test_flags_and_path_maps_reach_a_kernel_and_its_object_is_the_same_anywhere(tmp_path):
    digests = set()
    for name in ("first", "second/place"):
        workspace = Workspace(tmp_path / name)
        workspace.write(
            "k/k.cu",
            """\
            #include <cassert>
            namespace { __global__ void k(int* p) { assert(*p == FROM_PROFILE); } }
            const char* run() { k<<<1, 1>>>(nullptr); return __FILE__; }
            """,
        )
        compile_it = 'nvcc -g -c "$ROCK_SOURCE/k.cu" -o k.o; cp k.o "$ROCK_INSTALL"'
        workspace.script("k", compile_it, build={"tools": ["nvcc"]})
        workspace.tables["profiles"] = {"default": {"cxxflags": ["-DFROM_PROFILE=1"]}}
        digests.add(built(workspace, "k").step("k")["digest"])
    assert len(digests) == 1


def test_code_for_one_chips_features_is_tested_on_that_chip(workspace):
    suite = {"command": "true", "requires": {"gpu": ["sm_*"]}}
    workspace.script("k", type="target-specific", tests={"card": suite})
    workspace.env["ROCK_GPUS"] = "sm_90"
    run = forked_rock(workspace, "test", "--target", "sm_90a,sm_80")
    statuses = [run.status("k", "test", suite="card", target=each) for each in ("sm_90a", "sm_80")]
    assert statuses == ["passed", "skipped"]
