"""TheRock as it is, against the answers of its own library and its real history."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import topology
from support import REPOSITORY, therock_data
from support.changes import add_submodule, affected, copy_therock, in_process, rebuilt
from support.workspace import Workspace
from topology.loading import loader

MIOPEN = ["hipdnn-samples", "miopen", "miopenprovider"]


@pytest.fixture(scope="module")
def expected():
    return json.loads((therock_data() / "expected.json").read_text())


@pytest.fixture
def checkout():
    return therock_data() / "checkout"


@pytest.fixture
def therock(workspace):
    copy_therock(workspace)
    return workspace


def of_files(checkout, *files):
    return in_process(checkout, "affected", "--files", *files).json


@pytest.mark.parametrize("revision", range(6))
@pytest.mark.parametrize("platform", ["linux", "windows"])
def test_each_revision_lists_what_therocks_library_does(expected, revision, platform):
    file, theirs = sorted(expected["topologies"].items())[revision]
    folder = therock_data() / "topologies"

    def listed(*options):
        return in_process(folder, "list", "--topology", file, "--platform", platform, *options).json

    on = {n: each for n, each in theirs["artifacts"].items() if not each[f"disabled_{platform}"]}
    keys = ("group", "type", "feature", "stage")
    assert {
        row["name"]: (*(row[key] for key in keys), row["artifact_deps"])
        for row in listed()["artifacts"]
    } == {
        name: (*(each[key] for key in keys), [dep for dep in each["deps"] if dep in on])
        for name, each in on.items()
    }
    for name, stage in theirs["stages"].items():
        ours = listed("--stage", name)
        assert {row["name"] for row in ours["artifacts"]} == on.keys() & stage["produced"]
        assert ours["inbound"] == stage["inbound"]
        assert ours["submodules"] == stage["submodules" + "_windows" * (platform == "windows")]


def test_project_names_are_aliases(expected, checkout):
    stack, aliases = topology.load(checkout), expected["head"]["aliases"]
    assert {alias: stack.resolve(alias) for alias in aliases} == aliases


def test_cmake_flags_are_therocks_and_those_that_it_needs_to_configure(expected, checkout):
    """With its own flags alone, TheRock's CMake fails for these on an undeclared dependency."""
    lacking = {
        ("composable_kernel", "linux"): ["RAND", "ROCPROFV3"],
        ("composable_kernel", "windows"): ["RAND"],
        ("rocprofiler-sdk", "linux"): ["HIP_RUNTIME"],
    }
    for project, theirs in expected["head"]["projects"].items():
        for platform, key in (("linux", "features"), ("windows", "features_windows")):
            options = ["--only", project, "--format", "cmake", "--platform", platform]
            flags = in_process(checkout, "list", *options).json["flags"]
            features = sorted(theirs[key] + lacking.get((project, platform), []))
            wanted = [f"-DTHEROCK_ENABLE_{feature}=ON" for feature in features]
            assert flags == ["-DTHEROCK_ENABLE_ALL=OFF", *wanted]
    flags = in_process(checkout, "list", "--only", "elfio", "--format", "cmake").json["flags"]
    assert flags[1:] == ["-DTHEROCK_ENABLE_COMPILER=ON", "-DTHEROCK_ENABLE_ELFIO=ON"]


def test_cmake_flags_are_one_line_for_a_shell(workspace, checkout):
    run = workspace.plain("list", "-C", checkout, "--only", "rocBLAS,ck", "--format=cmake", code=2)
    assert 'unknown artifact "ck"' in run.stderr
    run = workspace.plain("list", "-C", checkout, "--only", "hipSPARSE,miopen", "--format=cmake")
    flags = "-DTHEROCK_ENABLE_ALL=OFF -DTHEROCK_ENABLE_MIOPEN=ON -DTHEROCK_ENABLE_SPARSE=ON"
    assert run.stdout == flags + "\n"


