from itertools import combinations

import pytest

import support
from support.pages import box, open_graph, shown
from support.workspace import Workspace


@pytest.fixture(scope="module")
def therock(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("page") / "workspace")
    file = support.therock_data() / "checkout" / "BUILD_TOPOLOGY.toml"
    workspace.plain("graph", "--topology", file, "-o", "graph.html")

    def artifacts(*options):
        nodes = workspace.rock("graph", "--topology", file, *options).json["nodes"]
        return {node["name"] for node in nodes}

    return (workspace.root / "graph.html").as_uri(), artifacts


def test_a_click_lights_up_dependencies_and_dependents(therock, page):
    url, artifacts = therock
    page.goto(url)
    box(page, "blas").click()
    assert shown(page, ".needs") == artifacts("--only", "blas") - {"blas"}
    assert shown(page, ".needed") == artifacts("--dependents", "blas") - {"blas"}


def test_no_command_is_offered_for_what_rock_cannot_build(stack, page):
    stack.tables["artifacts"]["zlib"] = {}
    open_graph(page, stack)
    for name, why in {"zlib": "it has no source", "app": "it needs zlib, which has no"}.items():
        box(page, name).click()
        assert page.locator("#panel .command").count() == 0
        assert why in page.inner_text("#panel .note")
    box(page, "plugin").click()
    assert page.inner_text("#panel .command code") == "rock build --only plugin"


def test_search_ignores_case_and_separators_and_reaches_into_a_collapsed_group(therock, page):
    page.goto(therock[0] + "#view=groups")
    page.keyboard.press("/")
    page.keyboard.type("ComposableK")
    assert shown(page, ".match") == {"math-libs"}
    page.keyboard.press("Enter")
    assert shown(page, ".selected") == {"composable-kernel"}
    for typed in ("core runtime", "runtime core"):
        page.fill("#search", typed)
        assert page.inner_text("#matches code") == "core-runtime"


def test_groups_collapse_and_open_and_back_undoes_it(therock, page):
    page.goto(therock[0])
    page.select_option("#view", "by-group")
    page.click('[data-frame="math-libs"]')
    collapsed = shown(page)
    assert collapsed == therock[1]("--collapse", "group")
    box(page, "ml-libs").dblclick()
    assert "miopen" in shown(page, ".member")
    assert "blas" in shown(page, ":not(.member, .dim)")
    page.go_back()
    assert shown(page) == collapsed


@pytest.mark.parametrize(
    ("view", "name"), [("view=groups&open=math-libs", "blas"), ("focus=rand", "core-hip")]
)
def test_a_part_of_the_graph_highlights_what_the_whole_does(therock, page, view, name):
    url, artifacts = therock
    page.goto(f"{url}#{view}&select={name}")
    drawn = artifacts() if "open" in view else shown(page)
    assert shown(page, ".needs") == artifacts("--only", name) - {name} & drawn
    assert shown(page, ".needed") == artifacts("--dependents", name) - {name} & drawn


@pytest.mark.parametrize(
    "view", ["", "view=by-group", "view=by-stage", "view=stages", "focus=blas"]
)
def test_labels_fit_their_boxes_and_the_window_and_never_overlap(therock, page, view):
    page.goto(f"{therock[0]}#{view}")

    def places(selector):
        return page.eval_on_selector_all(
            selector, "all => all.map(e => e.getBoundingClientRect().toJSON())"
        )

    def inside(a, b):
        return (
            b["left"] <= a["left"] < a["right"] <= b["right"]
            and b["top"] <= a["top"] < a["bottom"] <= b["bottom"]
        )

    def apart(a, b):
        return any(
            p["right"] <= q["left"] or p["bottom"] <= q["top"] + 1 for p, q in ((a, b), (b, a))
        )

    boxes, (canvas,) = places("#scene .tint"), places("#canvas")
    assert len(boxes) > 5
    assert all(inside(*pair) for pair in zip(places("#scene .box text"), boxes, strict=True))
    assert all(inside(each, canvas) for each in boxes)
    assert all(apart(*pair) for pair in combinations(boxes + places(".frame text"), 2))


def test_the_url_restores_the_view(stack, page):
    open_graph(page, stack)
    box(page, "lib").click()
    page.check("#implied")
    page.click("#theme")
    before = box(page, "lib").bounding_box()
    page.mouse.move(300, 200)
    page.mouse.down()
    page.mouse.move(360, 240)
    page.mouse.up()
    assert box(page, "lib").bounding_box()["x"] == pytest.approx(before["x"] + 60, abs=1)
    page.keyboard.press("+")
    page.wait_for_url(lambda url: "1.625" in url)
    before = box(page, "lib").bounding_box()

    page.reload()

    assert box(page, "lib").bounding_box() == pytest.approx(before, abs=2)
    assert shown(page, ".selected") == {"lib"}
    assert page.locator("#scene .arrow.implied").count() == 1
    assert page.evaluate("getComputedStyle(document.body).colorScheme") == "dark"


