"""Bases, shallow clones, submodules, and a component's own repository."""

import shutil

import pytest

from support.changes import add_submodule, affected, in_process, rebuilt, scripts
from support.workspace import Workspace


@pytest.fixture
def stack(workspace):
    scripts(workspace, "a", "b", "c", "d")
    workspace.commit()
    return workspace


def edit(stack, name, folder="."):
    stack.append(f"{folder}/{name}/{name}.txt", "edit\n")
    return stack.commit(f"edit {name}", folder)


def clone(stack, *options):
    root = stack.root.with_name("clone")
    stack.git("clone", "-q", *options, stack.root.as_uri(), root)
    return Workspace(root)


@pytest.fixture
def topic(stack):
    """The branch topic edits a and b, and main has since edited c."""
    stack.git("checkout", "-qb", "topic")
    edit(stack, "a"), edit(stack, "b")
    stack.git("checkout", "-q", "main")
    edit(stack, "c")
    stack.git("checkout", "-q", "topic")
    return stack


def test_only_the_topic_counts_with_what_was_edited_in_its_merge(topic):
    assert rebuilt(topic) == ["a", "b"]
    topic.git("merge", "-q", "--no-commit", "main")
    edit(topic, "d")
    assert rebuilt(topic, "--base", "main", "--head", "topic") == ["a", "b", "d"]


def test_a_merge_that_stopped_at_a_conflict_is_answered(topic):
    topic.append("c/c.txt", "another edit\n")
    topic.commit()
    with pytest.raises(AssertionError):
        topic.git("merge", "main")
    assert rebuilt(topic, "--base", "HEAD") == ["c"]


def test_a_common_ancestor_in_a_shallow_clone_is_not_trusted(stack):
    """Both branches merge the first commit again, and the topic undoes what they have in common."""
    first = stack.git("rev-parse", "HEAD")
    true_base = edit(stack, "a")
    for branch, start in (("main", None), ("topic", true_base)):
        if start:
            stack.git("checkout", "-qb", branch, start)
            stack.git("checkout", first, "--", "a")
        for number in range(3):
            stack.commit(f"{branch} {number}")
        merge = stack.git("commit-tree", "HEAD^{tree}", "-p", "HEAD", "-p", first, "-m", branch)
        stack.git("reset", "-q", merge)
    shallow = clone(stack, "--depth=2", "--no-single-branch")
    assert shallow.git("merge-base", "origin/main", "HEAD") == first

    url = shallow.git("remote", "get-url", "origin")
    shallow.git("remote", "set-url", "origin", f"{url}-gone")
    assert affected(shallow)["everything"]
    shallow.git("remote", "set-url", "origin", url)
    answer = affected(shallow)
    assert (answer["base"], answer["build"]) == (true_base, ["a"])


@pytest.mark.parametrize("base", ["main", "origin/main", "HEAD~2", "id", "short id"])
def test_a_base_that_a_shallow_clone_lacks_is_fetched_and_no_ref_moves(topic, base):
    ids = {"id": topic.git("rev-parse", "main"), "short id": topic.git("rev-parse", "main~")[:9]}
    shallow = clone(topic, "--depth=1")
    refs = shallow.git("for-each-ref")
    assert rebuilt(shallow, "--base", ids.get(base, base)) == ["a", "b"]
    assert shallow.git("for-each-ref") == refs


def test_the_default_base_of_a_one_branch_clone_is_the_remotes_main_branch(topic):
    topic.git("checkout", "-q", "main")
    assert rebuilt(clone(topic, "--depth=1", "--branch=topic")) == ["a", "b"]


def test_a_clone_of_a_checked_out_topic_is_not_compared_with_itself(topic):
    assert rebuilt(clone(topic)) == ["a", "b"]


def test_a_base_that_cannot_be_fetched_selects_everything_and_says_why(topic):
    shallow = clone(topic, "--depth=1")
    shutil.rmtree(topic.root)
    answer = affected(shallow, "--base", "main")
    assert (answer["everything"], answer["build"]) == (True, ["a", "b", "c", "d"])
    assert "shallow" in answer["notes"][0]


@pytest.mark.parametrize("base", ["0" * 40, "1" * 40, "unrelated"])
def test_a_base_that_is_lost_or_unrelated_selects_everything(stack, base):
    stack.git("branch", "unrelated", stack.git("commit-tree", "HEAD^{tree}", "-m", "x"))
    assert affected(stack, "--base", base)["everything"]


