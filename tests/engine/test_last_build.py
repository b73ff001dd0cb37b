"""An edit pays for the units that it reaches, and the others get the answer of a full check."""

import pytest

from support.forked import forked_rock
from tasks.fs.files import remove


@pytest.fixture
def stack(workspace):
    workspace.script("base")
    workspace.script("left", artifact_deps=["base"])
    workspace.script("right", artifact_deps=["base"], build={"pass_env": ["FLAVOUR"]})
    workspace.script("top", artifact_deps=["left"])
    workspace.script("apart")
    for _ in range(2):
        forked_rock(workspace, "build")
    return workspace


def build(workspace):
    """The run, and the artifacts whose key it computed."""
    keyed = workspace.root.with_name("keyed")
    keyed.write_text("")

    def spy():
        from tasks.build.inputs import InputScanner

        real = InputScanner.key

        def key(self, unit, results):
            with keyed.open("a") as file:
                print(unit.name, file=file)
            return real(self, unit, results)

        InputScanner.key = key

    return forked_rock(workspace, "build", before=spy), set(keyed.read_text().split())


def summary(run):
    return [(step["artifact"], step["key"], step["digest"]) for step in run.json["steps"]]


def test_only_reached_units_and_their_dependencies_are_checked(stack):
    for name, checked in [("left", {"base", "left", "top"}), ("apart", {"apart"})] * 2:
        stack.append(f"{name}/{name}.txt", "more\n")
        run, keyed = build(stack)
        assert (run.status(name), keyed) == ("built", checked)
        assert summary(run) == summary(forked_rock(stack, "build", "--dry-run"))
    assert build(stack)[1] == set()


def test_what_a_skipped_unit_depends_on_is_still_watched(stack):
    stack.append("apart/apart.txt", "more\n")
    assert "right" not in build(stack)[1]
    stack.env["FLAVOUR"] = "other"
    assert build(stack)[0].status("right") == "built"

    stack.append("apart/apart.txt", "more\n")
    assert "top" not in build(stack)[1]
    remove(stack.root / ".rock/v1/units/top/default+generic/tree/top.txt")
    stack.append("right/right.txt", "more\n")
    run = build(stack)[0]
    assert (run.status("top"), run.status("right")) == ("cached", "built")

    stack.artifact("top")["build"]["commands"] = ["true"]
    stack.append("apart/apart.txt", "more\n")
    assert build(stack)[0].status("top") == "built"


def test_a_failed_unit_is_not_taken_for_up_to_date(stack):
    stack.script("top", '! grep -q bad "$ROCK_SOURCE/top.txt"', artifact_deps=["left"])
    forked_rock(stack, "build")
    stack.write("top/top.txt", "bad\n")
    for _ in range(2):
        stack.append("apart/apart.txt", "more\n")
        assert build(stack)[0].status("top") == "failed"


def test_a_lost_tree_that_is_rebuilt_differently_reaches_skipped_units(workspace):
    workspace.script("tool", 'date +%N > "$ROCK_INSTALL/stamp"')
    for name in ("one", "two"):
        copy = 'cp "$ROCK_PREFIX/stamp" "$ROCK_SOURCE"/* "$ROCK_INSTALL"'
        workspace.script(name, copy, artifact_deps=["tool"], runtime_deps=[])
    arguments = ("build", "--only", "one,two")
    for _ in range(2):
        forked_rock(workspace, *arguments)
    for lost in (workspace.store, workspace.root / ".rock/v1/units/tool/default+generic/tree"):
        remove(lost)
    workspace.append("one/one.txt", "more\n")
    assert set(forked_rock(workspace, *arguments).statuses.values()) == {"built"}