def test_the_keyboard_alone_finds_by_alias_walks_and_focuses(stack, page):
    open_graph(page, stack)
    for key in ("/", *"addon", "Enter", "ArrowLeft"):
        page.keyboard.press(key)
    assert shown(page, ".selected") == {"app"}
    page.keyboard.press("f")
    assert "manual" not in shown(page)
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")
    assert "manual" in shown(page)


def test_what_if_agrees_with_rock_affected_even_beyond_the_picture(stack, page):
    open_graph(page, stack, "--only", "lib,plugin")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("w")
    for name in ("headers", "plugin", "zlib"):
        box(page, name).click()
        expected = stack.rock("affected", "--files", f"{name}/{name}.txt").json
        assert sorted(page.locator("#change .rebuilt").all_inner_texts()) == expected["build"]
        assert sorted(page.locator("#change button").all_inner_texts()) == expected["test"]


def test_the_panel_tells_source_recipe_and_suites_but_no_credentials(workspace, page):
    source = {"url": "https://me:secret@example.invalid/z.tar.gz?key=secret", "sha256": "0" * 64}
    suite = {"runner": "ctest", "shards": 2}
    build = {"system": "cmake", "options": {"FAST": "yes"}}
    workspace.artifact("z", source=source, build=build, tests={"unit": suite})
    open_graph(page, workspace, "--target", "gfx942")
    box(page, "z").click()
    panel = page.inner_text("#panel")
    for fact in (
        "z.tar.gz",
        "cmake\nFAST=yes",
        "unit (ctest, 2 shards)",
        "--only z --target gfx942",
    ):
        assert fact in panel
    assert "secret" not in page.content()


def test_a_removed_artifact_can_be_chosen_and_a_stale_url_does_no_harm(stack, page):
    stack.commit()
    del stack.tables["artifacts"]["manual"]
    open_graph(page, stack, "--diff", "HEAD")
    page.goto(page.url.partition("#")[0] + "#view=gone&select=gone&focus=gone&open=gone&at=1,x")
    assert shown(page, ".removed") == {"manual"}
    box(page, "manual").click()
    page.keyboard.press("w")
    assert "removed" in page.inner_text("#panel")


def scale(page):
    return page.evaluate("document.getElementById('scene').getCTM().a")


def test_a_neighbour_of_an_opened_group_is_described_like_any_artifact(therock, page):
    page.goto(therock[0] + "#select=blas")
    plain = page.inner_text("#panel")
    page.goto(therock[0] + "#view=groups&open=ml-libs")
    box(page, "blas").click()
    assert page.inner_text("#panel") == plain


def test_neither_a_link_nor_back_changes_the_zoom(therock, page):
    page.set_viewport_size({"width": 1050, "height": 700})
    page.goto(therock[0])
    fitted = scale(page)
    assert fitted < 0.5
    box(page, "blas").click()
    page.reload()
    assert scale(page) == pytest.approx(fitted)
    page.keyboard.press("+")
    box(page, "rand").click()
    page.go_back()
    assert shown(page, ".selected") == {"blas"}
    assert scale(page) == pytest.approx(1.3 * fitted, rel=0.001)


def test_on_a_phone_names_can_be_read_and_the_panel_starts_at_its_top(therock, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(therock[0] + "#select=core-hip")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    label = box(page, "core-hip").locator("text")
    assert label.bounding_box()["height"] > 10
    page.click("#fit")
    assert label.is_visible()
    page.locator("#neededBy button").last.click()
    assert page.inner_text("#panel h2") != "core-hip"
    assert page.evaluate("document.getElementById('panel').scrollTop") == 0


def test_the_panel_lists_all_that_it_counts_and_arrow_keys_stay_among_its_chips(therock, page):
    url, artifacts = therock
    page.goto(url + "#select=blas")
    for section, option in (("#needs", "--only"), ("#neededBy", "--dependents")):
        listed = page.locator(f"{section} button").all_inner_texts()
        assert sorted(listed) == sorted(artifacts(option, "blas") - {"blas"})
        assert f"{len(listed)} in all" in page.text_content(section)
    first, second, *_ = page.locator("#needs button").all()
    first.press("ArrowRight")
    assert second.evaluate("e => e === document.activeElement")
    assert shown(page, ".selected") == {"blas"}
