"""A file that rock writes for the user is whole or as it was."""

import resource

import pytest


@pytest.mark.parametrize("command", ["init", "graph -o out/g.html", "ci workflow"])
def test_a_write_that_fails_leaves_no_part_of_a_file(workspace, command):
    workspace.write("a/Makefile", "")
    workspace.write("out/g.html", "old")
    if command != "init":
        workspace.script("a")
        workspace.save()

    def files():
        return {file: file.read_bytes() for file in workspace.root.rglob("*") if file.is_file()}

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))

    before = files()
    env = {"PYTHONDONTWRITEBYTECODE": "1"}
    assert (
        "ulimit -f" in workspace.plain(*command.split(), env=env, preexec_fn=limit, code=1).stderr
    )
    assert files() == before
