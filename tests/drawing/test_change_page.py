"""The graph page says what `rock affected` says, about a real change and an imagined one."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import topology
from support.browser import in_each_browser
from support.changes import copy_therock, in_process
from support.forked import forked_rock
from support.pages import box, open_graph, shown
from support.workspace import Workspace
from tasks.vcs.impact import impact_of_each_edit
from topology.graph.options import choose

WHAT_IF = """(name) => {
  location.hash = new URLSearchParams({ select: name, change: 1 });
  dispatchEvent(new PopStateEvent("popstate"));
  for (const more of document.querySelectorAll("#change .chips button:not([class])")) more.click();
  const listed = (css) => [...document.querySelectorAll(css)].map((e) => e.textContent).sort();
  return [listed("#change .rebuilt"), listed("#change .chips button")];
}"""
FIRST_MATCHES = """(all) => all.map((typed) => {
  const search = document.getElementById("search");
  search.value = typed;
  search.dispatchEvent(new Event("input"));
  return document.querySelector("#matches code")?.textContent;
})"""


@pytest.fixture(scope="module")
def therock(tmp_path_factory):
    """TheRock's checkout, and for each artifact a path `edit/NAME` that it alone is built from."""
    workspace = Workspace(tmp_path_factory.mktemp("change") / "workspace")
    copy_therock(workspace)
    names = [each["name"] for each in in_process(workspace.root, "list").json["artifacts"]]
    rules = (f'[[affected.rules]]\npaths = ["/edit/{n}"]\nbuild = ["{n}"]\n' for n in names)
    workspace.write("rock.toml", "".join(rules))
    workspace.plain("graph", "-o", "graph.html")
    return workspace.root, names


def test_what_if_equals_rock_affected_for_every_artifact_of_therock(therock, page):
    root, names = therock
    page.goto((root / "graph.html").as_uri())
    counts = {}
    for name in names:
        expected = in_process(root, "affected", "--files", f"edit/{name}").json
        assert expected["owners"] == [name]
        assert page.evaluate(WHAT_IF, name) == [expected["build"], expected["test"]], name
        counts[name] = len(expected["build"])
        tiles = f"{counts[name]}to rebuild{len(expected['test'])}to test"
        assert page.text_content("#change .tiles") == tiles
    assert [counts[name] for name in ("prim", "rand", "core-runtime")] == [10, 16, 43]
    assert "consumer graph" in page.inner_text("#change")


def test_a_file_that_only_retests_marks_nothing_as_changed(therock, page):
    files = ("--files", "rocm-libraries/projects/rocprim/x.cpp", "build_tools/setup_venv.py")
    nodes = in_process(therock[0], "graph", *files).json["nodes"]
    open_graph(page, Workspace(therock[0]), *files, file="change.html")
    for mark, count in (("changed", 1), ("rebuilt", 9)):
        assert shown(page, f".{mark}") == {each["name"] for each in nodes if each["mark"] == mark}
        assert len(shown(page, f".{mark}")) == count
    assert shown(page, ".changed") == {"prim"}


def test_the_search_finds_every_name_that_only_takes_and_groups(therock, page):
    root, names = therock
    loaded = topology.load(root / "BUILD_TOPOLOGY.toml")
    members = json.loads((root / "build_tools/artifact_subprojects.json").read_text())
    mappings = json.loads((root / "build_tools/project_mappings.json").read_text())
    spellings = {*names, *mappings["rocm_systems_projects"]}.union(
        *members.values(), *((*a.aliases, *a.split_databases) for a in loaded.artifacts.values())
    )
    meant = {each: loaded.names.matches(each) for each in spellings}
    meant = {each: found[0] for each, found in meant.items() if set(found) & set(names)}
    assert meant.keys() >= {"rocblas", "rocPRIM", "clr", "ROCR-Runtime"}
    page.goto((root / "graph.html").as_uri())

    found = page.evaluate(FIRST_MATCHES, [each.upper() for each in meant])
    assert dict(zip(meant, found, strict=True)) == meant

    page.fill("#search", "ML_Libs")
    page.keyboard.press("Enter")
    assert shown(page, ".selected") == {"ml-libs"}
    assert "miopen" in page.inner_text("#panel")


NAMES = "abcdef"
_some = st.lists(st.sampled_from(NAMES), max_size=2, unique=True)