def test_a_detached_head_finds_main_on_the_remote(topic):
    topic.git("checkout", "-q", "main")
    detached = clone(topic)
    detached.git("checkout", "-q", "--detach", "origin/topic")
    detached.git("branch", "-qD", "main")
    detached.git("remote", "set-head", "origin", "--delete")
    assert rebuilt(detached) == rebuilt(detached, "--base", "main") == ["a", "b"]


@pytest.mark.parametrize("depth", [[], ["--depth=1"]])
def test_a_misspelt_base_is_an_error(stack, depth):
    edit(stack, "a")
    run = in_process(clone(stack, *depth).root, "affected", "--base", "mian", code=2)
    assert 'did you mean "main"' in run.stderr


@pytest.mark.parametrize("given", [["--base", ""], ["--head", "nope"], ["--base=--all"], ["a"]])
def test_bad_usage_is_never_an_empty_answer(stack, given):
    assert "rror" in in_process(stack.root, "affected", *given, code=2).stderr


def test_without_a_repository_the_remedy_is_named(workspace):
    workspace.script("a")
    assert "--files" in workspace.plain("affected", code=2).stderr


def test_the_answer_names_the_two_commits(stack):
    first, second = stack.git("rev-parse", "HEAD"), edit(stack, "a")
    answer = affected(stack, "--base", first)
    assert (answer["base"], answer["head"]) == (first, second)
    text = stack.plain("affected", "--head", "main").stdout
    assert text == f"From {second[:12]} to {second[:12]} (the same commit)\nNothing is affected.\n"


@pytest.fixture
def mono(stack):
    """The submodule mono holds two projects, and the submodule deep with a third."""
    add_submodule(stack, "deep", ["z/z.txt"], into="mono")
    add_submodule(stack, "mono", ["x/x.txt", "y/y.txt"])
    for name, path in {"x": "mono/x", "y": "mono/y", "z": "mono/deep/z"}.items():
        stack.artifact(name, source={"path": path})
    stack.commit()
    return stack


def test_a_bump_is_opened_up_into_its_files(mono):
    old, new = mono.git("rev-parse", "HEAD:mono"), edit(mono, "x", "mono")
    assert rebuilt(mono) == ["x"]
    mono.commit()
    answer = affected(mono, "--base", "HEAD~1", "--head", "HEAD")
    assert answer["build"] == ["x"]
    assert answer["bumps"] == [
        {"path": "mono", "old": old, "new": new, "opened": True, "backwards": False}
    ]


def test_an_edit_or_bump_two_submodules_down_selects_its_owner(mono):
    mono.write("mono/deep/z/untracked", "")
    assert rebuilt(mono) == ["z"]
    for folder in ("mono/deep", "mono", "."):
        mono.commit(folder=folder)
        assert rebuilt(mono, "--base", "HEAD~1" if folder == "." else "HEAD") == ["z"]
    assert rebuilt(mono, "--base", "HEAD~1", "--head", "HEAD") == ["z"]


def test_a_bump_counts_though_the_submodule_was_not_updated_or_is_set_to_be_ignored(mono):
    edit(mono, "x", "mono")
    mono.commit()
    mono.git("checkout", "-q", "HEAD~1", folder="mono")
    mono.git("config", "submodule.mono.ignore", "all")
    assert rebuilt(mono, "--base", "HEAD~1") == ["x"]


def test_a_bump_whose_commits_are_not_at_hand_selects_all_that_it_feeds(mono):
    edit(mono, "x", "mono")
    mono.commit()
    answer = affected(clone(mono), "--base", "HEAD~1")
    assert (answer["build"], answer["bumps"][0]["opened"]) == (["x", "y", "z"], False)


def test_a_bump_backwards_is_warned_of(mono):
    edit(mono, "x", "mono")
    mono.commit()
    mono.git("checkout", "-q", "HEAD~1", folder="mono")
    run = mono.plain("affected")
    assert "warning: the submodule mono moves backwards" in run.stderr
    assert "Submodule mono: " in run.stdout


@pytest.fixture
def component(tmp_path):
    """A fork of the repository mono, in a folder with another name."""
    fork = Workspace(tmp_path / "mine")
    for file in ("x/x.txt", "y/y.txt", "common/common.txt"):
        fork.write(file, "")
    fork.commit()
    fork.git("remote", "add", "origin", "git@example.invalid:someone/Mono.git")
    return fork


