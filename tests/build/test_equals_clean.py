"""ROCK_TEST_STEPS and ROCK_TEST_KILLS lengthen these, and ROCK_TEST_SEED gives other changes."""

import os
import random
import signal

import pytest

from support.machine import EDITABLE, OPTIONAL, SEED, NotAsClean, Stack, explore
from support.sloppy_machine import Sloppy

STEPS = int(os.environ.get("ROCK_TEST_STEPS", 30))
KILLS = int(os.environ.get("ROCK_TEST_KILLS", 10))
pytestmark = pytest.mark.timeout(900 + 10 * (STEPS + KILLS))


def test_after_any_changes_the_result_equals_a_clean_builds():
    explore(Stack, STEPS)


def test_after_any_changes_to_a_sloppy_project_the_result_equals_a_clean_builds():
    explore(Sloppy, STEPS)


def test_after_a_kill_at_any_moment_the_result_equals_a_clean_builds():
    """The kill falls in a window that follows how long builds take on this machine."""
    chance, stack, kills, window = random.Random(SEED), Stack(), 0, 1.0
    stack.create()
    try:
        while kills < KILLS:
            stack.change(chance.choice(sorted(EDITABLE | OPTIONAL)), chance.randint(2, 9), "now")
            for _ in range(chance.randint(1, 3)):
                delay = chance.uniform(0, window)
                push = ["--push"] * chance.randint(0, 1)
                run = stack.build(stack.space, *push, kill=(signal.SIGKILL, delay))
                if run.code != -signal.SIGKILL:
                    window *= 0.9
                    break
                kills, window = kills + 1, window * 1.05
            stack.check()
    finally:
        stack.teardown()


def without_modes():
    import tasks.sources.snapshot

    whole = tasks.sources.snapshot.tree_digest
    tasks.sources.snapshot.tree_digest = lambda files: whole(
        {p: e._replace(mode=0) for p, e in files.items()}
    )


def ignoring(is_ignored):
    def sabotage():
        from tasks.build import lookup
        from tasks.cache import records

        whole = records.differences
        records.differences = lookup.differences = lambda facts, describe: whole(
            {name: seen for name, seen in facts.items() if not is_ignored(name, seen)}, describe
        )

    return sabotage


@pytest.mark.parametrize(
    ("sabotage", "step"),
    [
        (without_modes, lambda stack: stack.chmod()),
        (
            ignoring(lambda name, seen: seen == "absent" or name.endswith("//names")),
            lambda stack: stack.add_or_delete("core/first/maybe.h", 1, "now"),
        ),
        (
            ignoring(lambda name, seen: name.startswith("prefix")),
            lambda stack: stack.edit("core/public/core.h", 2, "now"),
        ),
    ],
    ids=["a file's mode", "the paths that were missing", "a dependency's files"],
)
def test_the_changes_expose_a_record_that_lacks(sabotage, step):
    stack = type("Broken", (Stack,), {"sabotage": staticmethod(sabotage), "clean_results": {}})()
    try:
        stack.create()
        with pytest.raises(NotAsClean):
            step(stack)
    finally:
        stack.teardown()


def without_audit():
    from tasks.build.inplace import rounds

    rounds.Audit = lambda scene, order, commands, audit=rounds.Audit: audit(scene, order, [])


def test_the_sloppy_projects_expose_a_broken_audit_and_only_in_their_workspace():
    settings = {"sabotage": staticmethod(without_audit), "systems": {"cmake": 1}}
    with pytest.raises(NotAsClean, match="the workspace"):
        explore(type("Broken", (Sloppy,), settings), 400)