@settings(max_examples=15)
@given(st.lists(st.tuples(_some, _some, _some, st.integers(0, 9)), min_size=6, max_size=6))
def test_all_edits_at_once_equal_each_edit_alone(tmp_path_factory, shapes):
    workspace = Workspace(tmp_path_factory.mktemp("edits") / "workspace")
    for name, (build, runtime, test, dice) in zip(NAMES, shapes, strict=True):
        workspace.script(
            name,
            artifact_deps=[each for each in build if each < name],
            runtime_deps=[each for each in runtime if each != name],
            test_artifacts=[each for each in test if each != name],
            build={"version_stamp": dice == 9},
        )
    workspace.save()
    file = workspace.root / "BUILD_TOPOLOGY.toml"
    loaded = topology.load(file)
    edits = impact_of_each_edit(file, loaded, choose(loaded), None, NAMES)
    for index, name in enumerate(NAMES):
        alone = in_process(workspace.root, "affected", "--files", f"{name}/{name}.txt").json
        assert [n for n in NAMES if edits.build[n] >> index & 1] == alone["build"]
        assert [n for n in NAMES if edits.test[n] >> index & 1] == alone["test"]


def colour(page, selector, part):
    return page.eval_on_selector(selector, f"e => getComputedStyle(e).{part}")


@in_each_browser
def test_a_change_names_its_ends_and_files_and_the_chain_to_each_mark(stack, page):
    base = stack.commit()
    stack.append("headers/headers.txt", "more\n")
    head = stack.commit()
    change = ("--base", base, "--head", head)
    open_graph(page, stack, *change)

    summary = f"3 artifacts to rebuild, 1 only to test. From {base[:12]} to {head[:12]}"
    assert page.inner_text("#summary") == summary
    assert page.locator("#files code").all_inner_texts() == ["headers/headers.txt"]
    mark_colours = {colour(page, f"#scene .{m} .tint", "fill") for m in ("changed", "rebuilt")}
    reasons = forked_rock(stack, "affected", "--why", *change).json["reasons"]
    assert shown(page, ".marked") == reasons.keys()
    box(page, "zlib").click()
    assert page.inner_text("#mark") == "This change does not affect it."
    for name in ("manual", "app", "headers", "lib"):
        box(page, name).click()
        assert page.locator("#why li").all_inner_texts() == reasons[name]["chain"]
        assert page.inner_text("#why code") == "headers/headers.txt"

    assert page.locator("#scene .arrow.chain").count() == 1
    assert colour(page, '[data-name="app"] .tint', "fill") in mark_colours
    selection = {colour(page, f"#scene .box.{s} rect", "stroke") for s in ("needs", "needed")}
    assert len(selection - mark_colours) == 2


@in_each_browser
def test_an_empty_change_says_that_nothing_is_affected(stack, page):
    head = stack.commit()[:12]
    open_graph(page, stack, "--affected", "--base", "HEAD")
    assert page.inner_text("#summary").startswith(f"Nothing is affected. From {head} to {head}")
    assert "0 changed files" in page.text_content("#overview")
    assert shown(page, ".marked") == set()


@in_each_browser
def test_a_diff_says_what_differs_in_each_table(stack, page):
    base = stack.commit()[:12]
    del stack.tables["artifacts"]["manual"]
    stack.script("fresh")
    stack.artifact("plugin", artifact_deps=["fresh"], runtime_deps=[])
    stack.artifact("lib", artifact_deps=["zlib"])
    open_graph(page, stack, "--diff", "HEAD")

    assert f"1 added, 1 removed, 2 changed. From {base}" in page.inner_text("#summary")
    assert page.inner_text("#files") == "BUILD_TOPOLOGY.toml"
    why = {"manual": "is removed", "fresh": "is new"}
    why["plugin"] = "has a change in artifact_deps (adds fresh)"
    why["lib"] = "has a change in artifact_deps (drops headers)"
    for name, text in why.items():
        box(page, name).click()
        assert page.inner_text("#why li").startswith(f"{name} {text}")
    assert page.locator("#scene .arrow.added").count() == 1
    assert (shown(page, ".needs"), page.locator("#scene .arrow.removed").count()) == ({"zlib"}, 1)
    page.keyboard.press("f")
    assert shown(page) == {"lib", "zlib", "app"}


def test_a_file_that_nobody_owns_is_named_as_the_cause(stack, page):
    stack.write("<b>stray", "")
    open_graph(page, stack, "--files", "<b>stray", "--only", "lib")
    assert "everything is selected because nobody owns <b>stray" in page.inner_text("#overview")
    assert page.locator("#overview .rebuilt").count() == 6
