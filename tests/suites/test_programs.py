"""A pass belongs to one program, and to the files that the program used."""

import os
import subprocess

import pytest

from support.caching import checkout_of
from support.forked import forked_rock
from support.testing import cases, rock_test, steps
from tasks.cache.run_manifest import Outputs
from tasks.cache.store import Store
from tasks.statcache.cache import StatCache
from tasks.test.keys import SuiteKeys
from tasks.test.pending import pending_work
from tasks.workspace.workspace import Workspace as Selected
from topology import load
from topology.graph.options import choose
from topology.graph.selection import select
from topology.testing.plan import plan_suites


@pytest.fixture
def programs(workspace, diary):
    """Installed shell scripts, each a ctest case that starts in the root of the prefix."""

    def add(scripts, properties="", **table):
        for name, line in scripts.items():
            text = f'#!/bin/sh -e\necho {name} >> "$DIARY"\ncd "$ROCK_PREFIX"\n{line}\n'
            workspace.write(f"app/bin/{name}", text, executable=True)
        lines = [f"add_test({name} ../bin/{name})" for name in scripts]
        workspace.write("app/tests/CTestTestfile.cmake", "\n".join([*lines, properties]))
        workspace.script("app", tests={"unit": {"runner": "ctest", "env": diary.env, **table}})

    return add


def ran(workspace, diary, *arguments, **options):
    diary.lines()
    rock_test(workspace, "--suite", "unit", *arguments, **options)
    return sorted(diary.lines())


def shared_library(file, value):
    file.parent.mkdir(parents=True, exist_ok=True)
    code = f"int value(void) {{ return {value}; }}".encode()
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", file], input=code, check=True)


def test_only_the_programs_that_used_a_changed_file_run_again(workspace, programs, diary):
    for name in ("read", "sized", "target", "other", "aliased/a", "listed/a", "unused.h"):
        workspace.write(f"app/share/{name}", "1")
    os.symlink("target", workspace.root / "app/share/link")
    programs(
        {
            "reads": "cd share; cat ./read",
            "sizes": "test -s share/sized",
            "follows": "cat bin/../share/link",
            "misses": "test -e share/new/file || test -e $(printf '\\377') || true",
            "lists": "echo share/listed/*",
            "aliases": 'ln -s "$PWD/share/aliased" "$TMPDIR/l"; cat "$TMPDIR/l/a"; rm "$TMPDIR/l"',
            "idles": "true",
        },
        args=["-j3"],
    )
    assert len(ran(workspace, diary)) == 7

    workspace.write("app/share/unused.h", "2")
    workspace.write("app/include/new.h", "")
    run = rock_test(workspace, "--suite", "unit")
    assert (steps(run), diary.lines(), run.json["totals"]["cached"]) == (["up-to-date"], [], 7)

    for file in ("read", "sized", "target", "new/file", "listed/b", "aliased/a"):
        workspace.write(f"app/share/{file}", "22")
    assert ran(workspace, diary) == ["aliases", "follows", "lists", "misses", "reads", "sizes"]

    (workspace.root / "app/share/link").unlink()
    os.symlink("other", workspace.root / "app/share/link")
    workspace.write("app/share/listed/b", "333")
    run = rock_test(workspace, "--suite", "unit")
    assert diary.lines() == ["follows"]
    assert (
        "1 of 7 programs ran, since share/link of its prefix changed"
        in steps(run, field="reason")[0]
    )
    assert [name for name, cached in cases(run, field="cached").items() if not cached] == [
        "follows"
    ]
    assert (
        "bin/follows ran because share/link of its prefix changed"
        in workspace.plain("why", "app").stdout
    )


def test_a_ctest_case_runs_again_when_its_definition_or_its_fixture_changes(
    workspace, programs, diary
):
    workspace.write("app/seed", "1")
    scripts = {"up": "cat seed", "user": "true", "first": "true", "second": "true", "free": "true"}
    properties = """
        set_tests_properties(up PROPERTIES FIXTURES_SETUP db)
        set_tests_properties(user PROPERTIES FIXTURES_REQUIRED db)
        set_tests_properties(second PROPERTIES DEPENDS first)
        """
    programs(scripts, properties)
    ran(workspace, diary)

    workspace.write("app/seed", "2")
    programs(scripts, properties + "set_tests_properties(free PROPERTIES ENVIRONMENT A=1)")
    assert ran(workspace, diary) == ["free", "up", "user"]

    workspace.append("app/bin/second", "# an edit\n")
    assert ran(workspace, diary) == ["first", "second"]


