"""Compiling one file, entering the build, warnings, stray edits and outside projects."""

import os
import re
from pathlib import Path

from support.desk import three_systems
from support.forked import forked_rock


def unit_folder(workspace, name):
    return workspace.root / f".rock/v1/units/{name}/default+generic"


def compiled(workspace, name):
    log = (unit_folder(workspace, name) / "build.log").read_text()
    return re.findall(r"(?:Building|Compiling) C object \S*?(\w+\.c)\.o", log)


def test_a_goal_compiles_one_file_of_the_current_source_and_records_nothing(workspace, tmp_path):
    three_systems(workspace, tmp_path)
    forked_rock(workspace, "build")
    workspace.append("app/other.c", "int more;\n")
    workspace.append("app/app.c", "broken\n")
    assert forked_rock(workspace, "build", "--only", "app", "--goal", "app/other.c").code == 0
    assert compiled(workspace, "app") == ["other.c"]

    failed = forked_rock(workspace, "build")
    goal = re.search(r"rerun: rock build --only app --goal (\S+)", failed.stderr)[1]
    again = forked_rock(workspace, "build", "--only", "app", "--goal", goal)
    assert f"{workspace.root}/app/app.c:8:" in again.step("app", "goal")["error"]

    workspace.write("app/app.c", "int main(void) { return 0; }\n")
    assert forked_rock(workspace, "build", "--only", "app", "--goal", goal).code == 0
    assert forked_rock(workspace, "build", "--dry-run").status("app") == "pending"
    assert forked_rock(workspace, "build", "--verify").code == 0

    workspace.append("middle/middle.c", "int more;\n")
    forked_rock(workspace, "build", "--only", "middle", "--goal", "middle/middle.c")
    assert compiled(workspace, "middle") == ["middle.c"]
    forked_rock(workspace, "build", "--only", "middle")
    assert compiled(workspace, "middle") == []


def test_a_build_after_a_goal_keeps_the_objects_of_a_program(workspace):
    workspace.program("app")
    forked_rock(workspace, "build")
    workspace.append("app/app.c", "int more;\n")
    forked_rock(workspace, "build", "--only", "app", "--goal", "app/app.c")
    assert forked_rock(workspace, "build").status("app") == "built"
    assert compiled(workspace, "app") == []


def test_a_goal_is_a_path_from_the_project_or_the_workspace(workspace):
    workspace.program("app")
    (elsewhere := workspace.root / "docs").mkdir()
    for goal in ("app.c", "app/app.c"):
        workspace.append("app/app.c", "extern int more;\n")
        workspace.rock("build", "--only", "app", "--goal", goal, cwd=elsewhere)
        assert compiled(workspace, "app") == ["app.c"]
    unknown = forked_rock(workspace, "build", "--only", "app", "--goal", "src/none.c")
    assert unknown.step("app", "goal")["reason"] == 'it has no target "src/none.c"'


def test_a_goal_needs_one_artifact_with_inner_targets(workspace):
    workspace.script("a")
    workspace.script("b")
    assert "one artifact" in forked_rock(workspace, "build", "--goal", "x").stderr
    assert (
        "no inner targets" in forked_rock(workspace, "build", "--only", "a", "--goal", "x").stderr
    )


def test_the_build_shell_holds_the_current_source(workspace):
    def inside():
        run = workspace.plain("shell", "app", "--build", "--", "sh", "-c", "ninja >&2 && ./app")
        return run.stdout, (unit_folder(workspace, "app") / "build.log").read_text()

    workspace.program("app", value=1)
    forked_rock(workspace, "build")
    workspace.program("app", value=2)
    assert inside()[0] == "2\n"
    # As after a switch back to a branch whose result is in the store.
    workspace.program("app", value=1)
    assert forked_rock(workspace, "build").status("app") == "up-to-date"
    for _ in range(2):
        printed, log = inside()
        assert printed == "1\n" and "Configuring done" not in log


def test_each_warning_of_the_users_sources_is_shown_once(workspace, tmp_path):
    three_systems(workspace, tmp_path)
    workspace.tables["profiles"]["default"]["cflags"] = ["-Wall", "-Wmissing-prototypes"]
    workspace.write("app/noisy.h", "static int unused;\n")
    for name in ("app", "other"):
        workspace.append(f"app/{name}.c", '#include "noisy.h"\n')
    workspace.append("middle/middle.c", "static int idle;\n")
    workspace.env["GITHUB_ACTIONS"] = "true"
    run = forked_rock(workspace, "build")

    def warnings(name):
        found = run.step(name).get("compiler_warnings", ())
        return [(each["file"], each["line"], each["times"]) for each in found]

    assert warnings("app") == [("app/noisy.h", 1, 2), ("app/other.c", 1, 1)]
    assert warnings("middle") == [("middle/middle.c", 11, 1)]
    assert re.search(r"app/noisy.h:1:12: warning: .*unused.* \(2 times\)", run.stderr)
    assert run.stderr.count("::warning file=app/noisy.h,line=1,col=12::") == 1
    log = (unit_folder(workspace, "middle") / "build.log").read_text()
    assert f"\n{workspace.root}/middle/middle.c:11:12: warning" in log


def test_an_edit_of_a_copy_is_saved_and_reported(workspace):
    workspace.script("lib", 'cd "$ROCK_SOURCE"; echo own >> lib.txt; cp lib.txt "$ROCK_INSTALL"')
    workspace.script("app", artifact_deps=["lib"])
    forked_rock(workspace, "build")
    workspace.append("lib/lib.txt", "2\n")
    assert "saved as" not in forked_rock(workspace, "build").stderr

    for name, path, command in (
        ("lib", "workspace/lib/lib.txt", "build"),
        ("lib", "tree/lib.txt", "build"),
        ("app", "workspace/app/app.txt", "clean"),
    ):
        copy = unit_folder(workspace, name) / path
        copy.write_text(f"my work in {path}")
        os.utime(copy, ns=(later := copy.stat().st_mtime_ns + 10**7, later))
        workspace.append("lib/lib.txt", "more\n")
        (saved,) = re.findall(r"saved as (.*)", forked_rock(workspace, command).stderr)
        assert Path(saved).read_text() == f"my work in {path}"


def test_a_prefix_that_was_asked_for_stays_current(workspace):
    workspace.script("lib")
    workspace.script("app", artifact_deps=["lib"])
    prefix = Path(forked_rock(workspace, "prefix", "app").json["prefix"])
    for arguments in ([], ["--only", "lib"]):
        workspace.write("lib/lib.txt", str(arguments))
        forked_rock(workspace, "build", *arguments)
        assert (prefix / "lib.txt").read_text() == str(arguments)

    workspace.script("extra")
    workspace.artifact("app", runtime_deps=["extra"])
    forked_rock(workspace, "build")
    assert sorted(each.name for each in prefix.iterdir()) == ["app.txt", "extra.txt"]
