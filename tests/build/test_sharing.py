"""Only a clean build leaves its workspace, and only to a machine with the same host files."""

import json
import shutil
import sys

import pytest

from support import REPOSITORY, unavailable
from support.forked import forked_rock
from support.sloppy import KINDS, Project
from support.workspace import Workspace


def break_reuse():
    """Every command of the last build is then taken to be current."""
    from tasks.build.inplace.audit import Audit

    Audit._check = lambda *_: None  # noqa: SLF001, since no input may cause this fault.


def checkout(workspace, name, store=None):
    other = Workspace(workspace.root.with_name(name), store)
    skipped = shutil.ignore_patterns(".rock")
    shutil.copytree(workspace.root, other.root, ignore=skipped, dirs_exist_ok=True)
    return other


def build(workspace, *arguments, **options):
    run = forked_rock(workspace, "build", *arguments, **options)
    assert run.code == 0, run.text
    return run


def set_value(workspace, value):
    """The second source is never compiled again, so a build in the same folder keeps an output."""
    workspace.program("app", value, build={"options": {"CMAKE_C_COMPILER_FORCED": True}})
    workspace.write("app/spare.c", "int spare;\n")
    workspace.append("app/CMakeLists.txt", "target_sources(app PRIVATE spare.c)\n")


@pytest.fixture
def wrong(workspace):
    """A workspace whose incremental result prints 1, where a clean build prints 2."""
    set_value(workspace, 1)
    assert build(workspace).step("app")["clean"]
    set_value(workspace, 2)
    assert not build(workspace, before=break_reuse).step("app")["clean"]
    assert output(workspace) == "1"
    return workspace


def output(workspace, *arguments):
    return workspace.plain("run", "app", *arguments, "--", "app").stdout.strip()


def test_a_wrong_incremental_result_reaches_no_other_checkout(wrong):
    assert "incremental build" in wrong.plain("why", "app").stdout
    assert wrong.rock("why", "app").json["units"][0]["clean"] is False
    assert output(checkout(wrong, "second", wrong.store)) == "2"


def test_a_push_first_makes_a_clean_build_and_says_why(wrong, tmp_path):
    remote = ("--remote-cache", tmp_path / "remote")

    step = build(wrong, "--push", *remote, before=break_reuse).step("app")

    assert (step["status"], step["clean"]) == ("built", True)
    assert "only a clean build is shared" in step["reason"]
    other = checkout(wrong, "other")
    assert build(other, *remote).status("app") == "cached"
    assert output(other) == "2"


def test_a_manifest_names_only_clean_builds(wrong):
    build(wrong, "--manifest", "m.json", before=break_reuse)

    (named,) = json.loads((wrong.root / "m.json").read_text())["outputs"]

    assert named["result"]["clean"]
    assert output(wrong, "--from", "m.json") == "2"


def test_an_archive_is_of_a_clean_build_unless_that_is_waived(wrong):
    assert forked_rock(wrong, "pack", "--allow-incremental").status("app") == "up-to-date"
    assert forked_rock(wrong, "pack").step("app")["clean"]
    assert output(wrong) == "2"


def test_the_workspace_keeps_its_incremental_results_until_it_is_cleaned(workspace):
    for value in (1, 2, 3, 2):
        set_value(workspace, value)
        step = build(workspace).step("app")
    assert (step["status"], step["clean"]) == ("cached", False)

    workspace.plain("clean")

    step = build(workspace).step("app")
    assert (step["status"], step["clean"]) == ("built", True)


def test_a_verified_result_may_be_shared(workspace):
    for value in (1, 2):
        set_value(workspace, value)
        build(workspace)
    build(workspace, "--verify")

    assert build(checkout(workspace, "second", workspace.store)).status("app") == "cached"


@pytest.mark.parametrize("path", ["../../host/host.h", "../../host/libhost.a"])
@pytest.mark.parametrize("launcher", [None, "ccache"])
def test_a_result_is_for_the_host_files_that_it_used(workspace, tmp_path, path, launcher):
    if launcher and not shutil.which(launcher):
        unavailable(f"{launcher} is not installed")
    project = Project(workspace, "make", [KINDS["a header and a library of the host"]])
    if launcher:
        project.file("Makefile").write_text(
            f"app:\n\t$(CC) -c -isystem {project.host} part0.c\n"
            f"\t$(CC) -DBUILD=1 -o app main.c part0.o -L{project.host} -lhost\n"
            'install:\n\tcp app "$$ROCK_INSTALL"\n'
        )
        workspace.artifact("p", build={"toolchain": {"launcher": launcher}})
    remote, digests = ("--remote-cache", tmp_path / "remote"), {}
    for number in (1, 2):
        project.write(path, number)
        step = build(workspace, "--push", *remote).step("p")
        digests[number] = step["digest"]
    assert step["reason"].startswith(f"the host's {project.file(path)} changed")
    assert digests[1] != digests[2]

    for number in (1, 2):
        project.write(path, number)
        step = build(checkout(workspace, f"machine{number}"), *remote).step("p")
        assert (step["status"], step["digest"]) == ("cached", digests[number])

    project.write(path, 3)
    step = build(checkout(workspace, "machine3"), "--dry-run", *remote).step("p")
    assert f"not used, since the host's {project.file(path)} changed" in step["reason"]


def test_a_build_with_nothing_to_do_notices_a_changed_host_file(workspace):
    project = Project(workspace, "cmake", [KINDS["a header and a library of the host"]])
    module = project.host / "module.cmake"
    module.write_text("")
    workspace.append("p/CMakeLists.txt", f"include({module})\n")
    for status in ("built", "up-to-date", "up-to-date"):
        assert build(workspace).status("p") == status

    module.write_text("add_compile_options(-g)\n")

    assert f"{module} changed" in build(workspace).step("p")["reason"]


def test_a_result_names_no_file_of_rocks_own_installation(workspace):
    """Another machine has rock at another path, and must still get a cache hit."""
    workspace.program("app")
    build(workspace, "--manifest", "m.json")

    (named,) = json.loads((workspace.root / "m.json").read_text())["outputs"]

    own = (sys.prefix, str(REPOSITORY), str(workspace.root))
    assert "/usr/include/stdio.h" in named["footprint"]["host"]
    assert not [path for path in named["footprint"]["host"] if path.startswith(own)]