def test_after_a_failure_the_programs_that_passed_do_not_run_again(workspace, gtest, diary):
    gtest(["A.a", "A.b"], "test_a")
    gtest(["B.a", "B.b fail"], "test_b")
    ran(workspace, diary, code=1)
    assert ran(workspace, diary, code=1) == ["B.a", "B.b"]

    gtest(["B.a", "B.b"], "test_b")
    run = rock_test(workspace, "--suite", "unit")

    assert diary.lines() == ["B.a", "B.b"]
    assert run.json["totals"]["passed"] == 4
    with open(steps(run, field="log")[0]) as log:
        assert "bin/test_a" not in log.read()


def test_passes_of_shards_on_other_machines_add_up(workspace, gtest, diary, tmp_path):
    gtest(["A.a", "A.b", "A.c"], "test_a")
    gtest(["B.a"], "test_b")
    (tmp_path / "remote").mkdir()
    workspace.env["ROCK_REMOTE_CACHE"] = str(tmp_path / "remote")
    workspace.save()
    for index in "12":
        rock_test(checkout_of(workspace, index), "--push", "--shard", f"{index}/2")

    gtest(["B.a", "B.new"], "test_b")

    assert ran(workspace, diary) == ["B.a", "B.new"]


def pending(workspace, timings=None):
    """What the CI planner is told after a build."""
    assert forked_rock(workspace, "build", "--manifest", "m.json").code == 0
    topology = load(workspace.root / "BUILD_TOPOLOGY.toml")
    selection = select(topology, choose(topology, None, (), ()), None)
    keys = SuiteKeys(Selected(topology, selection, StatCache(workspace.root / ".rock/planner")))
    (plan,) = (each for each in plan_suites(topology, selection, None, []) if each.name == "unit")
    outputs = Outputs.read([workspace.root / "m.json"])
    results = {unit: outputs.exactly(unit)[1].value for unit in keys.units(plan)}
    return pending_work(Store(workspace.store), keys, plan, results, timings=timings)


def test_the_planner_is_told_of_the_gtest_programs_without_a_pass(workspace, gtest):
    gtest(["A.a"], "test_a")
    gtest(["B.a"], "test_b")
    assert set(pending(workspace).programs) == {"bin/test_a", "bin/test_b"}
    rock_test(workspace)

    workspace.write("app/include/unused.h", "")
    assert pending(workspace).programs == {}

    gtest(["B.a fail"], "test_b")
    gtest(["C.a"], "test_c")
    work = pending(workspace, {"bin/test_a::A.a": 2, "bin/test_b::B.a": 6})
    assert work.programs == {"bin/test_b": 6, "bin/test_c": 4}
    assert work.timings == {"bin/test_a::A.a": 0, "bin/test_b::B.a": 6}


def test_the_planner_is_told_of_changed_and_added_ctest_cases(workspace, programs):
    programs({"a": "true", "b": "true"})
    rock_test(workspace)

    programs({"a": "true", "b": "false"})
    assert set(pending(workspace).programs) == {"bin/b"}

    programs({"a": "true", "b": "true"}, "add_test(added /bin/false)")
    assert pending(workspace).programs


def test_a_program_that_uses_anothers_output_has_no_pass_of_its_own(workspace, programs, diary):
    programs({"writes": 'echo > "$HOME/out"', "xreads": 'cat "$HOME/out"', "idles": "true"})
    assert "the whole tree counts for" in steps(rock_test(workspace), field="reason")[0]
    assert ran(workspace, diary) == []

    workspace.write("app/unused.h", "")

    assert ran(workspace, diary) == ["writes", "xreads"]


def test_without_observation_the_whole_tree_counts(workspace, programs, diary):
    programs({"idles": "true"}, observe=False)
    assert "since the suite sets observe = false" in steps(rock_test(workspace), field="reason")[0]
    assert ran(workspace, diary) == []

    workspace.write("app/unused.h", "")

    assert ran(workspace, diary) == ["idles"]


def test_a_failure_that_observation_may_have_caused_does_not_count(workspace, programs, tmp_path):
    privileged = workspace.write(tmp_path / "privileged", "#!/bin/sh\n")
    privileged.chmod(0o4755)
    filters = 'grep Seccomp_filters /proc/$$/status > "$HOME/filters"'
    with open("/proc/self/status") as status:
        ours = next(line for line in status if line.startswith("Seccomp_filters")).strip()
    programs({"picky": f'{privileged}; {filters}; grep -x "{ours}" "$HOME/filters"'})

    run = rock_test(workspace)

    assert "observing it may have made it fail" in steps(run, field="reason")[0]


