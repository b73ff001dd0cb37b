"""`affected` agrees with the keys, for random stacks and random edits."""

import os
import shutil
from contextlib import suppress

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import topology
from support.changes import affected
from support.workspace import Workspace
from tasks.build.inputs import InputScanner
from tasks.cache.results import Result
from tasks.cache.store import Store
from tasks.sources.prepare import Sources
from tasks.statcache.cache import StatCache
from tasks.test.keys import SuiteKeys
from tasks.workspace.workspace import Workspace as Selected
from topology.graph.options import choose
from topology.graph.selection import select
from topology.graph.units import walk
from topology.testing.plan import plan_suites

NAMES = ["a", "b", "c", "d", "e"]
FOLDERS = ["hip", "hipblas", "hip/tools", "x", "y"]
FILES = [f"{folder}/{name}" for folder in (*FOLDERS, "cmake") for name in ("f.c", "n.md")]
GLOBS = ["cmake/**", "!cmake/*.md", "*.md", "/hip/f.c", "x/", "hip/*/f.c", "via/f.c"]
LINKS = ["via", "x/link", "hip/tools/link", "cmake/link"]

files = st.sampled_from(FILES)
globs = st.lists(st.sampled_from(GLOBS), max_size=2, unique=True)
excluded = st.lists(st.sampled_from(["*.md", "tools/", "*", "!f.c", "link", "/f.c"]), max_size=2)
links = st.tuples(st.sampled_from(LINKS), st.sampled_from([*FILES, *FOLDERS, *LINKS, "x/new"]))
suites = st.fixed_dictionaries(
    {"command": st.sampled_from(["true", "ls $ROCK_SOURCE"]), "inputs": globs},
    optional={"tree": st.just("build"), "expected_failures": st.just([{"reason": "known"}])},
)


def fields(name):
    """Build edges go to earlier names. Runtime edges go anywhere, and so form cycles."""
    earlier = NAMES[: NAMES.index(name)]
    edges = [*earlier, *(f"{each}:v" for each in earlier[:1])]
    others = [each for each in NAMES if each != name]
    return {
        "source": st.fixed_dictionaries(
            {"path": st.sampled_from(FOLDERS)},
            optional={"patches": st.just(["cmake/fix.patch"]), "exclude": excluded},
        ),
        "inputs": globs,
        "artifact_deps": st.lists(st.sampled_from(edges), max_size=2) if edges else st.just([]),
        "runtime_deps": st.lists(st.sampled_from(others), max_size=1),
        "type": st.sampled_from(["target-neutral", "target-specific"]),
        "build": st.fixed_dictionaries({"options": st.sampled_from([{}, {"O": 1}, {"O": True}])}),
        "tests": st.fixed_dictionaries({"t": suites}),
        "test_artifacts": st.sampled_from([[], [], *([each] for each in others)]),
        "variants": st.fixed_dictionaries({"v": st.fixed_dictionaries({"inputs": globs})}),
        "disable_platforms": st.sampled_from([[], [], [], ["linux", "darwin"]]),
    }


stacks = st.fixed_dictionaries({name: st.fixed_dictionaries(fields(name)) for name in NAMES})
contents = st.tuples(st.just("write"), st.sampled_from([*FILES, "cmake/fix.patch", "x/new"]))
edits = st.one_of(
    contents,
    st.tuples(st.sampled_from(["remove", "chmod"]), st.sampled_from(FILES + LINKS)),
    st.tuples(st.just("move"), files, files),
    links.map(lambda each: ("link", *each)),
    st.tuples(st.just("ignore"), st.sampled_from(["*.md", "y/", "new", "link"])),
    st.one_of(
        st.tuples(st.just("set"), st.just(name), st.just(key), values)
        for name in NAMES
        for key, values in fields(name).items()
    ),
    st.sampled_from(
        [
            ("profile", "build_type", "Debug"),
            ("profile", "targets", ["gfx942", "gfx950"]),
            ("profile", "variants", {"a": "v"}),
        ]
    ),
)


