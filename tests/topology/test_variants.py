"""Choosing variants on the command line."""

import pytest

from support.changes import in_process
from support.forked import forked_rock


@pytest.fixture
def stack(workspace):
    variants = {name: {"build": {"env": {"KIND": name}}} for name in ("small", "large")}
    workspace.script("lib", aliases=["library"], variants=variants)
    workspace.save()
    return workspace


def test_two_variants_of_one_artifact_are_an_error(stack):
    run = in_process(stack.root, "list", "--variant", "lib=small,Library=large", code=2)

    assert "two variants of lib: small and large" in run.stderr
    in_process(stack.root, "list", "--variant", "lib=small,Library=SMALL")


def test_a_variant_on_the_command_line_overrides_that_of_a_manifest(stack):
    for name in ("small", "large"):
        forked_rock(
            stack, "build", "--variant", f"lib={name}", "--manifest", f"../runs/{name}.json"
        )

    run = forked_rock(stack, "test", "--from", "../runs", "--variant", "library=large")

    assert (run.code, run.step("lib", "test")["variant"]) == (0, "large"), run.stderr