def test_programs_of_a_build_tree_have_their_own_passes(workspace, diary):
    workspace.write("app/one.c", '#include "a.h"\nint main(void) { return A - A; }\nint a = A;\n')
    workspace.write("app/a.h", "#define A 1\n")
    workspace.write("app/data.txt", "1")
    workspace.write(
        "app/CMakeLists.txt",
        """\
        cmake_minimum_required(VERSION 3.20)
        project(app C)
        enable_testing()
        add_executable(one one.c)
        add_test(NAME one COMMAND one)
        add_test(NAME data COMMAND grep 1 ${CMAKE_SOURCE_DIR}/data.txt)
        install(FILES a.h DESTINATION include)
        """,
    )
    suite = {"runner": "ctest", "tree": "build"}
    workspace.artifact("app", source={"path": "app"}, tests={"unit": suite})
    rock_test(workspace)

    workspace.write("app/a.h", "#define A 2\n")
    assert cases(rock_test(workspace), field="cached") == {"one": False, "data": True}

    workspace.write("app/data.txt", "2")
    run = rock_test(workspace, code=1)
    assert cases(run, field="cached") == {"one": True, "data": False}
    assert "app/data.txt changed" in steps(run, field="reason")[0]


def test_a_pass_in_an_incremental_build_tree_does_not_vouch_for_another_checkout(workspace):
    workspace.program("app", tests={"unit": {"command": "./app", "tree": "build"}})
    workspace.write("app/kept.c", "int kept;\n")
    workspace.append("app/CMakeLists.txt", "target_sources(app PRIVATE kept.c)\n")
    rock_test(workspace)
    workspace.append("app/app.c", "int added;\n")
    rock_test(workspace)
    assert steps(rock_test(workspace)) == ["up-to-date"]

    assert steps(rock_test(checkout_of(workspace, store=workspace.store))) == ["passed"]


def test_the_install_checks_repeat_only_for_what_a_change_reaches(workspace):
    workspace.script("app")
    for name in "ab":
        shared_library(workspace.root / f"app/lib/lib{name}.so", 1)
    rock_test(workspace)

    shared_library(workspace.root / "app/lib/libb.so", 2)

    cached = cases(rock_test(workspace), "install", "cached")
    assert cached == {"lib/liba.so": True, "lib/libb.so": False}


@pytest.mark.parametrize("runner", ["command", "ctest"])
def test_a_pass_covers_the_host_libraries_that_were_loaded(
    workspace, command, programs, diary, tmp_path, runner
):
    plugin = tmp_path / "host/libplugin.so"
    line = f"LD_PRELOAD={plugin} /bin/true"
    if runner == "command":
        command(f"echo loads >> $DIARY; {line}")
    else:
        programs({"loads": line, "idles": "true"})
    ran(workspace, diary)

    for value, verb in ((1, "was added"), (2, "changed")):
        shared_library(plugin, value)
        run = rock_test(workspace, "--suite", "unit")
        assert diary.lines() == ["loads"]
        assert f"the host's {plugin} {verb}" in steps(run, field="reason")[0]

    shared_library(plugin, 1)  # As on a machine of the other kind.
    assert ran(workspace, diary) == []


@pytest.mark.parametrize("folder", ["ROCK_SOURCE", "ROCK_BUILD"])
@pytest.mark.parametrize("owner", ["app", "lib"])
def test_a_compiled_in_path_leads_to_the_current_files(workspace, command, diary, folder, owner):
    command('cat "$(cat "$ROCK_PREFIX/where")" >> $DIARY')
    steps_of_build = ['cp "$ROCK_SOURCE/data" .', f'echo "${folder}/data" > "$ROCK_INSTALL/where"']
    workspace.script(owner, *steps_of_build)
    workspace.artifact("app", runtime_deps=["lib"] * (owner == "lib"))

    def seen(text, *arguments):
        workspace.write(f"{owner}/data", text)
        return ran(workspace, diary, *arguments)

    assert seen("one") == ["one"]
    assert seen("two") == ["two"]
    assert seen("one") == []
    assert seen("one", "--rerun") == ["one"]
    assert forked_rock(workspace, "clean").code == 0
    assert seen("two", "--rerun") == ["two"]


def test_from_gives_a_compiled_in_path_the_source_that_was_built(workspace, command, diary):
    command('cat "$(cat "$ROCK_PREFIX/where")" >> $DIARY')
    workspace.script("app", 'echo "$ROCK_SOURCE/data" > "$ROCK_INSTALL/where"')
    workspace.write("app/data", "one")
    assert forked_rock(workspace, "build", "--manifest", "m.json").code == 0
    workspace.write("app/data", "two")
    assert forked_rock(workspace, "build").code == 0

    assert ran(workspace, diary, "--from", "m.json", code=1) == []
    workspace.write("app/data", "one")
    assert ran(workspace, diary, "--from", "m.json") == ["one"]