def apply(workspace, kind, *arguments):
    path = workspace.root / arguments[0]
    with suppress(FileNotFoundError):
        if kind == "write":
            workspace.append(path, "edit\n")
        elif kind == "remove":
            path.unlink()
        elif kind == "chmod" and path.is_file():
            path.chmod(0o755)
        elif kind == "move":
            path.rename(workspace.root / arguments[1])
        elif kind == "link":
            path.unlink(missing_ok=True)
            path.symlink_to(os.path.relpath(workspace.root / arguments[1], path.parent))
        elif kind == "ignore":
            workspace.append(".gitignore", f"{arguments[0]}\n")
        elif kind == "set":
            workspace.artifact(arguments[0], **{arguments[1]: arguments[2]})
        elif kind == "profile":
            workspace.tables["profiles"]["default"][arguments[0]] = arguments[1]


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """One folder for every example, so that the toolchain is probed once."""
    return tmp_path_factory.mktemp("keys").resolve()


def committed(place, stack, made_links):
    shutil.rmtree(place / "stack", ignore_errors=True)
    workspace = Workspace(place / "stack")
    for file in (*FILES, "cmake/fix.patch", *(f"{folder}/keep" for folder in FOLDERS)):
        workspace.write(file, file)
    for link in made_links:
        apply(workspace, "link", *link)
    workspace.tables = {
        "artifacts": {name: dict(table) for name, table in stack.items()},
        "profiles": {"default": {"targets": ["gfx942"]}},
        # Otherwise most edits would select everything, which proves nothing.
        "affected": {"ignore": ["*"]},
    }
    workspace.commit()
    return workspace


def keys_of(workspace):
    """The engine's build keys and test keys, where every new build key gives new bytes."""
    workspace.save()
    stack = topology.load(workspace.root)
    try:
        selection = select(stack, choose(stack))
    except topology.RockError:
        assume(False)
    stat_cache = StatCache(workspace.root.with_name("observed"))
    sources = Sources(stack.root, {}, Store(stack.root.with_name("store")), offline=True)
    keyring, results = InputScanner(Selected(stack, selection, stat_cache), sources), {}
    for unit in selection.units:
        key = keyring.key(unit, results)
        results[unit] = Result(key=key.digest, parts=dict(key.parts), tree=key.digest)
    tests, suite_keys = {}, SuiteKeys(Selected(stack, selection, stat_cache))
    try:
        for plan in plan_suites(stack, selection, None, []):
            tests.setdefault(plan.unit, []).append(suite_keys.key(plan, results).digest)
    except topology.RockError:
        assume(False)
    return selection, {unit: each.key for unit, each in results.items()}, tests, keyring


def moved(before, after):
    return {unit.name for unit, key in after.items() if before.get(unit) != key}


@settings(max_examples=60)
@given(stacks, st.lists(links, max_size=3), st.lists(edits, min_size=1, max_size=2), st.booleans())
def test_every_step_whose_key_changes_is_affected(place, stack, made_links, made_edits, commit):
    workspace = committed(place, stack, made_links)
    _, builds, tests, _ = keys_of(workspace)
    for edit in made_edits:
        apply(workspace, *edit)
    _, new_builds, new_tests, _ = keys_of(workspace)
    # No commit holds what git ignores.
    if commit and not (workspace.root / ".gitignore").exists():
        workspace.commit()
        answer = affected(workspace, "--base", "HEAD~1", "--head", "HEAD")
    else:
        answer = affected(workspace)
    assert not answer["everything"]
    assert moved(builds, new_builds) <= set(answer["build"])
    assert moved(tests, new_tests) <= set(answer["test"])


@settings(max_examples=40)
@given(stacks, files, st.sampled_from([None, "hip/tools/link", "x/link"]), st.booleans())
def test_an_edit_of_content_reaches_only_its_readers_and_their_dependents(
    place, stack, file, link, to_folder
):
    target = os.path.dirname(file) if to_folder else file
    workspace = committed(place, stack, [(link, target)] if link else [])
    selection, builds, tests, keyring = keys_of(workspace)
    apply(workspace, "write", file)
    _, new_builds, new_tests, new_keyring = keys_of(workspace)
    edges = selection.edges
    readers = {
        unit.node
        for unit in selection.units
        if keyring.inputs(unit).parts != new_keyring.inputs(unit).parts
    }
    dependents = {
        node.name
        for node in selection.tables
        if readers.intersection(walk([node], lambda n: edges.build[n] + edges.runtime[n]))
    }
    answer = affected(workspace)
    assert moved(builds, new_builds) <= set(answer["build"]) <= dependents
    if not edges.cycle_breaks:
        assert set(answer["build"]) == moved(builds, new_builds)
        assert set(answer["test"]) == moved(tests, new_tests)
