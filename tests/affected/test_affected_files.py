"""From changed files to artifacts."""

import os
import subprocess

import pytest

from support.changes import affected, in_process, rebuilt, scripts
from support.workspace import Workspace


@pytest.fixture
def stack(workspace):
    """app is built against lib, which runs with plugin. tool only runs with lib."""
    scripts(workspace, "plugin", "other")
    workspace.script("lib", runtime_deps=["plugin"])
    workspace.script("app", artifact_deps=["lib"])
    workspace.script("tool", runtime_deps=["lib"])
    workspace.commit()
    return workspace


def test_build_dependents_are_rebuilt_and_runtime_dependents_only_tested(stack):
    stack.append("lib/lib.txt", "edit")
    answer = stack.rock("affected").json
    assert (answer["build"], answer["test"]) == (["app", "lib"], ["app", "lib", "tool"])
    assert (answer["owners"], answer["everything"]) == (["lib"], False)


def test_a_runtime_dependency_of_a_build_dependency_is_in_the_prefix(stack):
    answer = affected(stack, "--files", "plugin/plugin.txt")
    assert answer["build"] == ["app", "plugin"]
    assert answer["test"] == ["app", "lib", "plugin", "tool"]


def test_why_prints_the_chain_from_the_file(stack):
    lines = stack.plain("affected", "--why", "--files", "plugin/plugin.txt").stdout.splitlines()
    start = lines.index("  app") + 1
    assert [line.strip() for line in lines[start : start + 3]] == [
        "plugin reads plugin/plugin.txt in its source",
        "-> lib runs with plugin",
        "-> app is built against lib",
    ]


def test_test_inputs_and_test_artifacts_rebuild_nothing(stack):
    stack.artifact("lib", tests={"unit": {"command": "true", "inputs": ["data/*.csv"]}})
    stack.artifact("other", test_artifacts=["tool"])
    answer = affected(stack, "--files", "data/a.csv")
    assert (answer["build"], answer["test"]) == ([], ["lib"])
    answer = affected(stack, "--files", "plugin/plugin.txt")
    assert "other" in answer["test"] and "other" not in answer["build"]


def test_a_variant_reaches_those_who_name_it(workspace):
    workspace.script("lib", variants={"static": {"inputs": ["static.cmake"]}})
    workspace.script("plain", artifact_deps=["lib"])
    workspace.script("linked", artifact_deps=["lib:static"])
    assert rebuilt(workspace, "--files", "static.cmake") == ["lib", "linked"]


def test_what_the_platform_disables_is_not_selected_and_passes_nothing_on(stack):
    stack.artifact("lib", disable_platforms=["windows"])
    assert rebuilt(stack, "--platform", "windows", "--files", "plugin/plugin.txt") == ["plugin"]


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize(
    ("edit", "owners"),
    [
        ("git mv other/other.txt tool/moved.txt", ["other", "tool"]),
        ("rm other/other.txt", ["other"]),
        ("chmod +x other/other.txt", ["other"]),
        ("ln -s nowhere other/link", ["other"]),
        ("echo new > other/new && git add other/new", ["other"]),
        ('echo new > "$(printf \'other/ a\\n\\t\\377*,"\')"', ["other"]),
        ("touch -d 2001-01-01 other/other.txt", []),
    ],
)
def test_every_kind_of_edit_counts(stack, edit, owners, committed):
    subprocess.run(edit, shell=True, cwd=stack.root, env=stack.env, check=True)
    if committed:
        stack.commit()
    assert rebuilt(stack, *(["--base", "HEAD~1", "--head", "HEAD"] * committed)) == owners


def test_an_edit_that_git_was_told_to_overlook_counts(stack):
    stack.git("update-index", "--assume-unchanged", "other/other.txt")
    stack.append("other/other.txt", "edit")
    assert rebuilt(stack) == ["other"]


def test_a_name_with_control_characters_is_printed_as_text(stack):
    stack.write(os.fsdecode(b"other/\x1b[2J\n\xff"), "")
    assert r"other/\x1b[2J\n" in stack.plain("affected", "--why").stdout


def test_a_file_that_nobody_owns_selects_everything_unless_it_is_ignored(stack):
    answer = affected(stack, "--files", "notes/todo.md")
    assert answer["everything"] and len(answer["build"]) == 5
    assert "nobody owns notes/todo.md" in answer["reasons"]["app"]["text"]
    stack.tables["affected"] = {"ignore": ["*.md"]}
    assert rebuilt(stack, "--files", "notes/todo.md") == []
    assert rebuilt(stack, "--files", "other/README.md") == ["other"]


