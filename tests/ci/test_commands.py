"""A plan's commands, held against what each of them would select."""

import tempfile
from itertools import pairwise
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from support.changes import in_process
from support.workspace import Workspace
from topology import load
from topology.graph.options import choose
from topology.graph.selection import select
from topology.graph.units import Unit
from topology.testing.plan import artifacts_for_tests, plan_suites

TARGETS = ["gfx90a", "gfx942"]


@st.composite
def artifacts(draw):
    names = [f"a{number}" for number in range(draw(st.integers(1, 6)))]

    def some(choice):
        return draw(st.lists(st.sampled_from(choice), max_size=2, unique=True)) if choice else []

    tables = {}
    for index, name in enumerate(names):
        suite = {"programs": ["*"], "shards": draw(st.integers(1, 2))}
        suite |= {"tree": draw(st.sampled_from(["install", "install", "build"]))}
        suite |= {"requires": {"gpu": some(TARGETS)}}
        others = [each for each in names if each != name]
        tables[name] = {
            "artifact_deps": some(names[:index]),
            "runtime_deps": some(others),
            "test_artifacts": some(others),
            "tests": {"suite": suite},
            "opt_in": bool(index) and draw(st.booleans()),
            "build": {"commands": ["true"]},
        }
        if draw(st.integers(0, 3)) == 0:
            tables[name] |= {"type": "target-specific", "targets": some(TARGETS)}
    return tables


def values(command, flag):
    return [value for word, value in pairwise(command) if word == flag]


def selected(topology, command):
    choices = choose(topology, None, values(command, "--target"))
    selection = select(topology, choices, names := values(command, "--only"))
    if command[0] == "test":
        names += (
            n.name
            for u in selection.roots
            for n in artifacts_for_tests(topology, selection, u.node)
        )
    return select(topology, choices, names)


@settings(max_examples=60)
@example(
    {
        "lib": {"runtime_deps": ["plugin"]},
        "neutral": {"artifact_deps": ["lib"], "runtime_deps": []},
        "plugin": {"artifact_deps": ["neutral"], "type": "target-specific"},
    },
    "0s",
    1,
)
@given(artifacts(), st.sampled_from(["0s", "10m"]), st.integers(1, 4))
def test_no_suite_is_forgotten_and_a_job_builds_only_its_own_units(tables, min_job, waves):
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder, "workspace"))
        runners = {target: {"labels": target} for target in TARGETS}
        workspace.tables = {"artifacts": tables, "profiles": {"default": {"targets": TARGETS}}}
        workspace.tables["ci"] = {"min_job": min_job, "waves": waves, "gpu_runners": runners}
        workspace.save()
        topology = load(workspace.root)
        plan = in_process(workspace.root, "ci", "plan", "--event", "manual").json
    jobs = plan["jobs"]

    told = [*(work for job in jobs for work in job["work"]), *plan["skipped"]]
    told = {(each["artifact"], each["suite"], each["target"]) for each in told}
    roots = select(topology, choose(topology, None, ()), None).roots
    command = ["test", *(word for unit in roots for word in ("--only", unit.name))]
    for suite in plan_suites(topology, selected(topology, command), None, (), roots):
        targets = [suite.target] if suite.target else [None, *TARGETS]
        assert told & {(suite.unit.name, suite.name, each) for each in targets}, "it is forgotten"

    made, manifests = {}, {}
    for job in jobs:
        own = {Unit(w["artifact"], target=w["target"]) for w in job["work"] if not w["suite"]}
        assert all(own.isdisjoint(each) for each in made.values())
        given_units = set().union(*(made[each] for each in job["needs"]))
        built = set()
        for command in job["commands"]:
            selection = selected(topology, command)
            if files := values(command, "--from"):
                assert {each.split("/")[3] for each in files} <= set(job["needs"])
                assert selection.wanted <= set().union(*(manifests[each] for each in files))
            else:
                built |= set(selection.units) - given_units
            for file in values(command, "--manifest"):
                manifests[file.replace("/out/", "/in/")] = set(selection.units)
        assert built == own
        made[job["id"]] = own