def test_a_components_repository_is_found_by_a_pinned_source(stack, component):
    pin = {"git": "https://example.invalid/org/mono", "commit": "0" * 40}
    stack.artifact("x", source={**pin, "subdir": "x", "include": ["common/"]})
    stack.artifact("y", source={**pin, "subdir": "y"})
    stack.artifact("a", artifact_deps=["y"])
    stack.save()
    there = ["--topology", stack.root / "BUILD_TOPOLOGY.toml"]
    component.append("y/y.txt", "edit")
    assert rebuilt(component, *there) == ["a", "y"]
    assert rebuilt(component, *there, "--files", "common/common.txt") == ["x"]
    assert rebuilt(component, *there, "--files", "unknown") == ["a", "x", "y"]


def test_a_components_repository_is_found_by_its_submodule(mono, component):
    component.append("x/x.txt", "edit")
    assert rebuilt(component, "--topology", mono.root) == ["x"]


def test_a_repository_that_the_topology_does_not_name_selects_everything(stack, component):
    assert affected(component, "--topology", stack.root)["everything"]
    assert rebuilt(component, "--topology", stack.root, "--files", "a/a.txt") == ["a"]


def test_the_commits_that_a_shallow_submodule_lacks_are_fetched(mono):
    """With a link from y to x that only the fetched head has."""
    (mono.root / "mono/y/link").symlink_to("../x/x.txt")
    mono.commit(folder="mono"), mono.commit()
    edit(mono, "x", "mono"), mono.commit()
    mono.commit("ahead", "mono"), mono.commit()
    shallow = clone(mono)
    shallow.git("clone", "-q", "--depth=1", (mono.root / "mono").as_uri(), "mono")
    refs = shallow.git("for-each-ref", folder="mono")

    answer = affected(shallow, "--base", "HEAD~2", "--head", "HEAD~1")

    assert (answer["build"], answer["bumps"][0]["opened"]) == (["x", "y"], True)
    assert shallow.git("for-each-ref", folder="mono") == refs
    shallow.git("remote", "set-url", "origin", mono.root / "gone", folder="mono")
    assert not affected(shallow, "--base", "HEAD~3")["bumps"][0]["opened"]


@pytest.mark.parametrize("staged", [False, True])
@pytest.mark.parametrize(
    ("attribute", "setting", "content"),
    [
        ("text=auto", "core.fileMode=true", b"a\r\n"),
        ("-diff", "core.autocrlf=input", b"a\r\n"),
        ("-diff", "core.autocrlf=true", b"a\n"),
        ("eol=crlf", "core.fileMode=true", b"a\n"),
        ("filter=lower", "filter.lower.clean=tr A a", b"A\n"),
        ("-diff", "core.fileMode=false", None),
    ],
)
def test_an_edit_that_git_status_hides_counts(stack, attribute, setting, content, staged):
    stack.write(".gitattributes", f"*.txt {attribute}\n")
    stack.git("config", *setting.split("="))
    stack.commit()
    stack.git("rm", "-qrf", ".")
    stack.git("reset", "-q", "--hard")
    assert rebuilt(stack) == []

    stack.write("a/a.txt", content or b"a\n", executable=not content)
    if staged:
        stack.git("add", "a")

    assert rebuilt(stack) == ["a"]


def test_a_new_file_counts_though_git_ignores_case(stack):
    stack.git("config", "core.ignoreCase", "true")
    stack.write("a/A.txt", "new\n")

    assert rebuilt(stack) == ["a"]


def test_a_listed_path_through_a_linked_folder_is_the_real_file(stack):
    (stack.root / "a/include").symlink_to("../b")
    (stack.root / "alias").symlink_to("c")

    assert rebuilt(stack, "--files", "a/include/b.txt") == ["a", "b"]
    assert rebuilt(stack, "--files", "alias/c.txt") == ["c"]
    assert rebuilt(stack, "--files", "a/include/../d/d.txt") == ["d"]


def test_a_long_chain_keeps_its_ends_so_that_the_answer_is_not_quadratic(workspace):
    workspace.script("n0")
    for number in range(1, 200):
        workspace.artifact(f"n{number}", artifact_deps=[f"n{number - 1}"])

    reasons = affected(workspace, "--why", "--files", "n0/n0.txt")["reasons"]

    assert [len(reasons[f"n{n}"]["chain"]) for n in (0, 49, 50, 199)] == [1, 50, 50, 50]
    assert reasons["n49"]["chain"][1] == "n1 is built against n0"
    assert reasons["n199"]["chain"][:3] == [
        "n0 reads n0/n0.txt in its source",
        "(151 more links)",
        "n152 is built against n151",
    ]