def test_a_rule_names_what_a_file_selects(stack):
    stack.tables["affected"] = {
        "ignore": ["ci/"],
        "rules": [{"paths": ["ci/lib.yml"], "build": ["LIB"]}, {"paths": ["*.yml"], "test": ["*"]}],
    }
    assert rebuilt(stack, "--files", "ci/lib.yml") == ["app", "lib"]
    answer = affected(stack, "--files", "ci/all.yml")
    assert (answer["build"], len(answer["test"])) == ([], 5)
    stack.write("ci/x", "")
    assert rebuilt(stack, "--files", "ci") == ["app", "lib"]


def test_a_rule_that_names_no_artifact_is_a_fault(stack):
    stack.tables["affected"] = {"rules": [{"paths": ["../x"], "build": ["libb"]}]}
    stack.save()
    errors = in_process(stack.root, "check", code=2).json["errors"]
    assert sorted(each["message"] for each in errors) == [
        '"../x" is not a usable glob',
        'a rule of [affected] names unknown artifact "libb"',
    ]


def test_a_folder_is_not_a_prefix_of_its_neighbour_and_nested_sources_share(workspace):
    for name, path in {"hip": "hip", "hipblas": "hipblas", "tools": "hip/tools"}.items():
        workspace.artifact(name, source={"path": f"libs/{path}"})
    assert rebuilt(workspace, "--files", "libs/hipblas/a.c") == ["hipblas"]
    assert rebuilt(workspace, "--files", "libs/hip/tools/a.c") == ["hip", "tools"]
    assert rebuilt(workspace, "--files", "libs/hip/a.c") == ["hip"]


def test_a_negation_only_subtracts_and_hidden_files_count(stack):
    stack.artifact("other", inputs=["cmake/**", "!cmake/**/*.md", "!other/*"])
    stack.artifact("tool", inputs=["cmake/deep/*.md"])
    assert rebuilt(stack, "--files", "cmake/.flags") == ["other"]
    assert rebuilt(stack, "--files", "cmake/deep/a.md") == ["tool"]
    assert rebuilt(stack, "--files", "other/other.txt") == ["other"]


def test_a_pin_or_patch_selects_every_reader(stack):
    stack.tables["affected"] = {"ignore": ["docs/"]}
    stack.artifact("tool", inputs=["other/VERSION", "docs/pin"])
    stack.artifact("app")["source"]["patches"] = ["other/fix.patch"]
    assert rebuilt(stack, "--files", "other/VERSION") == ["other", "tool"]
    assert rebuilt(stack, "--files", "other/fix.patch") == ["app", "other"]
    assert rebuilt(stack, "--files", "docs/pin") == ["tool"]


def test_a_file_that_git_ignores_counts_only_for_those_who_name_it(stack):
    stack.write(".gitignore", "*.pin\nout/\nvendored/\n")
    stack.artifact("tool", inputs=["other/*.pin"])
    stack.artifact("app", inputs=["out/**/*.h"])
    stack.artifact("vendored", source={"path": "vendored"})
    os.symlink("../lib", stack.root / "plugin/lib")
    stack.commit()
    stack.write("lib/a.pin", "")
    stack.write("out/a/junk.o", "")
    os.symlink("../out/a/junk.o", stack.root / "lib/link.pin")
    assert rebuilt(stack) == []
    for file in ("other/a.pin", "out/a/config.h", "vendored/a.c"):
        stack.write(file, "")
    assert rebuilt(stack) == ["app", "tool", "vendored"]


def test_an_ignored_input_counts_in_a_folder_that_is_not_tracked(stack):
    stack.write(".gitignore", "*.pin\n")
    stack.artifact("tool", inputs=["*.pin"])
    stack.commit()
    stack.write("other/new/a.c", "")
    stack.write("other/new/a.pin", "")
    assert rebuilt(stack) == ["other", "tool"]


def test_a_gitignore_that_hides_a_file_of_a_source_selects_it(stack):
    stack.tables["affected"] = {"ignore": [".gitignore"]}
    stack.commit()
    stack.write("other/local.h", "")
    stack.write(".gitignore", "local.h\n")
    assert rebuilt(stack) == ["other"]