@pytest.mark.parametrize(
    ("path", "owners"),
    [
        ("core/artifact-core-rocrtst.toml", ["rocrtst"]),
        ("base/artifact.toml", ["base"]),
        ("third-party/host-blas/artifact-host-OpenBLAS.toml", ["host-blas"]),
        ("third-party/sysdeps/linux/artifact-hwloc.toml", ["sysdeps-hwloc"]),
        ("third-party/sysdeps/common/zlib/version.lds", ["sysdeps"]),
        ("third-party/sysdeps/linux/libnl/libnl.map", ["sysdeps", "sysdeps-libnl"]),
        ("third-party/fmt/CMakeLists.txt", ["fmt"]),
        ("third-party/grpc/CMakeLists.txt", ["rdc"]),
        ("third-party/FunctionalPlus/CMakeLists.txt", ["miopen"]),
        ("patches/third-party/gmp/0001.patch", ["sysdeps-gmp"]),
        ("patches/amd-mainline/llvm-project/0001.patch", ["amd-llvm"]),
        ("core/pre_hook_ROCR-Runtime.cmake", ["core-runtime"]),
        ("comm-libs/CMakeLists.txt", ["rccl", "rocshmem"]),
        ("compiler/hipify", ["hipify"]),
        ("compiler/amd-llvm/llvm/README.md", ["amd-llvm"]),
        ("rocm-libraries/projects/composablekernel/a.cpp", ["composable-kernel"]),
        ("rocm-libraries/projects/rocsparse/a.cpp", ["blas", "sparse"]),
        ("rocm-libraries/projects/hipdnn/samples/a.cpp", ["hipdnn-samples"]),
        ("rocm-libraries/dnn-providers/miopen-provider/a.cpp", ["miopenprovider"]),
        ("rocm-systems/projects/clr/a.cpp", ["core-hip", "core-ocl", "core-ocl-icd"]),
        ("rocm-systems/emulation/mirage/a.cpp", ["mirage"]),
        ("docs/index.rst", []),
        ("build_tools/tests/artifacts_test.py", []),
    ],
)
def test_a_path_has_the_owners_that_therocks_layout_gives_it(checkout, path, owners):
    answer = of_files(checkout, path)
    assert (answer["owners"], answer["everything"]) == (owners, False)
    assert any("inferred" in note for note in answer["notes"])


@pytest.mark.parametrize(
    "path", ["cmake/new.cmake", "rocm-systems/projects/hip/VERSION", "new-libs/CMakeLists.txt"]
)
def test_the_root_build_and_unknown_paths_select_everything(checkout, path):
    assert of_files(checkout, path)["everything"]


def test_a_folder_selects_at_least_what_any_file_in_it_does(checkout):
    for folder, file in (
        ("rocm-systems", "projects/hip/VERSION"),
        ("rocm-libraries", "shared/unknown/a.py"),
        ("rocm-libraries", "projects/rocprim/a.cpp"),
        ("third-party", "sysdeps/linux/artifact-hwloc.toml"),
    ):
        inner = set(of_files(checkout, f"{folder}/{file}")["build"])
        assert inner and inner <= set(of_files(checkout, folder)["build"])


@pytest.mark.parametrize(
    "path",
    [
        "tests/test_rocm_sanity.py",
        "build_tools/github_actions/test_executable_scripts/test_runner.py",
        "build_tools/github_actions/test_executable_scripts/test_unheard_of.py",
        ".github/workflows/new.yml",
    ],
)
def test_the_tools_around_the_build_only_test_again(checkout, path):
    answer = of_files(checkout, path)
    assert answer["build"] == [] and "miopen" in answer["test"]


SCRIPTS = "build_tools/github_actions/test_executable_scripts"


@pytest.mark.parametrize(
    ("path", "tested"),
    [
        (f"{SCRIPTS}/test_rocblas.py", ["blas"]),
        (f"{SCRIPTS}/test_hiptests.py", ["core-hiptests"]),
        (f"{SCRIPTS}/test_hipdnn_install.py", ["hipdnn"]),
        ("tests/extended_tests/benchmark/scripts/test_rccl_benchmark.py", ["rccl"]),
        ("build_tools/packaging/linux/build_package.py", []),
        (".github/workflows/multi_arch_release_linux.yml", []),
        ("external-builds/pytorch/build_prod_wheels.py", []),
    ],
)
def test_a_test_script_selects_its_component_and_packaging_selects_none(checkout, path, tested):
    answer = of_files(checkout, path)
    assert (answer["build"], answer["test"]) == ([], tested)


def test_every_path_that_therock_tracks_is_known(therock):
    for line in (therock_data() / "files.txt").read_text().splitlines():
        if not (therock.root / (path := line.partition("\t")[0])).exists():
            therock.write(path, "")
    therock.write("new-libs/a.c", "")
    warnings = in_process(therock.root, "check", "--ownership").json["warnings"]
    assert [each["file"] for each in warnings if "owns" in each["message"]] == ["new-libs/a.c"]


def test_real_commits_rebuild_at_most_half_of_upstreams_share(workspace):
    script = [sys.executable, REPOSITORY / "benchmarks" / "affected.py", "shares", therock_data()]
    shares = json.loads(subprocess.check_output(script, env=workspace.env))
    assert shares["commits"] == 150
    assert 0.2 < shares["rock rebuilds"] <= 0.26 <= shares["upstream rebuilds"] / 2
    assert shares["rock tests"] <= 0.45


