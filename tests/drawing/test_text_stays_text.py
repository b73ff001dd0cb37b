"""Each format is read back by the program that it is for."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pygraphviz
import pytest

import support

NAMES = [
    'say "hi"',
    "</script><img src>",
    "end",
    "Größe 漢字",
    "back\\slash\\N\\",
    "&amp; #35; %% $$x$$",
    "`_a_ **b**`",
    "a --> b]",
    "direction TB",
    "__proto__",
]
GROUP = 'g"<b>&lt;\\'
DESCRIPTION = '</script><!-- "quoted" \\ \x1b[31m\nsecond line é'
MERMAID = Path(__file__).with_name("node_modules") / "mermaid" / "dist" / "mermaid.min.js"


@pytest.fixture
def drawn(workspace):
    workspace.tables["artifact_groups"] = {GROUP: {}}
    for index, name in enumerate(NAMES):
        edges = {"artifact_deps": NAMES[:index][-2:], "runtime_deps": NAMES[:index][-3::2]}
        edges["build"] = {"commands": ["true"]}
        workspace.artifact(name, description=DESCRIPTION, artifact_group=GROUP, **edges)
    workspace.artifact("end", type="target-specific")

    def draw(file, *options):
        workspace.plain("graph", "--cluster", "group", "-o", file, *options)
        return workspace.root / file

    return draw


def texts(svg):
    return {each.text for each in ElementTree.fromstring(svg).iterfind(".//{*}text")}


def test_the_tree_and_json_keep_names(drawn):
    tree = drawn("g.txt").read_text()
    assert all(f"{name} [{GROUP}]" in tree for name in NAMES)
    nodes = json.loads(drawn("g.json").read_text())["nodes"]
    assert {(n["name"], n["description"]) for n in nodes} == {(n, DESCRIPTION) for n in NAMES}


def test_graphviz_draws_the_names_from_the_dot(drawn):
    graph = pygraphviz.AGraph(str(drawn("g.dot")))
    assert texts(graph.draw(format="svg", prog="dot")) == {GROUP, *NAMES}
    assert {edge.attr["style"] for edge in graph.edges()} >= {"", "dotted"}


def test_the_svg_is_well_formed_and_holds_the_names(drawn):
    assert texts(drawn("g.svg").read_bytes()) >= {GROUP, *NAMES}


def test_mermaid_draws_the_names_and_marks(drawn, workspace, page):
    if not MERMAID.is_file():
        support.unavailable(
            "npm install --prefix tests/drawing --no-save --no-package-lock mermaid@11"
        )
    workspace.commit()
    workspace.artifact("new", artifact_deps=["end"], runtime_deps=[])
    page.add_script_tag(path=MERMAID)
    page.evaluate(
        "async (text) => { document.body.innerHTML = (await mermaid.render('m', text)).svg }",
        drawn("g.mmd", "--diff", "HEAD").read_text(),
    )
    assert set(page.locator(".nodeLabel").all_text_contents()) == {GROUP, *NAMES, "+ new"}
    assert page.locator(".node.added").all_text_contents() == ["+ new"]


def test_the_page_shows_names_and_descriptions_as_written(drawn, page):
    page.goto(drawn("g.html").as_uri())
    assert set(page.locator("#scene text").all_text_contents()) == {GROUP, *NAMES}
    for name in ("__proto__", "</script><img src>"):
        page.fill("#search", name)
        page.keyboard.press("Enter")
        page.reload()
        assert page.text_content("#panel h2") == name
        assert page.text_content("#panel h2 + p") == DESCRIPTION
    assert page.text_content("#panel code") == "rock build --only '</script><img src>'"