@pytest.mark.parametrize("head", [[], ["--head", "HEAD"]])
@pytest.mark.parametrize(
    "links",
    [
        {"tool/link": "../other/inc/a.h"},
        {"tool/link": "../other"},
        {"tool/link": "../hop/a.h", "hop": "other/inc"},
        {"tool/link": "../hop/../inc", "hop": "other/inc", "tool/loop": "loop", "tool/up": "."},
        {"tool/link": "../shared", "shared/onward": "../other/inc"},
    ],
)
def test_a_link_makes_its_holder_a_reader_of_what_it_leads_to(stack, links, head):
    (stack.root / "shared").mkdir()
    for link, text in links.items():
        os.symlink(text, stack.root / link)
    stack.commit()
    stack.write("other/inc/a.h", "")
    stack.commit()
    assert rebuilt(stack, "--base", "HEAD~1", *head) == ["other", "tool"]


def test_a_link_on_the_way_to_a_source_or_an_input_counts(stack):
    os.symlink("other", stack.root / "current")
    stack.artifact("tool", source={"path": "current/inc"})
    stack.artifact("app", inputs=["current/inc/*.h"])
    stack.commit()
    assert rebuilt(stack, "--files", "other/inc/a.h") == ["app", "other", "tool"]
    assert rebuilt(stack, "--files", "other/other.txt") == ["other"]
    os.unlink(stack.root / "current")
    assert rebuilt(stack) == ["app", "tool"]


def test_a_version_stamp_follows_every_commit(stack):
    stack.artifact("other")["build"]["version_stamp"] = True
    stack.commit()
    assert rebuilt(stack) == []
    stack.commit("nothing but a message")
    assert rebuilt(stack, "--base", "HEAD~1") == ["other"]


def test_a_compiler_kept_in_a_source_selects_those_that_use_it(stack):
    stack.artifact("tool")["build"]["toolchain"] = {"cc": "other/cc"}
    stack.artifact("app")["build"]["tools"] = ["other/cc --wrapped"]
    assert rebuilt(stack, "--files", "other/cc") == ["app", "other", "tool"]


def test_a_workspace_below_the_top_of_its_repository_sees_sources_above_it(tmp_path):
    inner = Workspace(tmp_path / "top" / "stack")
    scripts(inner, "near", "idle")
    inner.artifact("far", source={"path": "../far"})
    inner.write("../far/a.c", "")
    inner.commit(folder="..")
    for file in ("near/a.c", "../far/a.c", "../elsewhere.txt"):
        inner.write(file, "edit")
    assert rebuilt(inner, folder="idle") == ["far", "near"]
    inner.commit(folder="..")
    assert rebuilt(inner, "--base", "HEAD~1", "--head", "HEAD") == ["far", "near"]


@pytest.mark.parametrize(
    "files",
    [
        ["--files", "../other/other.txt", "tool.txt"],
        ["--files", "../other/other.txt", "--files", "./gone.txt"],
        ["--files", "../other/other.txt,tool.txt"],
        ["--files", "../other", "."],
    ],
)
def test_listed_files_are_relative_to_where_the_user_stands(stack, files):
    assert rebuilt(stack, *files, folder="tool") == ["other", "tool"]


def test_files_can_come_from_stdin_as_saved_on_windows(stack, tmp_path):
    (tmp_path / "list").write_bytes(b"\xef\xbb\xbfother/a.c\r\ntool/a.c\r\n")
    with (tmp_path / "list").open() as listed:
        answer = stack.rock("affected", "--files", "-", stdin=listed).json
    assert answer["build"] == ["other", "tool"]


def test_check_ownership_lists_unowned_files_and_idle_globs(stack):
    stack.artifact("lib", inputs=["cmake/*.cmake", "cmake/*.txt"])
    stack.tables["affected"] = {"ignore": ["*.md", "/gone/"]}
    for file in ("cmake/a.cmake", "cmake/deep/b.cmake", "README.md"):
        stack.write(file, "")
    stack.commit()
    stack.write("untracked", "")
    assert in_process(stack.root, "check").json["warnings"] == []
    warnings = stack.rock("check", "--ownership").json["warnings"]
    assert [each["message"] for each in warnings] == [
        '"cmake/*.txt" matches no file',
        '"/gone/" matches no file',
        "nobody owns cmake/deep/b.cmake",
    ]