def test_edges_of_the_consumer_graph_are_followed_and_listed_by_check(checkout):
    reason = of_files(checkout, "base/rocm-cmake")["reasons"]["amd-llvm"]
    assert reason["text"] == "amd-llvm is built against base, by the consumer graph"
    messages = [each["message"] for each in in_process(checkout, "check").json["warnings"]]
    assert "blas needs prim, and does not say so: rocsolver uses rocprim" in messages


def test_a_rock_toml_overrides_the_rules(therock):
    overlay = """\
        [affected]
        ignore = ["/version.json"]
        rules = [{ paths = ["/rocm-libraries/shared/miopen-data"], build = ["MIOpen"] }]
    """
    therock.write("rock.toml", overlay)
    assert rebuilt(therock, "--files", "version.json") == []
    assert rebuilt(therock, "--files", "rocm-libraries/shared/miopen-data/a") == MIOPEN


def test_a_bump_that_touches_one_project_selects_it(therock):
    modules = (therock.root / ".gitmodules").read_text()
    (therock.root / ".gitmodules").unlink()
    add_submodule(therock, "rocm-libraries", ["projects/miopen/a.c", "projects/rocfft/a.c"])
    therock.write(".gitmodules", modules)
    therock.commit()
    therock.append("rocm-libraries/projects/miopen/a.c", "edit")
    therock.commit(folder="rocm-libraries")
    therock.commit()
    answer = affected(therock, "--base", "HEAD~1", "--head", "HEAD")
    assert (answer["build"], answer["stages"]) == (MIOPEN, ["math-libs"])
    assert answer["projects"] == ["rocm-libraries/projects/miopen"]


def test_an_edit_of_therocks_topology_counts_by_meaning(therock):
    therock.commit()
    file = therock.root / "BUILD_TOPOLOGY.toml"
    text = file.read_text().replace('description = "', 'description = "Now: ')
    file.write_text(text)
    assert rebuilt(therock) == []
    file.write_text(text.replace("[artifacts.miopen]", '[artifacts.miopen]\nfeature_name = "M"'))
    assert rebuilt(therock) == MIOPEN


def test_a_monorepos_own_checkout_names_its_changed_projects(checkout, tmp_path):
    fork = Workspace(tmp_path / "fork")
    fork.write("projects/rpp/a.c", "")
    os.symlink("../rocwmma/include", fork.root / "projects/rpp/borrowed")
    fork.commit()
    fork.git("remote", "add", "upstream", "https://example.invalid/ROCm/rocm-libraries.git")
    fork.write("projects/miopen/a.c", "")
    answer = affected(fork, "--topology", checkout / "BUILD_TOPOLOGY.toml")
    assert (answer["build"], answer["projects"]) == (MIOPEN, ["rocm-libraries/projects/miopen"])
    linked = ["--files", "projects/rocwmma/include/a.h"]
    assert rebuilt(fork, "--topology", checkout, *linked) == ["rocwmma", "rpp"]


@pytest.mark.parametrize(
    "file", ["test_tools/therock_consumer_graph.json", "core/artifact-core-hip.toml", ".gitmodules"]
)
def test_a_file_of_the_adapters_that_is_broken_selects_everything(therock, file):
    therock.write(file, "<<<<<<< ours\n")
    assert affected(therock, "--files", "compiler/hipify")["everything"]
    assert in_process(therock.root, "check", code=2).json["errors"][0]["file"] == file


def test_a_broken_mapping_file_is_a_warning_and_selects_everything(therock):
    therock.write("build_tools/project_mappings.json", '{\n"rocm_systems_projects": [}')
    assert "project_mappings.json:2" in in_process(therock.root, "list").stderr
    assert affected(therock, "--files", "compiler/hipify")["everything"]


def test_source_sets_count_without_therocks_other_files(workspace, checkout):
    for name in ("BUILD_TOPOLOGY.toml", ".gitmodules"):
        shutil.copyfile(checkout / name, workspace.root / name)
    assert "rocgdb" in rebuilt(workspace, "--files", "debug-tools/rocgdb/source")
    assert affected(workspace, "--files", "docs/index.rst")["everything"]


def test_a_topology_with_recipes_reads_none_of_therocks_files(workspace):
    workspace.script("a")
    workspace.save()
    asked = []

    def read(file):
        asked.append(file.suffix)
        return loader.read_disk(file)

    loader.load_from(workspace.root / "BUILD_TOPOLOGY.toml", read)
    assert set(asked) == {".toml"}
